"""Runs a job beside its Python original, which gets a worker of its own, and makes one report of the two."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from sharpcheck import atomic, scratch
from sharpcheck.errors import UsageError
from sharpcheck.findings import Unchecked
from sharpcheck.options import Options
from sharpcheck.ports import request
from sharpcheck.report.model import Problem, ProgramReport, Verdict
from sharpcheck.report.port import Port
from sharpcheck.system import processes, sockets
from sharpcheck.worker import started, verdict
from sharpcheck.worker.exchange import Exchange
from sharpcheck.worker.job import Job

if TYPE_CHECKING:
    from sharpcheck.checks.observer import Observer

WAITING = "waiting"
"""This file exists while the port waits for the original."""
_OUTCOME, _ERRORS = "outcome", "errors"
_DRAWS = "SHARPCHECK_DRAWS"
"""Tells HostDraws.cs where to write."""
_LAST_WORDS_BYTES, _LAST_WORDS_LINES = 2000, 5


@dataclass(frozen=True)
class Original:
    """The task of the original's worker."""

    program: str
    path: Path
    options: Options
    directory: Path
    scratch: Path
    """Takes what it writes."""
    environment: dict[str, str] = field(repr=False)

    def execute(self, exchange: Exchange) -> NoReturn:
        os.chdir(self.directory)
        os.environ.clear()
        os.environ.update(self.environment)
        from sharpcheck.ports.original import run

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


def run_against(job: Job, run: Callable[[Job], ProgramReport]) -> ProgramReport:
    assert job.options.against is not None
    name = os.fspath(job.options.against)
    # The folder is closed to other users, so its pickles and its socket are our own.
    with scratch.folder() as folder, (folder / _ERRORS).open("wb") as errors:
        original = Original(name, Path(name).absolute(), job.options, job.directory, folder, job.environment)
        listener = sockets.listen_in(folder)
        streams = started.Destination([None, listener.fileno(), errors.fileno()])
        with listener, started.start(original, streams) as beside:
            # Only the original holds it now, so the port cannot wait for one that has died.
            listener.close()
            setting = Setting(folder, job.program, name, job.options.keep_values)
            job = replace(job, environment=job.environment | {_DRAWS: str(folder)})
            report = run(replace(job, observers=(*job.observers, partial(_observer, setting))))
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


def _observer(setting: Setting) -> Observer:
    from sharpcheck.ports.observer import PortObserver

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
