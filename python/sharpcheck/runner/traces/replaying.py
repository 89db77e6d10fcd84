"""Takes a trace to its report: verify, replay in a worker, review."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from sharpcheck.capture.trace.format import Malformed, TraceError, damaged
from sharpcheck.model import verdict
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import TARGETS, Options, StrPath, Target
from sharpcheck.model.report import Notice, NoticeKind, Problem, ProgramReport, Verdict
from sharpcheck.runner.feature import RunTask
from sharpcheck.runner.review import Review
from sharpcheck.runner.worker.exchange import Exchange
from sharpcheck.runner.worker.task import Server, Task
from sharpcheck.system.devices import are_available

if TYPE_CHECKING:
    from sharpcheck.capture.trace import manifest


@dataclass(frozen=True)
class Replay(Task):
    path: str
    heading: ProgramReport
    on: Target

    @property
    def program(self) -> str:
        return self.heading.program

    def execute(self, exchange: Exchange) -> NoReturn:
        from sharpcheck.runner.traces.playing import play

        play(self, self.path, self.heading, self.on, exchange)


def report_of(run: RunTask, path: StrPath, options: Options, on: Target | None, devices: str | None) -> ProgramReport:
    from sharpcheck.capture.trace import manifest

    if on not in (None, *TARGETS):
        raise UsageError(f"on must be 'cpu', 'cuda', 'labels' or 'xla', not {on!r}")
    if devices not in (None, "real"):
        raise UsageError(f"a trace says how many virtual GPUs it needs, so devices can only be 'real', not {devices!r}")
    if devices and on not in (None, "cuda"):
        raise UsageError(f"--devices real chooses GPUs, so it cannot be used with --on {on}.")
    review, name = Review(options, ("replay", os.fspath(path))), os.fspath(path)
    try:
        described = _verified_manifest(Path(name))
    except TraceError as error:
        return verdict.with_problems(ProgramReport(name, Verdict.REFUSED), Verdict.REFUSED, [Problem(str(error))])
    heading = manifest.heading(described)
    assert heading.devices is not None
    on = on or ("cuda" if devices or are_available() else "labels")
    # "real" leaves torch as it is, which is also what the CPU and XLA need.
    is_virtual = on in ("cuda", "labels") and not devices
    options = replace(options, devices=heading.devices.count if is_virtual else "real", output="stderr")
    report = run(Replay(name, heading, on, options=options, server=Server(labels=on == "labels")))
    if report.devices is None:
        # The trace or the installation is at fault, and not the program.
        return verdict.with_problems(replace(report, program=name), report.verdict, list(report.problems))
    report = replace(report, sources=heading.sources)
    return review(_with_original(report, described.against) if described.against else report)


def _with_original(report: ProgramReport, against: manifest.Against) -> ProgramReport:
    """The original is never run, so the report has what the live run found against it."""
    if report.verdict in (Verdict.REFUSED, Verdict.BROKEN):
        return report
    findings = list(report.findings)
    for at, finding in against.findings:
        findings.insert(at, finding)
    message = "a replay does not run the original, so all that is said of it here is as the live run found it."
    report = replace(
        report,
        findings=tuple(findings),
        unchecked=(*against.unchecked, *report.unchecked),
        port=against.port,
        original_sources=against.sources,
        notices=(*report.notices, Notice(NoticeKind.NOT_REPLAYED, against.port.original, message)),
    )
    problems = against.problems or list(report.problems)
    if against.is_refused:
        return verdict.with_problems(report, Verdict.REFUSED, problems)
    return verdict.cut_short(report, problems) if problems else report


def _verified_manifest(path: Path) -> manifest.Manifest:
    from sharpcheck.capture.trace.archive import Archive

    try:
        with Archive(path) as archive:
            archive.verify()
    except Malformed as error:
        raise damaged(path, error) from None
    return archive.manifest
