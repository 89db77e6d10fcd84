"""Makes the two runs."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sharpcheck.capture.program import building, toolchain
from sharpcheck.features.fixes.sorting import with_fix
from sharpcheck.model import verdict
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options, StrPath
from sharpcheck.model.report import Passes, Position, ProgramReport, Verdict
from sharpcheck.runner.feature import Feature, RunTask
from sharpcheck.runner.running import Runner
from sharpcheck.runner.worker.task import Task, WorkerContext
from sharpcheck.system import scratch

if TYPE_CHECKING:
    from sharpcheck.engine.observers.observer import Observer


def reports_of(
    runner: Runner, path: StrPath, options: Options, before: StrPath, *, allow_suite: bool = True
) -> Iterator[ProgramReport]:
    """`options` names the second build. The tests of a suite are paired by name."""
    if options.trace is not None or options.update_baseline:
        raise UsageError("--trace and --update-baseline record one run. Give --torchsharp once with them.")
    builds = (os.fspath(before), os.fspath(options.torchsharp or ""))
    for build in builds:
        toolchain.version_of(toolchain.find(build, building.directory_of(path)))
    runner = Runner([_Counting(), *runner.features])
    # Only the second run's output is shown, so that the program does not seem to say everything twice.
    quietly = replace(options, torchsharp=before, output="capture")
    earlier = {each.test: each for each in runner.reports_of(path, quietly, allow_suite=allow_suite)}
    if (whole := earlier.get(None)) and whole.verdict in (Verdict.REFUSED, Verdict.BROKEN):
        yield _blaming(whole, builds[0])
        return
    for report in runner.reports_of(path, options, allow_suite=allow_suite):
        if (first := earlier.pop(report.test, None)) is not None:
            yield with_fix(first, report, builds, strict=options.strict)
        else:
            yield report
    for first in earlier.values():
        if first.test is not None and first.findings:
            absent = ProgramReport(first.program, Verdict.SKIPPED, "The second run has no such test.", test=first.test)
            yield with_fix(first, absent, builds, strict=options.strict)


def _blaming(report: ProgramReport, build: str) -> ProgramReport:
    note = f"This was on the first build, {build}. The second was not tried."
    problems = [*report.problems[:-1], *(replace(last, notes=(*last.notes, note)) for last in report.problems[-1:])]
    return verdict.with_problems(report, report.verdict, problems) if problems else report


class _Counting(Feature):
    def run(self, task: Task, run: RunTask) -> ProgramReport:
        with scratch.folder() as folder:
            report = run(task.observed_by(partial(_counter, folder)))
            # Each rank leaves a file. A worker that crashes leaves none.
            counted = [json.loads(path.read_text()) for path in folder.glob("*.json")]
        passes: dict[Position, Passes] = {}
        for file, line, column, count, first_found in (row for rows in counted for row in rows):
            place = (file or report.program, line, column)
            others = passes.get(place, Passes(0, 1))
            passes[place] = Passes(others.made + count, max(others.first_found, first_found))
        return replace(report, passes=passes if counted else None)


def _counter(folder: Path, _: WorkerContext) -> "Observer":
    from sharpcheck.features.fixes.counting import PassCounter

    return PassCounter(folder)
