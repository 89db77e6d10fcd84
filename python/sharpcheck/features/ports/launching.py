"""Runs a job beside its Python original, which gets a worker of its own, and makes one report of the two."""

from __future__ import annotations

import os
import pickle
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from sharpcheck.features.ports import request
from sharpcheck.model import verdict
from sharpcheck.model.errors import UsageError
from sharpcheck.model.findings import Unchecked
from sharpcheck.model.port import Port
from sharpcheck.model.report import Problem, ProgramReport, Verdict
from sharpcheck.runner.feature import RunTask
from sharpcheck.runner.worker import started
from sharpcheck.runner.worker.exchange import Exchange
from sharpcheck.runner.worker.streams import Destination
from sharpcheck.runner.worker.task import Task, WorkerContext
from sharpcheck.system import atomic, processes, scratch, sockets

if TYPE_CHECKING:
    from sharpcheck.engine.observers.observer import Observer

WAITING = "waiting"
"""This file exists while the port waits for the original."""
_OUTCOME, _ERRORS = "outcome", "errors"
_DRAWS = "SHARPCHECK_DRAWS"
"""Tells HostDraws.cs where to write."""
_LAST_WORDS_BYTES, _LAST_WORDS_LINES = 2000, 5


@dataclass(frozen=True)
class Original(Task):
    """The task of the original's worker."""

    name: str
    path: Path
    scratch: Path
    """Takes what it writes."""

    @property
    def program(self) -> str:
        return self.name

    def execute(self, exchange: Exchange) -> NoReturn:
        from sharpcheck.features.ports.original import run

        run(self)


@dataclass(frozen=True)
class Setting:
    """What the port's worker is told."""

    folder: Path
    program: str
    original: str
    keep_values: bool


@dataclass
class Outcome:
    """What the comparison has come to, beside its findings."""

    port: Port
    obstacle: Unchecked | None = None
    """Why the two could not be compared to the end."""
    failure: Problem | None = None
    """What ended the original, if it did not end well."""
    is_refused: bool = False
    has_vanished: bool = False

    def save(self, folder: Path) -> None:
        atomic.write(folder / _OUTCOME, pickle.dumps(self))


def run_against(job: Task, run: RunTask) -> ProgramReport:
    assert job.options.against is not None
    name = os.fspath(job.options.against)
    # The folder is closed to other users, so its pickles and its socket are our own.
    with scratch.folder() as folder, (folder / _ERRORS).open("wb") as errors:
        original = Original(
            name,
            Path(name).absolute(),
            folder,
            options=job.options,
            preloaded=job.preloaded,
            directory=job.directory,
            environment=job.environment,
        )
        listener = sockets.listen_in(folder)
        streams = Destination([None, listener.fileno(), errors.fileno()])
        with listener, started.start(original, streams) as beside:
            # Only the original holds it now, so the port cannot wait for one that has died.
            listener.close()
            setting = Setting(folder, job.program, name, job.options.keep_values)
            job = replace(job, environment=job.environment | {_DRAWS: str(folder)})
            report = run(job.observed_by(partial(_observer, setting)))
            # Only a worker that is known to have started is waited for, when it is stopped.
            while beside.worker.pid is None and beside.worker.exit_code is None:
                beside.worker.listen()
        outcome = Outcome(Port(name))
        with suppress(FileNotFoundError):
            outcome = pickle.loads((folder / _OUTCOME).read_bytes())
        if outcome.has_vanished:
            ending = processes.describe_exit(beside.worker.exit_code or 0)
            outcome.failure = Problem(f"the original ended abruptly, with {ending}.", file=name)
        if outcome.failure is not None and outcome.failure.line is None and not outcome.is_refused:
            outcome.failure = replace(outcome.failure, notes=_last_words(folder / _ERRORS))
        if (folder / WAITING).exists() and report.problems:
            notes = (f"It was waiting for {name} to end its step {outcome.port.steps + 1}.",)
            report = verdict.with_problems(report, report.verdict, [replace(report.problems[0], notes=notes)])
    return _with_sources(_merged(report, outcome), name)


def _observer(setting: Setting, _: WorkerContext) -> Observer:
    from sharpcheck.features.ports.observer import PortObserver

    return PortObserver(setting)


def _merged(report: ProgramReport, outcome: Outcome) -> ProgramReport:
    if report.verdict in (Verdict.REFUSED, Verdict.BROKEN):
        return report
    report = replace(report, port=outcome.port)
    if outcome.obstacle is not None:
        report = replace(report, unchecked=(outcome.obstacle, *report.unchecked))
    if outcome.failure is not None:
        problems = [*report.problems, outcome.failure]
        if outcome.is_refused:
            return verdict.with_problems(report, Verdict.REFUSED, problems)
        return verdict.cut_short(report, problems)
    return report if report.problems else verdict.concluded(replace(report, message=None), oracle=True)


def _with_sources(report: ProgramReport, name: str) -> ProgramReport:
    named = {name, *(each.original.file for each in report.findings if each.original)}
    named |= {each.file for each in report.problems if each.file and each.file.endswith(".py")}
    sources = {}
    for file in sorted(named):
        with suppress(UsageError):
            sources[file] = request.read_original(Path(file))
    return replace(report, original_sources=sources)


def _last_words(path: Path) -> tuple[str, ...]:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _LAST_WORDS_BYTES))
        return tuple(file.read().decode(errors="replace").splitlines()[-_LAST_WORDS_LINES:])
