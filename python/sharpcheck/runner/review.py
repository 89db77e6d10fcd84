"""What is done with a worker's report: its findings are explained, some are accepted, and the verdict follows."""

import os
from collections.abc import Sequence
from dataclasses import replace

from sharpcheck.model import verdict
from sharpcheck.model.options import Options
from sharpcheck.model.report import ProgramReport, Verdict
from sharpcheck.report import accepting, catalogue


class Review:
    """Make it before the run, so that a catalogue or a baseline that cannot be used is refused at once."""

    def __init__(self, options: Options, command: Sequence[str] = ()) -> None:
        """`command` is what comes before the options on the command line."""
        self._options, self._command = options, (*command, *options.flags()) if command else ()
        self._entries = catalogue.load() if options.oracle else ()
        path = options.baseline
        self._baseline = None if path is None else accepting.Baseline(os.fspath(path), updating=options.update_baseline)

    def __call__(self, report: ProgramReport) -> ProgramReport:
        if not self._options.oracle:
            return report
        report = replace(report, command=self._command)
        return review(report, self._entries, self._baseline, strict=self._options.strict)

    def of_suite(self, whole: ProgramReport, reports: Sequence[ProgramReport], tests: Sequence[str]) -> ProgramReport:
        if not self._options.oracle:
            return whole
        return accepting.of_suite(whole, reports, tests, [entry.id for entry in self._entries], self._baseline)


def review(
    report: ProgramReport, entries: Sequence[catalogue.Entry], baseline: accepting.Baseline | None, *, strict: bool
) -> ProgramReport:
    if report.findings:
        code = "\n".join(map(accepting.without_comments, report.sources.values()))
        explained = catalogue.explain(report.findings, entries, code, report.versions.get("torchsharp"))
        report = replace(report, findings=explained)
    if report.verdict in (Verdict.REFUSED, Verdict.BROKEN):
        return report
    report = accepting.set_aside(report, [entry.id for entry in entries], baseline)
    return verdict.reconsidered(report, strict=strict)
