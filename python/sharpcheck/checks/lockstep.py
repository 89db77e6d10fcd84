"""Takes a program's events in order, and checks each call against its twin."""

from sharpcheck import events
from sharpcheck.checks.call_check import CallCheck
from sharpcheck.checks.log import Log
from sharpcheck.checks.streams import Streams
from sharpcheck.checks.throws import Throw
from sharpcheck.replay.ambient import Ambient
from sharpcheck.replay.mapping import Effect
from sharpcheck.replay.twins import Twins


class Lockstep:
    """Events may come from many threads, but one at a time."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._twins = Twins()
        self._ambient = Ambient()
        self._streams = Streams(self._ambient)
        self._open: dict[int, CallCheck] = {}
        self._throws: dict[int, Throw] = {}
        self._steps = 0
        self.last_site: events.Site | None = None

    def throw_of(self, exception: int) -> Throw | None:
        return self._throws.get(exception)

    def handle(self, event: events.Event) -> None:
        match event:
            case events.Call():
                self.last_site = event.site
                # A step lasts until the next begins, so what follows the optimizer's call still belongs to it.
                if event.site.name == "backward" or (
                    self._steps and event.site.name in ("call", "forward", "zero_grad")
                ):
                    self._log.step = self._steps + 1
                parent = None if event.parent is None else self._open.get(event.parent)
                self._open[event.id] = CallCheck(event, parent, self._twins, self._ambient, self._streams, self._log)
            case events.Enter():
                self._open[event.call].enter(event)
            case events.Exit():
                self._open[event.call].exit(event)
            case events.Return():
                self._finish(event)
            case events.Stack():
                self._log.add_stack(event.frames)
            case events.Freed():
                self._twins.forget(event)
                for identity in event.objects:
                    self._throws.pop(identity, None)

    def _finish(self, event: events.Return) -> None:
        check = self._open.pop(event.call)
        throw = check.finish(event)
        if throw is not None and event.error is not None:
            self._throws.setdefault(event.error.id, throw)
        if check.effect is Effect.STEP:
            self._steps += 1
