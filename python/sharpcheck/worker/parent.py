"""Starts a worker, waits for it, and makes a report of whatever it left."""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from sharpcheck.report.model import Problem, ProgramReport, Verdict
from sharpcheck.worker import system, verdict
from sharpcheck.worker.exchange import Exchange, Job


def run_job(job: Job, timeout: float | None, stdout: IO[Any] | int | None) -> ProgramReport:
    with tempfile.TemporaryDirectory(prefix="sharpcheck-") as folder:
        exchange = Exchange(Path(folder))
        exchange.write_job(job)
        process = system.start("sharpcheck.worker.child", folder, stdout=stdout)
        try:
            exit_code = process.wait(timeout)
        except subprocess.TimeoutExpired:
            exit_code = None
        finally:
            system.stop(process)
        return replace(_collect(job, exchange, exit_code, timeout), source=job.source)


def _collect(job: Job, exchange: Exchange, exit_code: int | None, timeout: float | None) -> ProgramReport:
    report, final = exchange.read_report() or (None, False)
    if report is not None and final:
        return report
    if exit_code is None:
        message = f"the program did not end within {timeout:g} seconds. Give it more time with --timeout."
    elif report is None:
        problem = Problem(
            f"the worker ended with {system.describe_exit(exit_code)} before the program started. "
            "Run `sharpcheck doctor` to check the installation."
        )
        return verdict.with_problems(ProgramReport(job.program, Verdict.BROKEN), Verdict.BROKEN, [problem])
    else:
        message = f"the program crashed with {system.describe_exit(exit_code)}."
    progress = exchange.read_progress()
    notes = ("This is the last call into TorchSharp that it reached.",) if progress.line else ()
    problem = Problem(message, progress.line or None, progress.column or None, notes=notes)
    report = replace(report or ProgramReport(job.program, Verdict.FAILED), calls=progress.calls)
    return verdict.concluded(report, oracle=job.oracle, problem=problem)
