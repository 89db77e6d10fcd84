"""Takes a program from what the user gave to its reports: build, run, review."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from sharpcheck import outputs, scratch, suites
from sharpcheck.errors import InstallationError, UsageError
from sharpcheck.options import Options, StrPath
from sharpcheck.program import building, toolchain
from sharpcheck.program.built import Built, RefusedError
from sharpcheck.ranks import torchrun
from sharpcheck.report.model import Problem, ProgramReport, Verdict
from sharpcheck.review import Review
from sharpcheck.system import forks
from sharpcheck.trace.saving import run_recorded
from sharpcheck.worker import verdict
from sharpcheck.worker.job import Job
from sharpcheck.worker.parent import run_job


def reports_of(
    path: StrPath, options: Options, *, allow_suite: bool = True, run: Callable[[Job], ProgramReport] = run_job
) -> Iterator[ProgramReport]:
    """Whatever is wrong with the program is in a report. Only a wrong option raises."""
    options = _in_torchrun(options)
    outputs.require_harmless([path], options)
    review = Review(options)
    run = run if options.trace is None else run_recorded
    # An original stands for one program, and a suite is many.
    with built(path, options, allow_suite=allow_suite and options.against is None) as program:
        if isinstance(program, ProgramReport):
            yield program
        elif program.xunit:
            yield from suites.reports_of(program, options, review, run)
        else:
            yield review(run(Job(program, options)))


@contextmanager
def built(path: StrPath, options: Options, *, allow_suite: bool = False) -> Iterator[Built | ProgramReport]:
    """The program, which can be run any number of times within the block, or else the report that refuses it."""
    toolchain.chosen_torchsharp(options)
    forks.warm_up(options.devices)
    # Even with no oracle, a rank that waits in vain must know its line.
    woven_for = replace(options, oracle=True) if options.ranks else options
    with scratch.folder() as folder:
        outcome: Built | ProgramReport
        try:
            outcome = building.build(os.fspath(path), woven_for, folder, allow_suite=allow_suite)
        except (RefusedError, UsageError, InstallationError) as error:
            outcome = report_of(os.fspath(path), error)
        yield outcome


def _in_torchrun(options: Options) -> Options:
    if (size := torchrun.world_size()) is None:
        return options
    if options.ranks not in (None, size):
        raise UsageError(f"--ranks is {options.ranks}, and torchrun has started {size}. Leave --ranks out.")
    return replace(options, ranks=size)


def report_of(program: str, error: Exception) -> ProgramReport:
    outcome = Verdict.BROKEN if isinstance(error, InstallationError) else Verdict.REFUSED
    report = ProgramReport(program, outcome)
    if isinstance(error, RefusedError):
        report = replace(report, sources=error.sources, repairs=error.repairs)
        return verdict.with_problems(report, outcome, error.problems)
    return verdict.with_problems(report, outcome, [Problem(str(error))])
