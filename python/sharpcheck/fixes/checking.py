"""Makes the two runs."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sharpcheck import running, scratch
from sharpcheck.errors import UsageError
from sharpcheck.fixes.sorting import with_fix
from sharpcheck.options import DEFAULT_DEVICES, DeviceChoice, Options, Output, StrPath
from sharpcheck.program import toolchain
from sharpcheck.report.fix import Passes, Place
from sharpcheck.report.model import ProgramReport, Verdict
from sharpcheck.worker import verdict
from sharpcheck.worker.job import Job
from sharpcheck.worker.parent import run_job

if TYPE_CHECKING:
    from sharpcheck.checks.observer import Observer


def check_fix(
    path: StrPath,
    before: StrPath,
    after: StrPath,
    *,
    arguments: Sequence[str] = (),
    devices: DeviceChoice = DEFAULT_DEVICES,
    ranks: int | None = None,
    references: Sequence[StrPath] = (),
    timeout: float | None = None,
    steps: int | None = None,
    output: Output = "capture",
    keep_values: bool = True,
    history: bool = False,
    strict: bool = False,
    baseline: StrPath | None = None,
) -> ProgramReport:
    """Compare a program on two builds of TorchSharp. The report is the second's, and its `fix` says what has changed.

    `before` and `after` are what `compare` takes as `torchsharp`, and the options are those of `compare`. If the
    program cannot be run on the first build, the report says why, and has no `fix`.
    """
    options = Options(
        arguments=arguments,
        devices=devices,
        ranks=ranks,
        torchsharp=after,
        references=references,
        timeout=timeout,
        steps=steps,
        output=output,
        keep_values=keep_values,
        history=history,
        strict=strict,
        baseline=baseline,
    )
    [report] = reports_of(path, options, before, allow_suite=False)
    return report


def reports_of(
    path: StrPath, options: Options, before: StrPath, *, allow_suite: bool = True
) -> Iterator[ProgramReport]:
    """`options` names the second build. The tests of a suite are paired by name."""
    if options.trace is not None or options.update_baseline:
        raise UsageError("--trace and --update-baseline record one run. Give --torchsharp once with them.")
    builds = (os.fspath(before), os.fspath(options.torchsharp or ""))
    for build in builds:
        toolchain.version_of(toolchain.find(build))
    # Only the second run's output is shown, so that the program does not seem to say everything twice.
    quietly = replace(options, torchsharp=before, output="capture")
    earlier = {each.test: each for each in running.reports_of(path, quietly, allow_suite=allow_suite, run=_counted)}
    if (whole := earlier.get(None)) and whole.verdict in (Verdict.REFUSED, Verdict.BROKEN):
        yield _blaming(whole, builds[0])
        return
    for report in running.reports_of(path, options, allow_suite=allow_suite, run=_counted):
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


def _counted(job: Job) -> ProgramReport:
    with scratch.folder() as folder:
        report = run_job(replace(job, observers=(*job.observers, partial(_counter, folder))))
        # Each rank leaves a file. A worker that crashes leaves none.
        counted = [json.loads(path.read_text()) for path in folder.glob("*.json")]
    passes: dict[Place, Passes] = {}
    for file, line, column, count, first_found in (row for rows in counted for row in rows):
        place = (file or report.program, line, column)
        others = passes.get(place, Passes(0, 1))
        passes[place] = Passes(others.made + count, max(others.first_found, first_found))
    return replace(report, passes=passes if counted else None)


def _counter(folder: Path) -> "Observer":
    """Only a worker imports torch."""
    from sharpcheck.fixes.counting import PassCounter

    return PassCounter(folder)
