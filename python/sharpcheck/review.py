"""What is done with a worker's report: its findings are explained, some are accepted, and the verdict follows."""

from collections.abc import Sequence
from dataclasses import replace

from sharpcheck import accepting, catalogue
from sharpcheck.report.model import ProgramReport, Verdict
from sharpcheck.worker import verdict


def review(
    report: ProgramReport, entries: Sequence[catalogue.Entry], baseline: accepting.Baseline | None, *, strict: bool
) -> ProgramReport:
    code = accepting.without_comments(report.source)
    report = replace(report, findings=catalogue.explain(report.findings, entries, code))
    if report.verdict in (Verdict.REFUSED, Verdict.BROKEN):
        return report
    report = accepting.set_aside(report, [entry.id for entry in entries], baseline)
    return verdict.reconsidered(report, strict=strict)
