"""In the port's worker: has the original follow each step that the port has made, and reports where they differ."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.features.ports import closeness, transfer
from sharpcheck.features.ports.comparing.both_steps import BothSteps, CannotCompare
from sharpcheck.features.ports.comparing.comparer import StepComparer
from sharpcheck.features.ports.in_port.recorder import PortRecorder
from sharpcheck.features.ports.messages import NODES, OrderWanted, StartWanted, StepReply, StepRequest
from sharpcheck.features.ports.randomness import shuffles
from sharpcheck.features.ports.records import Link, Location, RecordedStep, Weight, location_of, site_of
from sharpcheck.features.ports.result import WAITING, PortResult, PortSetup
from sharpcheck.model import events
from sharpcheck.model.errors import SharpcheckError
from sharpcheck.model.findings import Code, Severity, Unchecked
from sharpcheck.model.port import Pair, Port, StepRecord, title_of
from sharpcheck.model.report import Problem
from sharpcheck.model.series import Series
from sharpcheck.system import sockets

_SECONDS_BETWEEN_SAVES = 0.5
_MOST_HELD_BYTES = 1 << 30
_HARMLESS = {Code.PORT_LOSS, Code.PORT_GRAD_MODE}
_MOST_INTERVALS = 500


class OriginalFault(SharpcheckError):
    """sharpcheck has failed in the original's worker."""


class _OriginalDied(Exception):
    """The original's process has ended without a word."""


