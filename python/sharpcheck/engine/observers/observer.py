"""What follows a whole run, beside the checks of single calls."""

from dataclasses import dataclass, field

from sharpcheck.engine.checks.call_check import CallCheck
from sharpcheck.engine.checks.log import Log
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.engine.twins.twin_globals import TwinGlobals
from sharpcheck.model import events


@dataclass(eq=False)
class RunState:
    """All that an observer is given of the run."""

    log: Log
    twins: Twins
    twin_globals: TwinGlobals
    open: dict[int, CallCheck] = field(default_factory=dict)
    """The calls that are under way, by their ids."""
    ended: events.Call | None = None
    """While `after` is told of a Return, the call that it ends."""
    last_site: events.Site | None = None
    wants_all_leaves: bool = False
    """An observer sets it if a backward may change grads that its graph does not lead to."""


class Observer:
    """It is told of events one at a time, and must leave the program's tensors and generators as they were."""

    needs_twin_first = False
    """Whether `after` must find a Call's twin made. A long one may otherwise be made beside the C# call."""

    def start(self, run_state: RunState) -> None:
        """Before the first event."""

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        """Whether it need not be told of this call, an op or a layer on these tensors. That is much faster.

        If the call turns out to differ or to make a parameter, it is still told of it, once both sides have made it.
        Until its next event, it is not asked again about a tensor without a grad that it has let pass, nor about one
        that a missed call has made, at any site that it has let pass before.
        """
        return False

    def before(self, event: events.Event) -> None:
        """Before the event is checked. For a Call, neither side has made it yet."""

    def after(self, event: events.Event) -> None:
        """After the event has been checked. For a Call, C# has not made it yet."""

    def finish(self, ending: events.Ending) -> None:
        """The program has ended, or has been stopped after its last step. A crash gives no such notice."""
