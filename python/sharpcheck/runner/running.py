"""Takes a program from what the user gave to its reports: build, run, review."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from sharpcheck.capture.bridge.files import TorchSharpFiles, find_reference
from sharpcheck.capture.program import building, captures, toolchain
from sharpcheck.capture.program.built import Built, RefusedError
from sharpcheck.model import verdict
from sharpcheck.model.errors import InstallationError, UsageError
from sharpcheck.model.options import DEFAULT_DEVICES, Options, StrPath
from sharpcheck.model.report import Notice, NoticeKind, Problem, ProgramReport, Verdict
from sharpcheck.runner import outputs
from sharpcheck.runner.feature import Feature, RunTask
from sharpcheck.runner.review import Review
from sharpcheck.runner.worker import standard_input, started
from sharpcheck.runner.worker.job import Job
from sharpcheck.runner.worker.task import Server, Task
from sharpcheck.system import scratch


class Runner:
    """Threads may share it."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = features
        self._preloaded = (Job.__module__, *(module for feature in features for module in feature.preloaded))

    def reports_of(self, path: StrPath, options: Options, *, allow_suite: bool = True) -> Iterator[ProgramReport]:
        """Whatever is wrong with the program is in a report. Only a wrong option raises."""
        self.check(options)
        for feature in self.features:
            options = feature.complete(options)
        outputs.require_harmless([path], options)
        if options.torchsharp is None:
            self.warm_up(options)
        review = Review(options, ("compare", os.fspath(path)))
        # An original stands for one program, and a suite is many.
        with self.built(path, options, allow_suite=allow_suite and options.against is None) as program:
            if isinstance(program, ProgramReport):
                yield program
                return
            expansions = (feature.expand(program, options, review, self.run_job) for feature in self.features)
            yield from next(filter(None, expansions), None) or [review(self.run_job(Job(program, options=options)))]

    def check(self, options: Options) -> None:
        """What `Options` cannot tell by itself, such as whether a file exists."""
        for feature in self.features:
            feature.check(options)
        for reference in options.references:
            find_reference(Path(reference))

    def warm_up(self, options: Options, torchsharp: TorchSharpFiles | None = None) -> None:
        """Lets torch and .NET load while a program is being built."""
        # What is wrong with the installation will be met again, and reported.
        with suppress(InstallationError, UsageError):
            started.warm_up(self._server(options, captures.is_likely_separate(options, torchsharp)))

    @contextmanager
    def built(
        self, path: StrPath, options: Options, *, allow_suite: bool = False, like: Built | None = None
    ) -> Iterator[Built | ProgramReport]:
        """The program, which can be run any number of times within the block, or else the report that refuses it.

        A single file that is built `like` another program runs on the same native libraries, under the same capture.
        """
        torchsharp = toolchain.find(options.torchsharp, building.directory_of(path))
        self.warm_up(
            replace(options, capture=like.capture) if like else options, torchsharp if options.torchsharp else None
        )
        # Even with no oracle, a rank that waits in vain must know its line.
        woven_for = replace(options, oracle=True) if options.ranks else options
        with scratch.folder() as folder:
            outcome: Built | ProgramReport
            try:
                outcome = building.build(os.fspath(path), woven_for, folder, allow_suite=allow_suite, like=like)
            except (RefusedError, UsageError, InstallationError) as error:
                outcome = report_of(os.fspath(path), error)
            yield outcome

    def run_job(self, job: Job) -> ProgramReport:
        """The report as the worker made it, before the catalogue and the user's acceptances."""
        if job.options.trace is None:
            return self._with_sources(job)
        from sharpcheck.runner.traces.saving import run_recorded

        return run_recorded(job, self._with_sources)

    def run_task(self, task: Task) -> ProgramReport:
        run: RunTask = started.run_alone
        for feature in reversed(self.features):
            run = partial(feature.run, run=run)
        is_separate = isinstance(task, Job) and task.built.capture == "separate"
        return run(replace(task, server=replace(self._server(task.options, is_separate), labels=task.server.labels)))

    def _server(self, options: Options, is_separate: bool) -> Server:
        # The program's real GPUs are not the checker's, whose torch may have none.
        devices = DEFAULT_DEVICES if is_separate and options.devices == "real" else options.devices
        return Server(devices, is_separate, self._preloaded)

    def _with_sources(self, job: Job) -> ProgramReport:
        built, report = job.built, self.run_task(job)
        notices = built.notices
        if standard_input.is_given_up() and job.entry is None:
            message = f"standard input is a pipe that gave nothing for {standard_input.PATIENCE_SECONDS} seconds"
            notices += (Notice(NoticeKind.NO_INPUT, job.program, f"{message}, so it was taken to be empty."),)
        return replace(report, sources=report.sources | built.sources, repairs=built.repairs, notices=notices)


def report_of(program: str, error: Exception) -> ProgramReport:
    outcome = Verdict.BROKEN if isinstance(error, InstallationError) else Verdict.REFUSED
    report = ProgramReport(program, outcome)
    if isinstance(error, RefusedError):
        report = replace(report, sources=error.sources, repairs=error.repairs)
        return verdict.with_problems(report, outcome, error.problems)
    return verdict.with_problems(report, outcome, [Problem(str(error))])
