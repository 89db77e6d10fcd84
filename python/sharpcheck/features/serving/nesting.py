"""`Oracle.Compare` in a program that is itself running in a worker.

The body gets a worker of its own, so that its options hold and it throws as it does anywhere else. The two runs meet in
a folder: the inner learns there which program it is in, and leaves its report for the outer to take in.
"""

from __future__ import annotations

import os
import pickle
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

from sharpcheck.capture.program.built import Built
from sharpcheck.model import verdict
from sharpcheck.model.options import Options
from sharpcheck.model.report import Calls, ProgramReport, Verdict
from sharpcheck.runner.feature import Feature, RunTask
from sharpcheck.runner.worker.job import Job
from sharpcheck.runner.worker.task import Task
from sharpcheck.system import atomic, scratch

_FOLDER = "SHARPCHECK_OUTER_RUN"
_UNCAUGHT = "the program threw DifferenceException"


@dataclass(frozen=True)
class OuterRun:
    built: Built
    options: Options
    directory: Path
    folder: Path

    @staticmethod
    def find() -> OuterRun | None:
        folder = os.environ.get(_FOLDER)
        if folder is None or not (path := Path(folder) / "outer").exists():
            return None
        outer: OuterRun = pickle.loads(path.read_bytes())
        return outer

    def add_report(self, report: ProgramReport) -> None:
        atomic.write(self.folder / f"{time.monotonic_ns():020}.inner", pickle.dumps(replace(report, output=None)))


class NestedRuns(Feature):
    """Gives each program what it needs to call `Oracle`."""

    def run(self, task: Task, run: RunTask) -> ProgramReport:
        if not isinstance(task, Job):
            return run(task)
        # The folder is closed to other users, so its pickles are our own.
        with scratch.folder() as folder:
            (folder / "outer").write_bytes(pickle.dumps(OuterRun(task.built, task.options, Path.cwd(), folder)))
            environment = task.environment | {_FOLDER: str(folder), "SHARPCHECK_PYTHON": sys.executable}
            report = run(replace(task, environment=environment))
            inner = [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("*.inner"))]
        if not inner or not task.options.oracle or report.verdict in (Verdict.REFUSED, Verdict.BROKEN):
            return report
        return _merged(replace(report, has_inner_runs=True), inner)


def _merged(report: ProgramReport, inner: list[ProgramReport]) -> ProgramReport:
    """What was found inside counts for the program, even if it caught the exception."""
    for each in inner:
        # The outer review reads the comments again, and would call these unused.
        findings = [*each.findings, *(it.found for it in each.accepted if it.by.kind == "comment")]
        unchecked = [*each.unchecked, *(it.found for it in each.accepted_unchecked if it.by.kind == "comment")]
        report = replace(
            report,
            calls=Calls(report.calls.seen + each.calls.seen, report.calls.compared + each.calls.compared),
            findings=(*report.findings, *findings),
            unchecked=(*report.unchecked, *unchecked),
            sources=each.sources | report.sources,
            histories=(*report.histories, *each.histories),
        )
    problems = list(report.problems)
    if problems and problems[0].message.startswith(_UNCAUGHT):
        # Its message is the report of the findings that are now here.
        problems[:1] = [replace(problems[0], message=f"{_UNCAUGHT}.", notes=()), *inner[-1].problems]
    if problems:
        return verdict.cut_short(report, problems)
    return verdict.concluded(replace(report, message=None), oracle=True)
