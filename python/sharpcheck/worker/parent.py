"""Gets a worker, waits for it, and makes a report of whatever it left."""

import math
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from sharpcheck import scratch
from sharpcheck.options import Options
from sharpcheck.report.model import Problem, ProgramReport, Verdict
from sharpcheck.system import processes
from sharpcheck.worker import forks, verdict
from sharpcheck.worker.exchange import Exchange
from sharpcheck.worker.job import Job, Task

_GLANCE_SECONDS = 0.1


def run_job(job: Job) -> ProgramReport:
    """The report as the worker made it, before the catalogue and the user's acceptances. Threads may call it."""
    return replace(run_task(job), sources=job.built.sources, repairs=job.built.repairs)


def run_task(job: Task) -> ProgramReport:
    options = job.options
    with scratch.folder() as folder, tempfile.TemporaryFile(dir=folder) as captured:
        exchange = Exchange(folder)
        exchange.write_job(job)
        with _streams(options, captured.fileno()) as streams:
            worker = forks.fork(options.devices, folder, streams)
        try:
            exit_code = _wait(worker, options.timeout)
        finally:
            worker.stop()
        captured.seek(0)
        output = captured.read().decode(errors="replace") if options.output == "capture" else None
        report = _collect(job, exchange, exit_code)
    return replace(report, output=output)


@contextmanager
def _streams(options: Options, captured: int) -> Iterator[list[int]]:
    sys.stdout.flush()
    output = {"capture": captured, "stdout": 1, "stderr": 2}[options.output]
    # A check must not wait for input that nobody will give. A file always has an end.
    has_input = processes.is_regular_file(0) or (not options.oracle and options.output == "stdout")
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        yield [0 if has_input else nothing.fileno(), output, 2]


def _wait(worker: forks.Worker, timeout: float | None) -> int | None:
    """None if its time ran out."""
    while worker.pid is None and worker.exit_code is None:
        worker.listen()
    deadline = time.monotonic() + (timeout or math.inf)
    while worker.exit_code is None and time.monotonic() < deadline:
        forks.wait_for_news([worker], _GLANCE_SECONDS)
    return worker.exit_code


def _collect(job: Task, exchange: Exchange, exit_code: int | None) -> ProgramReport:
    program = job.program
    report, final = exchange.read_report() or (None, False)
    if report is not None and final:
        return report
    if exit_code is None:
        message = f"the program did not end within {job.options.timeout:g} seconds. Give it more time with --timeout."
    elif report is None:
        problem = Problem(
            f"the worker ended with {processes.describe_exit(exit_code)} before the program started. "
            "Run `sharpcheck doctor` to check the installation."
        )
        return verdict.with_problems(ProgramReport(program, Verdict.BROKEN), Verdict.BROKEN, [problem])
    else:
        message = f"the program crashed with {processes.describe_exit(exit_code)}."
    progress = exchange.read_progress()
    notes = ("This is the last call into TorchSharp that it reached.",) if progress.line else ()
    problem = Problem(message, progress.line or None, progress.column or None, notes=notes, file=progress.file or None)
    report = replace(report or ProgramReport(program, Verdict.FAILED), calls=progress.calls)
    return verdict.concluded(report, oracle=job.options.oracle, problem=problem)
