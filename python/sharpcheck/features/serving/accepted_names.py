"""`OracleOptions.Accept`: names that are accepted wherever they are found."""

from collections.abc import Sequence
from dataclasses import replace

from sharpcheck.model import verdict
from sharpcheck.model.errors import UsageError
from sharpcheck.model.findings import Code, Finding
from sharpcheck.model.report import Acceptance, Accepted, ProgramReport, Verdict
from sharpcheck.report import catalogue
from sharpcheck.report.accepting.comments import UNCHECKED
from sharpcheck.report.catalogue.names import suggestion


class AcceptedNames:
    def __init__(self, names: Sequence[str | None]) -> None:
        self._names = {(name or "").strip().lower() for name in names}
        if not names:
            return
        known = [*(code.value for code in Code), UNCHECKED, *(entry.id for entry in catalogue.load())]
        if unknown := self._names - {each.lower() for each in known}:
            name = min(unknown)
            raise UsageError(f"Accept: {name!r} is neither a code nor a known difference. {suggestion(name, known)}")

    def applied(self, report: ProgramReport, *, strict: bool) -> ProgramReport:
        if not self._names or report.verdict in (Verdict.REFUSED, Verdict.BROKEN):
            return report
        by = Acceptance("option", report.program, None, None)
        unchecked = report.unchecked if UNCHECKED in self._names else ()
        report = replace(
            report,
            findings=tuple(each for each in report.findings if not self._accepts(each)),
            accepted=(*report.accepted, *(Accepted(each, by) for each in report.findings if self._accepts(each))),
            unchecked=() if unchecked else report.unchecked,
            accepted_unchecked=(*report.accepted_unchecked, *(Accepted(each, by) for each in unchecked)),
        )
        return verdict.reconsidered(report, strict=strict)

    def _accepts(self, finding: Finding) -> bool:
        return not self._names.isdisjoint({finding.code.value.lower(), *(known.id for known in finding.known)})
