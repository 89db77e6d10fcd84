"""In the port's worker: has the original follow each step that the port has made, and reports where they part."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any, Literal

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.features.ports import records, shuffles
from sharpcheck.features.ports.comparison import Comparison
from sharpcheck.features.ports.host_draws import Journal
from sharpcheck.features.ports.launching import WAITING, Outcome, Setting
from sharpcheck.features.ports.port_recorder import PortRecorder, place_of
from sharpcheck.features.ports.records import Account, Brief, Link, OrderWanted, Place, Stretch, Weight
from sharpcheck.features.ports.remarks import Obstacle, Remark
from sharpcheck.features.ports.trial import Trial
from sharpcheck.model import events
from sharpcheck.model.errors import SharpcheckError
from sharpcheck.model.findings import Code, Finding, OriginalPlace, Severity, Unchecked
from sharpcheck.model.port import Pair, Port, StepRecord, title_of
from sharpcheck.model.report import Problem
from sharpcheck.model.series import Series
from sharpcheck.system import sockets

_SECONDS_BETWEEN_SAVES = 0.5
_MOST_HELD_BYTES = 1 << 30
_HARMLESS = {Code.PORT_LOSS, Code.PORT_GRAD_MODE}

type Fault = Literal["port", "torchsharp", "data"]

_MOST_STRETCHES = 500


class OriginalFault(SharpcheckError):
    """sharpcheck has failed in the original's worker."""


class _Vanished(Exception):
    """The original's process has ended without a word."""


