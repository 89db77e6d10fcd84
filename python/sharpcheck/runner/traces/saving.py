"""Runs a job with a recorder, and makes one file of what it has spooled, however the worker ended."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sharpcheck.capture.trace import archive, fields, manifest, names
from sharpcheck.capture.trace.format import Malformed, TraceError, starts_like_a_trace
from sharpcheck.capture.trace.spool import Spool
from sharpcheck.model import verdict
from sharpcheck.model.port import Port
from sharpcheck.model.report import Notice, NoticeKind, Problem, ProgramReport, Verdict
from sharpcheck.runner.feature import RunJob
from sharpcheck.runner.worker.job import Job
from sharpcheck.runner.worker.task import WorkerContext
from sharpcheck.system import atomic, interruption, scratch
from sharpcheck.system.paths import Shortener

if TYPE_CHECKING:
    from sharpcheck.engine.observers.observer import Observer


def run_recorded(job: Job, run: RunJob) -> ProgramReport:
    """A program that never starts leaves no trace. The report says so if one that did could not be saved."""
    assert job.options.trace is not None
    path = Path(job.options.trace)
    with _spool_for(path) as folder:
        report = run(job.observed_by(partial(_recorder, folder), first=True))
        spool = Spool(folder)
        if not spool.is_started or report.devices is None:
            return report
        if interruption.reason() and report.problems and path.exists() and path.stat().st_size:
            notice = Notice(NoticeKind.TRACE_KEPT, str(path), "the run was interrupted, so the earlier trace was kept.")
            return replace(report, notices=(*report.notices, notice))
        saved = replace(report, test=job.test)
        if job.options.against is not None and report.port is None:
            # The comparison has failed, and a replay must not pass for a run that had none.
            saved = replace(saved, port=Port(os.fspath(job.options.against)))
        failure = spool.failure() or _save(spool, saved, path)
    if failure is None:
        return report
    problem = Problem(f"the trace {path} was not saved: {failure}. The rest of this report is complete.")
    outcome = Verdict.BROKEN if report.verdict is Verdict.BROKEN else Verdict.REFUSED
    return verdict.with_problems(report, outcome, [*report.problems, problem])


@contextmanager
def _spool_for(path: Path) -> Iterator[Path]:
    with ExitStack() as stack:
        try:
            # `--trace a.cs b.cs` must not cost a program.
            if not _is_replaceable(path):
                raise TraceError(f"--trace: {path} exists, and is not a trace. Name another file, or remove it.")
            # Beside the trace, since the temporary folder may be in memory.
            folder = stack.enter_context(scratch.hidden_in(Path(os.path.realpath(path)).parent))
        except OSError as error:
            raise TraceError(f"--trace: {path} cannot be written: {error.strerror}. Choose another place.") from error
        yield folder


def _is_replaceable(path: Path) -> bool:
    return not path.exists() or (path.is_file() and (not path.stat().st_size or starts_like_a_trace(path)))


def _recorder(folder: Path, _: WorkerContext) -> "Observer":
    from sharpcheck.runner.traces.recording import TraceRecorder

    return TraceRecorder(folder)


def _save(spool: Spool, report: ProgramReport, path: Path) -> str | None:
    if report.has_inner_runs:
        return "it would lack the runs of Oracle.Compare, which have processes of their own"
    try:
        if not _is_replaceable(path):
            return "another file has been saved there during the run"
        used = {report.program, *(name for line in _lines(spool, report) for name in names.files_in(line))}
        shortener = Shortener(used | report.original_sources.keys())
        described = manifest.describe(report, used, shortener)
        lines = (_shortened(line, shortener) for line in _lines(spool, report))
        with atomic.replacing(path) as file:
            archive.write(file, described, lines, spool.blobs())
    except (OSError, Malformed) as error:
        return getattr(error, "strerror", None) or str(error)
    return None


def _shortened(line: bytes, shortener: Shortener) -> bytes:
    return fields.dump(shortener.within(json.loads(line))) + b"\n" if b"/" in line or b"\\" in line else line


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
