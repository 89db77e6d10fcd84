"""Runs a job with a recorder, and makes one file of what it has spooled, however the worker ended."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sharpcheck import atomic
from sharpcheck.report.model import Problem, ProgramReport, Verdict
from sharpcheck.trace import archive, fields, manifest
from sharpcheck.trace.format import Malformed, TraceError
from sharpcheck.trace.spool import Spool
from sharpcheck.worker import verdict
from sharpcheck.worker.job import Job
from sharpcheck.worker.parent import run_job

if TYPE_CHECKING:
    from sharpcheck.checks.observer import Observer


def run_recorded(job: Job, test: str | None = None) -> ProgramReport:
    """A program that never starts leaves no trace. The report says so if one that did could not be saved."""
    assert job.options.trace is not None
    path = Path(job.options.trace)
    with _spool_for(path) as folder:
        report = run_job(replace(job, observers=(partial(_recorder, Path(folder)), *job.observers)))
        spool = Spool(Path(folder))
        if not spool.is_started or report.devices is None:
            return report
        failure = spool.failure() or _save(spool, replace(report, test=test), path)
    if failure is None:
        return report
    problem = Problem(f"the trace {path} was not saved: {failure}. The rest of this report is complete.")
    outcome = Verdict.BROKEN if report.verdict is Verdict.BROKEN else Verdict.REFUSED
    return verdict.with_problems(report, outcome, [*report.problems, problem])


def _spool_for(path: Path) -> tempfile.TemporaryDirectory[str]:
    try:
        # `--trace a.cs b.cs` must not cost a program.
        if path.exists() and not (path.is_file() and (not path.stat().st_size or archive.starts_like_a_trace(path))):
            raise TraceError(f"--trace: {path} exists, and is not a trace. Name another file, or remove it.")
        # Beside the trace, since the temporary folder may be in memory.
        return tempfile.TemporaryDirectory(prefix=".sharpcheck-", dir=Path(os.path.realpath(path)).parent)
    except OSError as error:
        raise TraceError(f"--trace: {path} cannot be written: {error.strerror}. Choose another place.") from error


def _recorder(folder: Path) -> "Observer":
    from sharpcheck.trace.recording import Recorder

    return Recorder(folder)


def _save(spool: Spool, report: ProgramReport, path: Path) -> str | None:
    try:
        with atomic.replacing(path) as file:
            archive.write(file, manifest.describe(report), _lines(spool, report), spool.blobs())
    except (OSError, Malformed) as error:
        return getattr(error, "strerror", None) or str(error)
    return None


def _lines(spool: Spool, report: ProgramReport) -> Iterator[bytes]:
    last = b""
    for line in spool.lines():
        if line.endswith(b"\n"):
            yield (last := line)
        elif report.verdict is Verdict.BROKEN:
            # The live run did not count this event. If sharpcheck failed on it, it is the one to keep.
            with suppress(Malformed):
                fields.parse(line)
                yield (last := line + b"\n")
    if not last.startswith(b'{"event":"end"'):
        problem = report.problems[0] if report.problems else Problem("the run ended early.")
        place = {"file": problem.file, "line": problem.line, "column": problem.column}
        yield fields.dump({"event": "abort", "message": problem.message, "notes": problem.notes} | place) + b"\n"
