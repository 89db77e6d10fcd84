"""Why a port that has no errors may still not be said to agree with its original."""

from sharpcheck.findings import Code, Severity
from sharpcheck.report.model import ProgramReport


def title_of(original: str) -> str:
    """What is listed as unchecked where the two could not be compared."""
    return f"the step against {original}"


def why_unfinished(report: ProgramReport) -> str | None:
    if report.port is None:
        return None
    # To accept that does not get the rest compared.
    unchecked = (*report.unchecked, *(each.found for each in report.accepted_unchecked))
    if obstacle := next((each for each in unchecked if each.call == title_of(report.port.original)), None):
        return f"{obstacle.reason[0].upper()}{obstacle.reason[1:]}."
    accepted = (each.found for each in report.accepted if each.found.original and each.found.severity is Severity.ERROR)
    # A start that was handed over has no step, and the comparison goes on after it.
    if last := next((each for each in accepted if each.code is not Code.PORT_INITIALISATION or each.step), None):
        return f"The comparison with {report.port.original} ends at the accepted {last.code}, at line {last.line}."
    return None