class PortObserver(Observer):
    def __init__(self, setting: Setting) -> None:
        self._setting, self._folder = setting, setting.folder
        self._outcome = Outcome(Port(setting.original))
        self._line: Connection | None = None
        self._comparison, self._history = Comparison(), Series(_MOST_STRETCHES, _standing_out)
        self._links: list[Link] = []
        self._weights: tuple[dict[int, Weight], dict[int, Weight]] = ({}, {})
        self._replayed: dict[Place, Code] = {}
        self._said: set[Code] = set()
        self._step = 0
        self._last_step: Place | None = None
        self._has_parted = False
        self._map_error: str | None = None
        self._saved_at = 0.0
        self._wanted: tuple[OrderWanted, int] | None = None
        """With the number of stretches that were too few to answer it."""

    def start(self, run_state: RunState) -> None:
        self._run_state, self._recorder = run_state, PortRecorder(run_state, Journal(self._folder))
        run_state.log.watchers.append(self._note_replay)
        try:
            self._line = Connection(sockets.connect_to(self._folder).detach())
            run_state.twin_globals.witness = self._recorder.witness
        except OSError:
            self._outcome.has_vanished = True

    def before(self, event: events.Event) -> None:
        if self._line is not None and isinstance(event, events.Call):
            self._recorder.before_call(event)

    def after(self, event: events.Event) -> None:
        if self._line is None:
            return
        recorder = self._recorder
        match event:
            case events.Call():
                recorder.after_call()
            case events.Enter():
                recorder.after_enter(event)
            case events.Return():
                recorder.after_return(event)
            case events.Freed():
                recorder.forget(event)
        self._catch_up()

    def finish(self, ending: events.Ending) -> None:
        if self._line is not None:
            self._recorder.close_step()
            is_whole = ending.exception is None and not ending.exit_code and ending.stopped_after is None
            if is_whole:
                self._recorder.finish()
            self._catch_up(is_last=True)
            if self._line is not None and not self._has_parted and ending.stopped_after is not None:
                self._judge_stop()
        self._refuse_bad_map()
        self._save()

    def _judge_stop(self) -> None:
        if remark := self._comparison.grads.unrefuted:
            self._report(remark)
        try:
            self._comparison.require_training()
        except Obstacle as obstacle:
            self._give_up(obstacle)

    def _catch_up(self, *, is_last: bool = False) -> None:
        recorder = self._recorder
        if recorder.error is not None:
            raise recorder.error
        while recorder.closed and self._line is not None:
            try:
                if (account := self._account_of_next(is_last)) is None:
                    return
                self._settle(recorder.closed.pop(0), account)
            except Obstacle as obstacle:
                self._give_up(obstacle)
            except _Vanished:
                self._outcome.has_vanished = True
                self._hang_up()
            if time.monotonic() > self._saved_at + _SECONDS_BETWEEN_SAVES:
                self._save()

    def _account_of_next(self, is_last: bool) -> Account | None:
        """None while the port must run on, for the original to be told the order of a whole epoch."""
        closed = self._recorder.closed
        if self._wanted is None:
            sent = replace(closed[0], nodes=[])
            if self._has_parted:
                sent = replace(sent, starts={}, raw_grads={}, grads={}, before={}, after={})
            answer = self._ask(Brief(sent, not self._has_parted))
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
        account: Account = answer
        return account

    def _settle(self, stretch: Stretch, account: Account) -> None:
        if account.fault is not None:
            raise OriginalFault(account.fault)
        trial = self._trial(stretch, account)
        self._step += bool(stretch.updates)
        self._map_error = account.map_error
        try:
            if self._has_parted:
                self._comparison.grads.measure(trial)
            elif account.failure is None:
                self._judge(trial)
        finally:
            if stretch.updates and account.stretch.updates:
                numbers = (stretch.loss, account.stretch.loss, self._comparison.grads.error)
                self._history.add(StepRecord(self._step, *map(_if_finite, numbers)))
        self._last_step = trial.steps[0] or self._last_step
        if (failure := account.failure) is not None:
            line, file = (
                (failure.place.line, failure.place.file) if failure.place else (None, self._outcome.port.original)
            )
            self._outcome.failure = Problem(failure.message, line, file=file)
        if account.has_ended:
            self._hang_up()

    def _judge(self, trial: Trial) -> None:
        comparison = self._comparison
        for remark in comparison.handed_over(trial):
            self._report(remark, is_start=remark.code in (Code.PORT_START, Code.PORT_INITIALISATION))
        if (found := comparison.first_difference(trial)) is None:
            for remark in comparison.harmless(trial) if len(self._said & _HARMLESS) < len(_HARMLESS) else ():
                self._report(remark)
            return
        if Code.RANDOM_STREAM in (self._replayed.get(each) for each in (found.place, found.cause) if each):
            raise Obstacle(
                "TorchSharp draws other numbers here than PyTorch, so the original cannot be given them", found.place
            )
        self._has_parted = True
        self._report(found)
        self._refuse_bad_map()
        self._save()

    def _trial(self, stretch: Stretch, account: Account) -> Trial:
        given = stretch.weights, account.stretch.weights
        self._weights = (
            self._weights[0] if given[0] is None else given[0],
            self._weights[1] if given[1] is None else given[1],
        )
        port, original = self._weights
        self._links = self._links if account.links is None else account.links
        links = [
            link for link in self._links if port.keys() >= set(link.port) and original.keys() >= set(link.original)
        ]
        trial = Trial(stretch, account, links, port, original, lambda: self._ask(records.NODES))
        if account.links is not None or given != (None, None):
            self._list_pairs(trial)
        return trial

    def _list_pairs(self, trial: Trial) -> None:
        """Of the models that are alive. Those of the last stretch may be gone already."""
        pairs = []
        for link in trial.links:
            port = tuple(trial.port_weights[key].name for key in link.port)
            original = tuple(trial.original_weights[key].name for key in link.original)
            pairs += [] if trial.weights_of(link)[0].is_statistic else [Pair(port, original, link.by, link.transposed)]
        if trial.port.updates or not self._step:
            port, original = (tuple(each.name for each in side if not each.is_statistic) for side in trial.unpaired())
            self._outcome.port = replace(
                self._outcome.port, pairs=tuple(pairs), only_in_port=port, only_in_original=original
            )

    def _ask(self, message: object) -> Any:
        assert self._line is not None
        marker = self._folder / WAITING
        marker.touch()
        try:
            self._line.send(message)
            return self._line.recv()
        except (EOFError, OSError) as error:
            raise _Vanished from error
        finally:
            marker.unlink()

    def _note_replay(self, site: events.Site, drafts: list[Draft], cause: events.Site | None) -> None:
        code = drafts[0].code
        if code.severity is Severity.ERROR or (code is Code.RANDOM_STREAM and drafts[0].values is not None):
            self._replayed[place_of(site)] = code
            self._recorder.note_difference(site)

    def _report(self, remark: Remark, *, is_start: bool = False) -> None:
        if remark.code in self._said and not self._has_parted:
            return
        self._said.add(remark.code)
        place = remark.place or self._last_step or self._last_place()
        cause = (
            remark.cause
            if remark.cause and (remark.cause.file, remark.cause.line) != (place.file, place.line)
            else None
        )
        there, is_set = remark.original, remark.code is Code.PORT_INITIALISATION
        notes = [*remark.notes, *([f"This follows from {cause.title} at {_line_from(cause, place)}."] if cause else [])]
        fault, blame = self._fault_of(remark, place, cause)
        layers = [each.path if each else None for each in (remark.layer, remark.original_layer)]
        self._run_state.log.add(
            Finding(
                remark.code,
                place.file,
                place.line,
                place.column,
                remark.message,
                tuple(each if self._setting.keep_values else replace(each, values=None) for each in remark.items),
                cause.line if cause else None,
                None if is_start else self._step - remark.steps_ago or (1 if is_set else None),
                notes=(*notes, *blame),
                call=place.member,
                cause_call=cause.member if cause else None,
                cause_file=cause.file if cause else None,
                module=layers[0],
                original=OriginalPlace(
                    there.file if there else self._outcome.port.original, there.line if there else None, layers[1]
                ),
                fault=fault,
            )
        )

    def _fault_of(self, remark: Remark, *places: Place | None) -> tuple[Fault | None, list[str]]:
        if replayed := next((self._replayed[each] for each in places if each in self._replayed), None):
            return "torchsharp", [f"The fault is TorchSharp's: this call also differs from PyTorch's ({replayed})."]
        if remark.code in (Code.PORT_DATA, Code.PORT_RANDOM_DATA):
            return "data", []
        unchecked = {(each.file, each.line, each.column) for each in self._run_state.log.unchecked}
        if any((each.file, each.line, each.column) in unchecked for each in places if each):
            return None, ["This call could not be replayed, so the fault may be the port's or TorchSharp's."]
        return "port", ["The fault is the port's, not TorchSharp's."] if remark.code.severity is Severity.ERROR else []

    def _last_place(self) -> Place:
        site = self._run_state.last_site
        return Place(self._setting.program, 1) if site is None else place_of(site)

    def _give_up(self, obstacle: Obstacle) -> None:
        place, name = obstacle.place or self._last_step or self._last_place(), self._outcome.port.original
        self._outcome.obstacle = Unchecked(
            place.line, place.column, title_of(name), obstacle.reason, True, file=place.file
        )
        self._hang_up()

    def _refuse_bad_map(self) -> None:
        if self._map_error is not None and self._outcome.failure is None:
            self._outcome.failure, self._outcome.is_refused = Problem(self._map_error), True
            self._outcome.obstacle = None

    def _hang_up(self) -> None:
        if self._line is not None:
            with suppress(OSError):
                self._line.close()
        self._line = self._run_state.twin_globals.witness = None
        self._save()

    def _save(self) -> None:
        outcome = self._outcome
        outcome.port = replace(outcome.port, steps=self._comparison.steps, history=self._history.records())
        outcome.save(self._folder)
        self._saved_at = time.monotonic()


def _line_from(place: Place, other: Place) -> str:
    return f"line {place.line}" + ("" if place.file == other.file else f" of {place.file}")


def _if_finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


def _standing_out(steps: list[StepRecord]) -> tuple[StepRecord, StepRecord]:
    return max(steps, key=lambda each: each.error or 0), max(steps, key=lambda each: each.loss or 0)
