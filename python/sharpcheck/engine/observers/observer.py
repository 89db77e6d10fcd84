"""What follows a whole run, beside the checks of single calls."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sharpcheck.model import events

if TYPE_CHECKING:
    from sharpcheck.engine.lockstep import Lockstep


class Observer:
    """It is told of events one at a time, and must leave the program's tensors and generators as they were."""

    def start(self, lockstep: Lockstep) -> None:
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
        """After the event has been checked. For a Call, the twin has made it, and C# has not."""

    def finish(self, ending: events.Ending) -> None:
        """The program has ended, or has been stopped after its last step. A crash gives no such notice."""
