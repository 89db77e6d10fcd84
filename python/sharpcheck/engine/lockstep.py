"""Takes a program's events in order, and checks each call against its twin."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sharpcheck.engine.checks import plumbing, throws, trust, unfollowed
from sharpcheck.engine.checks.call_check import CallCheck
from sharpcheck.engine.checks.comparison import Comparison
from sharpcheck.engine.checks.log import Log, Place
from sharpcheck.engine.checks.steps import Steps
from sharpcheck.engine.checks.streams import Streams
from sharpcheck.engine.checks.throws import Throw
from sharpcheck.engine.mapping import Effect
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.mapping.twin_call import TwinCall
from sharpcheck.engine.observers.frozen_by_load import FrozenByLoad
from sharpcheck.engine.observers.frozen_weights import FrozenWeights
from sharpcheck.engine.observers.idle_parameters import IdleParameters
from sharpcheck.engine.observers.mislisted import MislistedParameters
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.observers.overlapping_backwards import OverlappingBackwards
from sharpcheck.engine.observers.partial_loads import PartialLoads
from sharpcheck.engine.observers.state_dict_entries import StateDictEntries
from sharpcheck.engine.observers.unset_memory import UnsetMemory
from sharpcheck.engine.observers.vision_models import VisionModels
from sharpcheck.engine.plain_call import PlainCalls
from sharpcheck.engine.twins.coroutine import Raised
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.engine.twins.twin_globals import TwinGlobals
from sharpcheck.model import events


class Lockstep:
    """Events may come from many threads, but one at a time."""

    def __init__(
        self,
        log: Log,
        observers: Sequence[Observer] = (),
        twins: Twins | None = None,
        twin_globals: TwinGlobals | None = None,
    ) -> None:
        self.log = log
        self.twins = twins or Twins()
        self.twin_globals = twin_globals or TwinGlobals()
        self.streams = Streams(self.twin_globals)
        self.state = RunState(log, self.twins, self.twin_globals)
        self._throws: dict[int, Throw] = {}
        self.steps = Steps()
        self._observers = [
            OverlappingBackwards(),
            UnsetMemory(),
            MislistedParameters(),
            IdleParameters(),
            FrozenByLoad(),
            PartialLoads(),
            FrozenWeights(),
            StateDictEntries(),
            VisionModels(),
            *observers,
        ]
        self._befores = [each.before for each in self._observers if type(each).before is not Observer.before]
        self._afters = [each.after for each in self._observers if type(each).after is not Observer.after]
        self.plain_calls = PlainCalls(self.twins, self.twin_globals, self.streams, self._observers)
        self._plain: tuple[events.Call, TwinCall] | None = None
        self.on_settled: Callable[[TwinCall], None] = lambda _: None
        """Told of each plain call that has agreed."""
        for observer in self._observers:
            observer.start(self.state)

    @property
    def awaits_reading_call(self) -> bool:
        """Whether the call that has just begun is a plain op or layer, which should write none of its tensors."""
        return self._plain is not None and not meaning_of(self._plain[0].site).may_write

    def overlap_with(self, defer: Callable[[Callable[[], None]], None]) -> None:
        if not any(observer.needs_twin_first for observer in self._observers):
            self.twin_globals.defer = defer

    def throw_of(self, exception: int) -> Throw | None:
        return self._throws.get(exception)

    def handle(self, event: events.Event) -> None:
        self.log.survive()
        if type(event) is events.Return and self._settles_plain(event):
            return
        self._give_up_plain()
        if type(event) is events.Return and event.all_leaves and self._lacks_leaves(event):
            event = replace(event, leaves=event.all_leaves())
        if type(event) is events.Call and (started := self.plain_calls.start(event)) is not None:
            self.begin_plain(event, started)
        else:
            self._observe(event, None)
            if isinstance(event, events.Call | events.Exit):
                check = self.state.open.get(event.id if isinstance(event, events.Call) else event.call)
                self._fear_abort(check.twin_call if check else None)

    def _lacks_leaves(self, event: events.Return) -> bool:
        check = self.state.open.get(event.call)
        return self.state.wants_all_leaves or (check is not None and check.reaches_beyond(event.leaves))

    def _fear_abort(self, made: TwinCall | None) -> None:
        """Some of TorchSharp's native functions let libtorch's exception end the process."""
        if made is not None and made.is_deferred:
            made.on_deferred_end = self._fear_abort
        if made is not None and type(made.state) is Raised and not isinstance(made.state.error, Unmapped):
            self.log.fear_abort(made.invocation.site, throws.abort_where_pytorch_throws(made.state.error))

    def begin_plain(self, call: events.Call, made: TwinCall) -> None:
        """The observers hear of it only if the next event does not settle it."""
        self._plain = call, made
        self.reach(call.site)
        self._fear_abort(made)

    def _settles_plain(self, event: events.Return) -> bool:
        if self._plain is None:
            return False
        call, made = self._plain
        if event.call != call.id or not self.plain_calls.settle(made, event):
            return False
        self._plain = None
        self.on_settled(made)
        self.log.count_compared()
        self.steps.note(call.site, event, is_step=False)
        return True

    def _give_up_plain(self) -> None:
        if self._plain is not None:
            (call, made), self._plain = self._plain, None
            self._observe(call, made)

    def _observe(self, event: events.Event, made: TwinCall | None) -> None:
        untracked = self.twins.untracked_count
        for before in self._befores:
            before(event)
        self._check(event, made)
        for after in self._afters:
            after(event)
        self.state.ended = None
        if self.twins.untracked_count > untracked and self.state.last_site is not None:
            trust.account_for_untracked(self.log, self.state.last_site)

    def unwind(self, exception: events.Uncaught) -> None:
        """An exception in TorchSharp's side of a native callback ends the process, and never reaches its caller."""
        self._give_up_plain()
        waiting = [check for check in self.state.open.values() if not check.is_calling_back]
        # Where the program has no symbols, its own exceptions have no line either.
        if exception.line is None and len(waiting) == 1 and ".dll!" not in waiting[0].site.file:
            thrown = events.Thrown(exception.id, exception.type, exception.message)
            if exception.id not in self._throws and (throw := waiting[0].break_off(thrown)):
                self._throws[exception.id] = throw

    def finish(self, ending: events.Ending) -> None:
        for observer in self._observers:
            observer.finish(ending)

    def _check(self, event: events.Event, made: TwinCall | None) -> None:
        match event:
            case events.Call() if event.site.type in ("SharpCheck.Expect", "SharpCheck.Distributed"):
                # These are not calls into TorchSharp, and are for the observers alone.
                self.state.last_site = event.site
            case events.Call():
                self.reach(event.site)
                parent = None if event.parent is None else self.state.open.get(event.parent)
                self.state.open[event.id] = CallCheck(
                    event, parent, self.twins, self.twin_globals, self.streams, self.log, made
                )
            case events.Enter():
                self.state.open[event.call].enter(event)
            case events.Exit():
                self.state.last_site = self.state.open[event.call].site
                self.state.open[event.call].exit(event)
            case events.Return() if event.call in self.state.open:
                self._finish(event)
            case events.Plumbing():
                self._check_plumbing(event)
            case events.Stack():
                self.log.add_stack(event.frames)
            case events.Freed():
                self.twins.forget(event)
                for identity in event.objects:
                    self._throws.pop(identity, None)

    def _check_plumbing(self, event: events.Plumbing) -> None:
        unfollowed.account_for(self.log, event)
        self.state.last_site, comparison = event.site, Comparison(self.twins, event.site)
        # A loader's step passes on what its collate function has thrown.
        if event.error is None or event.error.id not in self._throws:
            plumbing.check(comparison, event, self.twin_globals.platform)
        if comparison.drafts:
            self.log.record(Place(event.site), comparison.drafts, None)
            if event.error is not None:
                self._throws[event.error.id] = Throw(event.site, "PyTorch does not throw here.")

    def reach(self, site: events.Site) -> None:
        self.state.last_site = site
        # A step lasts until the next begins, so what follows the optimizer's call still belongs to it.
        if (meaning := meaning_of(site)).begins_step and (self.steps.done or meaning.is_backward):
            self.log.step = self.steps.done + 1

    def _finish(self, event: events.Return) -> None:
        check = self.state.open.pop(event.call)
        self.state.ended = check.call
        throw = check.finish(event)
        if throw is not None and event.error is not None:
            self._throws.setdefault(event.error.id, throw)
        self.steps.note(check.site, event, is_step=check.effect is Effect.STEP)
