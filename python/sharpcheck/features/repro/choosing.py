"""Which finding is to be reproduced."""

from sharpcheck.model.errors import UsageError
from sharpcheck.model.findings import Code, Finding
from sharpcheck.model.report import ProgramReport, Verdict

_MOST_LISTED = 8


class Choice:
    def __init__(self, code: str | None, line: int | None) -> None:
        if code is not None and str(code).upper() not in Code:
            raise UsageError(f"{code!r} is not the code of a finding. `sharpcheck explain` lists them.")
        if line is not None and (type(line) is not int or line < 1):
            raise UsageError(f"line must be a whole number, 1 or more, not {line!r}")
        self._code, self._line = code and Code(code.upper()), line

    def among(self, report: ProgramReport) -> Finding:
        """Raises UsageError if there is none to take."""
        if not report.findings:
            ending = (
                f" It did not end well: {report.message}"
                if report.verdict is not Verdict.AGREES and report.message
                else ""
            )
            accepted = " All that it has are accepted by its comments." if report.accepted else ""
            raise UsageError(f"{report.program} has no finding, so there is nothing to reproduce.{accepted}{ending}")
        ordered = sorted((*report.errors, *report.warnings), key=lambda each: each.code.is_about_lifetimes)
        found = next(
            (each for each in ordered if self._code in (None, each.code) and self._line in (None, each.line)), None
        )
        if found is None:
            raise UsageError(f"{report.program} has no such finding. It has {_listed(report.findings)}.")
        if found.code is Code.OTHER_PARTY:
            raise UsageError(
                f"{found.code} at {found.file}({found.line},{found.column}) is not TorchSharp's doing, so there is "
                f"nothing to file upstream.{others(report, found)}"
            )
        if found.code.is_about_lifetimes:
            raise UsageError(
                f"{found.code} at {found.file}({found.line},{found.column}) is about when a tensor is freed, which a "
                f"pair of programs would not print. The report of `compare` has the fix.{others(report, found)}"
            )
        if not _has_twin(found):
            raise UsageError(
                f"{found.code} at {found.file}({found.line},{found.column}) is a mistake in how the program uses its "
                "devices, and no difference from PyTorch, so it has no PyTorch twin and nothing to file upstream. "
                f"`sharpcheck explain {found.code}` says how to fix it.{others(report, found)}"
            )
        return found


def others(report: ProgramReport, taken: Finding) -> str:
    rest = tuple(each for each in report.findings if each is not taken and _has_twin(each))
    return f" To take another finding, give --code or --line. There is also {_listed(rest)}." if rest else ""


def _has_twin(finding: Finding) -> bool:
    """The rules for replicas, shards and ranks have the codes from 20 up."""
    return int(finding.code[-3:]) < 20 and finding.code is not Code.OTHER_PARTY


def _listed(findings: tuple[Finding, ...]) -> str:
    listed = ", ".join(f"{each.code} on line {each.line}" for each in findings[:_MOST_LISTED])
    return listed + (f" and {len(findings) - _MOST_LISTED} more" if len(findings) > _MOST_LISTED else "")