class PortObserver(Observer):
    needs_twin_first = True

    def __init__(self, setup: PortSetup) -> None:
        self._setup, self._folder = setup, setup.folder
        self._result = PortResult(Port(setup.original))
        self._connection: Connection | None = None
        self._comparer, self._history = StepComparer(setup.wants_layers), new_history()
        self._links: list[Link] = []
        self._weights: tuple[dict[int, Weight], dict[int, Weight]] = ({}, {})
        self._twin_errors: dict[Location, Code] = {}
        """By position alone. A library's inner call has the position of the program's."""
        self._reported: set[Code] = set()
        self._step = 0
        self._last_step: Location | None = None
        self._has_differed = False
        self._map_error: str | None = None
        self._saved_at = 0.0
        self._held: transfer.Held = {}
        self._wanted: tuple[OrderWanted, int] | None = None
        """With the number of steps that were too few to answer it."""

    def start(self, run_state: RunState) -> None:
        self._run_state, self._recorder = run_state, PortRecorder(run_state, self._folder)
        run_state.log.watchers.append(self._note_twin_error)
        try:
            self._connection = sockets.connect_to(self._folder)
            run_state.twin_globals.witness = self._recorder.witness
        except OSError:
            self._result.has_died = True

    def before(self, event: events.Event) -> None:
        if self._connection is not None and isinstance(event, events.Call):
            self._recorder.before_call(event)

    def after(self, event: events.Event) -> None:
        if self._connection is not None:
            self._recorder.after(event)
            self._catch_up()

    def finish(self, ending: events.Ending) -> None:
        if self._connection is not None:
            self._recorder.close_step()
            is_whole = ending.exception is None and not ending.exit_code and ending.stopped_after is None
            if is_whole:
                self._recorder.finish()
            self._catch_up(is_last=True)
            if self._connection is not None and not self._has_differed and ending.stopped_after is not None:
                self._compare_at_stop()
        self._refuse_bad_map()
        self._save()

    def _compare_at_stop(self) -> None:
        if found := self._comparer.grads.unresolved:
            self._report(found)
        try:
            self._comparer.require_training()
        except CannotCompare as obstacle:
            self._give_up(obstacle)

    def _catch_up(self, *, is_last: bool = False) -> None:
        recorder = self._recorder
        if recorder.error is not None:
            raise recorder.error
        while recorder.closed and self._connection is not None:
            try:
                if (reply := self._reply_to_next(is_last)) is None:
                    return
                self._take_reply(recorder.closed.pop(0), reply)
            except CannotCompare as obstacle:
                self._give_up(obstacle)
            except _OriginalDied:
                self._result.has_died = True
                self._disconnect()
            if time.monotonic() > self._saved_at + _SECONDS_BETWEEN_SAVES:
                self._save()

    def _reply_to_next(self, is_last: bool) -> StepReply | None:
        """None while the port must run on, for the original to be told the order of a whole epoch."""
        closed = self._recorder.closed
        if self._wanted is None:
            sent = replace(closed[0], nodes=[], readouts=[], printed="")
            if self._has_differed:
                sent = replace(sent, starts={}, raw_grads={}, grads={}, before={}, after={})
            largest_grad = max(map(closeness.largest, sent.grads.values()), default=0.0)
            sent, self._held = transfer.without_large_arrays(sent)
            answer = self._ask(StepRequest(sent, not self._has_differed, largest_grad))
        elif len(closed) == self._wanted[1] and not is_last:
            return None
        else:
            answer = self._wanted[0]
        while isinstance(answer, OrderWanted):
            order, is_open = shuffles.of_epoch((rows for each in closed for rows, _ in each.batches), answer.size)
            if is_open and not is_last and len(closed) * closed[-1].bytes < _MOST_HELD_BYTES:
                self._wanted = answer, len(closed)
                return None
            answer = self._ask(order)
        self._wanted = None
        reply: StepReply = answer
        return reply

    def _take_reply(self, step: RecordedStep, reply: StepReply) -> None:
        if reply.fault is not None:
            raise OriginalFault(reply.fault)
        both = self._side_by_side(step, reply)
        self._fetch_arrays(reply.step)
        self._recorder.forget_starts(
            key for link in both.links if reply.step.grads.keys() & link.original for key in link.port
        )
        self._step = both.number
        self._map_error = reply.map_error
        try:
            if self._has_differed:
                self._comparer.grads.measure(both)
            elif reply.failure is None:
                self._compare(both)
        finally:
            if step.updates and reply.step.updates:
                numbers = (step.loss, reply.step.loss, self._comparer.grads.error)
                self._history.add(StepRecord(self._step, *map(_if_finite, numbers)))
        self._last_step = both.steps[0] or self._last_step
        self._result.failure = reply.failure or self._result.failure
        if reply.has_ended:
            self._disconnect()

    def _fetch_arrays(self, step: RecordedStep) -> None:
        assert self._connection is not None
        known, self._held = self._held, {}
        for values in (getattr(step, name) for name in transfer.FIELDS):
            for key, wanted in values.items():
                if isinstance(wanted, transfer.ArrayWanted):
                    if wanted not in known:
                        with self._waiting():
                            known[wanted] = transfer.fetch(self._connection, wanted)
                    values[key] = known[wanted]

    def _compare(self, both: BothSteps) -> None:
        comparer = self._comparer
        for each in comparer.handed_over(both):
            self._report(each, is_start=each[0].code in (Code.PORT_START, Code.PORT_INITIALISATION))
        if (found := comparer.first_difference(both)) is None:
            for each in comparer.harmless(both) if len(self._reported & _HARMLESS) < len(_HARMLESS) else ():
                self._report(each)
            return
        if Code.RANDOM_STREAM in map(self._twin_errors.get, _places_of(found[0])):
            reason = "TorchSharp draws different numbers here than PyTorch, so the original cannot be given them"
            raise CannotCompare(reason, location_of(found[0].at) if found[0].at else None)
        self._has_differed = True
        self._report(found)
        self._refuse_bad_map()
        self._save()

    def _side_by_side(self, step: RecordedStep, reply: StepReply) -> BothSteps:
        given = step.weights, reply.step.weights
        port, original = (old if new is None else new for old, new in zip(self._weights, given, strict=True))
        self._weights = port, original
        self._links = self._links if reply.links is None else reply.links
        links = [link for link in self._links if link.is_in(port, original)]
        number = self._step + bool(step.updates)
        both = BothSteps(number, step, reply, links, port, original, lambda: self._ask(NODES))
        if reply.links is not None or given != (None, None):
            self._list_pairs(both)
        return both

    def _list_pairs(self, both: BothSteps) -> None:
        """Of the models that are alive. Those of the last step may be gone already."""
        pairs = []
        for link in both.links:
            port = tuple(both.port_weights[key].name for key in link.port)
            original = tuple(both.original_weights[key].name for key in link.original)
            pairs += [] if both.weights_of(link)[0].is_statistic else [Pair(port, original, link.by, link.transposed)]
        if both.port.updates or not self._step:
            # A load may put another parameter in the place of one that was never used.
            paired = {name for each in pairs for name in each.port}, {name for each in pairs for name in each.original}
            port, original = (
                tuple(each.name for each in side if not (each.is_statistic or each.name in names))
                for side, names in zip(both.unpaired(), paired, strict=True)
            )
            self._result.port = replace(
                self._result.port, pairs=tuple(pairs), only_in_port=port, only_in_original=original
            )

    def _ask(self, message: object) -> Any:
        assert self._connection is not None
        with self._waiting():
            self._connection.send(message)
            while isinstance(answer := self._connection.recv(), StartWanted | transfer.ArrayWanted):
                if isinstance(answer, StartWanted):
                    self._connection.send(self._recorder.start_in_full(answer.key))
                else:
                    transfer.send(self._connection, self._held[answer])
            return answer

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        marker = self._folder / WAITING
        marker.touch()
        try:
            yield
        except (EOFError, OSError) as error:
            raise _OriginalDied from error
        finally:
            marker.unlink()

    def _note_twin_error(self, site: events.Site, drafts: list[Draft], cause: events.Site | None) -> None:
        code = drafts[0].code
        if code.severity is Severity.ERROR or (code is Code.RANDOM_STREAM and drafts[0].values is not None):
            self._twin_errors[_position_of(site)] = code
            self._recorder.note_difference(site)

    def _report(self, found: list[Draft], *, is_start: bool = False) -> None:
        """Completes the finding with what only the whole run shows: the step, and whose fault it is."""
        first, log = found[0], self._run_state.log
        if first.code in self._reported and not self._has_differed:
            return
        self._reported.add(first.code)
        site = first.at = first.at or site_of(self._last_place())
        if first.cause and (first.cause.file, first.cause.line) == (site.file, site.line):
            first.cause = None
        step = self._step if first.step is None else first.step
        first.step = None if is_start else step or (1 if first.code is Code.PORT_INITIALISATION else None)
        if first.original and not first.original.file:
            first.original = replace(first.original, file=self._setup.original)
        note = self._assign_fault(first)
        log.report(found)
        if note:
            log.add_note(first.code, site, note)

    def _assign_fault(self, first: Draft) -> str | None:
        """Returns the note that explains it."""
        places = _places_of(first)
        if replayed := next((self._twin_errors[each] for each in places if each in self._twin_errors), None):
            first.fault = "torchsharp"
            return f"The fault is TorchSharp's: this call also differs from PyTorch's ({replayed})."
        if first.code in (Code.PORT_DATA, Code.PORT_RANDOM_DATA):
            first.fault = "data"
            return None
        unchecked = {(each.file, each.line, each.column) for each in self._run_state.log.unchecked}
        if any((each.file, each.line, each.column) in unchecked for each in places):
            return "This call could not be repeated in PyTorch, so the fault may be the port's or TorchSharp's."
        first.fault = "port"
        return "The fault is the port's, not TorchSharp's." if first.code.severity is Severity.ERROR else None

    def _last_place(self) -> Location:
        site = self._run_state.last_site
        return self._last_step or (Location(self._setup.program, 1) if site is None else location_of(site))

    def _give_up(self, obstacle: CannotCompare) -> None:
        place, name = obstacle.place or self._last_place(), self._setup.original
        self._result.obstacle = Unchecked(
            place.line, place.column, title_of(name), obstacle.reason, True, file=place.file
        )
        self._disconnect()

    def _refuse_bad_map(self) -> None:
        if self._map_error is not None and self._result.failure is None:
            self._result.failure, self._result.is_refused = Problem(self._map_error), True
            self._result.obstacle = None

    def _disconnect(self) -> None:
        if self._connection is not None:
            with suppress(OSError):
                self._connection.close()
        self._connection = self._run_state.twin_globals.witness = None
        self._save()

    def _save(self) -> None:
        result = self._result
        comparer, history = self._comparer, self._history.records()
        result.port = replace(
            result.port, steps=comparer.steps, history=history, results=comparer.results, layers=comparer.layers
        )
        result.save(self._folder)
        self._saved_at = time.monotonic()


def _position_of(site: events.Site) -> Location:
    return Location(site.file, site.line, site.column)


def _places_of(draft: Draft) -> list[Location]:
    return [_position_of(each) for each in (draft.at, draft.cause) if each]


def _if_finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


def new_history() -> Series[StepRecord]:
    """Of a long run, it keeps the steps where the error or the loss peaks."""

    def peaks(steps: list[StepRecord]) -> tuple[StepRecord, StepRecord]:
        return max(steps, key=lambda each: each.error or 0), max(steps, key=lambda each: each.loss or 0)

    return Series(_MOST_INTERVALS, peaks)
