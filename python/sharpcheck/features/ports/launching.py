"""Runs a job beside its Python original, which gets a worker of its own, and makes one report of the two."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from sharpcheck.features.ports import request
from sharpcheck.features.ports.result import WAITING, PortResult, PortSetup
from sharpcheck.model import verdict
from sharpcheck.model.errors import UsageError
from sharpcheck.model.report import Problem, ProgramReport, Verdict
from sharpcheck.runner.feature import RunTask
from sharpcheck.runner.worker import started
from sharpcheck.runner.worker.exchange import Exchange
from sharpcheck.runner.worker.streams import Destination
from sharpcheck.runner.worker.task import Task, WorkerContext
from sharpcheck.system import processes, scratch, sockets

if TYPE_CHECKING:
    from sharpcheck.engine.observers.observer import Observer

_ERRORS = "errors"
_DRAWS = "SHARPCHECK_DRAWS"
"""Tells HostDraws.cs and Readouts.cs where to write."""
_TAIL_BYTES, _TAIL_LINES = 2000, 5


@dataclass(frozen=True)
class OriginalTask(Task):
    """The task of the original's worker."""

    name: str
    path: Path
    scratch: Path
    """Takes what it writes."""

    @property
    def program(self) -> str:
        return self.name

    def execute(self, exchange: Exchange) -> NoReturn:
        from sharpcheck.features.ports.in_original.running import run

        run(self.name, self.path, self.scratch, self.options)


def run_against(job: Task, run: RunTask) -> ProgramReport:
    assert job.options.against is not None
    name = os.fspath(job.options.against)
    # The folder is closed to other users, so its pickles and its socket are our own.
    with scratch.folder() as folder, (folder / _ERRORS).open("wb") as errors, (folder / "output").open("wb") as output:
        original = OriginalTask(
            name,
            Path(name).absolute(),
            folder,
            options=job.options,
            server=job.server,
            directory=job.directory,
            environment=job.environment,
        )
        streams = Destination([None, output.fileno(), errors.fileno()])
        with started.start(original, streams) as beside:
            started.warm_up(job.server)
            beside.wait_until(partial(sockets.is_listening, folder))
            setup = PortSetup(folder, job.program, name, job.options.history)
            job = replace(job, environment=job.environment | {_DRAWS: str(folder)})
            report = run(job.observed_by(partial(_observer, setup)))
        result = PortResult.load(folder, name)
        if result.has_died:
            ending = processes.describe_exit(beside.worker.exit_code or 0)
            result.failure = Problem(f"the original ended abruptly, with {ending}.", file=name)
        if result.failure is not None and result.failure.line is None and not result.is_refused:
            result.failure = replace(result.failure, notes=_last_lines(folder / _ERRORS))
        if (folder / WAITING).exists() and report.problems:
            notes = (f"It was waiting for {name} to end its step {result.port.steps + 1}.",)
            report = verdict.with_problems(report, report.verdict, [replace(report.problems[0], notes=notes)])
    return _with_sources(_merged(report, result), name)


def _observer(setup: PortSetup, _: WorkerContext) -> Observer:
    from sharpcheck.features.ports.in_port.observer import PortObserver

    return PortObserver(setup)


def _merged(report: ProgramReport, result: PortResult) -> ProgramReport:
    if report.verdict in (Verdict.REFUSED, Verdict.BROKEN):
        return report
    report = replace(report, port=result.port)
    if result.obstacle is not None:
        report = replace(report, unchecked=(result.obstacle, *report.unchecked))
    if result.failure is not None:
        problems = [*report.problems, result.failure]
        if result.is_refused:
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


def _last_lines(path: Path) -> tuple[str, ...]:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        return tuple(file.read().decode(errors="replace").splitlines()[-_TAIL_LINES:])
