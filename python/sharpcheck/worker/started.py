"""A worker that has been started: waiting for it, and making a report of whatever it left."""

import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sharpcheck import scratch
from sharpcheck.options import Options
from sharpcheck.report.model import Problem, ProgramReport, Verdict
from sharpcheck.system import processes
from sharpcheck.worker import forks, verdict
from sharpcheck.worker.exchange import Exchange
from sharpcheck.worker.job import Job, Task

_GLANCE_SECONDS = 0.1


@dataclass
class Destination:
    """The standard streams of a job's workers."""

    streams: Sequence[int]
    captured: str | None = None
    """What they wrote, once the block has ended, if it was to be captured."""


@contextmanager
def destination(options: Options) -> Iterator[Destination]:
    sys.stdout.flush()
    # A check must not wait for input that nobody will give. A file always has an end.
    has_input = processes.is_regular_file(0) or (not options.oracle and options.output == "stdout")
    with open(os.devnull, "rb") as nothing, tempfile.TemporaryFile("a+b", dir=scratch.root()) as file:  # noqa: PTH123
        output = {"capture": file.fileno(), "stdout": 1, "stderr": 2}[options.output]
        made = Destination([0 if has_input else nothing.fileno(), output, 2])
        yield made
        if options.output == "capture":
            file.seek(0)
            made.captured = file.read().decode(errors="replace")


class Started:
    def __init__(self, task: Task, exchange: Exchange, worker: forks.Worker) -> None:
        self._task, self._exchange, self.worker = task, exchange, worker
        self._report: ProgramReport | None = None

    def has_failed(self) -> bool:
        return self.worker.exit_code is not None and bool(self.report(None).problems)

    def report(self, stopped: str | None) -> ProgramReport:
        """`stopped` says why, if the worker did not end by itself. If it is empty, that is no problem of this one's."""
        self._report = self._report or self._collect(stopped)
        return self._report

    def _collect(self, stopped: str | None) -> ProgramReport:
        program, ending = self._task.program, processes.describe_exit(self.worker.exit_code or 0)
        report, final = self._exchange.read_report() or (None, False)
        if report is not None and final:
            return report
        if stopped is None and report is None:
            advice = "Run `sharpcheck doctor` to check the installation."
            problem = Problem(f"the worker ended with {ending} before the program started. {advice}")
            return verdict.with_problems(ProgramReport(program, Verdict.BROKEN), Verdict.BROKEN, [problem])
        progress = self._exchange.read_progress()
        report = replace(report or ProgramReport(program, Verdict.FAILED), calls=progress.calls)
        if stopped == "":
            return report
        notes = ("This is the last call into TorchSharp that it reached.",) if progress.line else ()
        if progress.waiting:
            notes = (f"It was waiting for the other ranks, in {progress.waiting}.",)
        message = stopped or f"the program crashed with {ending}."
        problem = Problem(message, progress.line or None, progress.column or None, None, notes, progress.file or None)
        return verdict.concluded(report, oracle=self._task.options.oracle, problem=problem)


@contextmanager
def start(task: Task, output: Destination) -> Iterator[Started]:
    with scratch.folder() as folder:
        exchange = Exchange(folder)
        exchange.write_job(task)
        worker = forks.fork(task.options.devices, folder, output.streams, with_dotnet=isinstance(task, Job))
        try:
            yield Started(task, exchange, worker)
        finally:
            worker.stop()


def reports_of(
    started: Sequence[Started], timeout: float | None, is_hopeless: Callable[[], bool] = lambda: False
) -> list[ProgramReport]:
    """Waits until all have ended, their time is up, or there is no point in waiting."""
    workers = [each.worker for each in started]
    for worker in workers:
        while worker.pid is None and worker.exit_code is None:
            worker.listen()
    deadline, reason = time.monotonic() + (timeout or math.inf), None
    while reason is None and any(worker.exit_code is None for worker in workers):
        forks.wait_for_news(workers, _GLANCE_SECONDS)
        if is_hopeless():
            reason = ""
        elif time.monotonic() > deadline:
            reason = f"the program did not end within {timeout:g} seconds. Give it more time with --timeout."
    reasons = [reason if worker.exit_code is None else None for worker in workers]
    forks.stop_together(workers)
    return [each.report(why) for each, why in zip(started, reasons, strict=True)]
