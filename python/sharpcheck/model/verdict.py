"""Decides a program's verdict from what was found and how it ended."""

from dataclasses import replace

from sharpcheck.model.findings import Code, Severity
from sharpcheck.model.port import title_of
from sharpcheck.model.report import Problem, ProgramReport, Verdict, locate

LAST_CALL = "This is the last call into TorchSharp that it reached."


def concluded(report: ProgramReport, *, oracle: bool, problem: Problem | None = None) -> ProgramReport:
    """`problem` is what ended the program, if it did not end well."""
    if problem is not None:
        return cut_short(report, [problem])
    if not oracle:
        return replace(report, verdict=Verdict.RAN)
    if report.errors:
        return replace(report, verdict=Verdict.DIFFERS)
    if not report.calls.compared:
        return replace(report, verdict=Verdict.UNCHECKED, message="No call into TorchSharp was compared.")
    if reason := _why_port_is_unfinished(report):
        return replace(report, verdict=Verdict.UNCHECKED, message=reason)
    if essential := next((each for each in report.unchecked if each.essential), None):
        message = f"{essential.call} at line {essential.line} could not be compared."
        return replace(report, verdict=Verdict.UNCHECKED, message=message)
    return replace(report, verdict=Verdict.AGREES)


def reconsidered(report: ProgramReport, *, strict: bool) -> ProgramReport:
    """The verdict of a compared program, once what the user accepts has been set aside."""
    if report.problems:
        # Accepting the difference that made it throw does not make the rest of the program run.
        differs = report.errors or (strict and report.warnings)
        return replace(report, verdict=Verdict.DIFFERS if differs else Verdict.FAILED)
    report = concluded(replace(report, message=None), oracle=True)
    if report.verdict is Verdict.DIFFERS:
        return report
    if report.fails_on_leaks and any(each.code.is_about_memory for each in report.warnings):
        return replace(report, verdict=Verdict.DIFFERS, message="Leaks fail this run.")
    if strict and report.warnings:
        return replace(report, verdict=Verdict.DIFFERS, message="Warnings fail a strict run.")
    if strict and report.unchecked and report.verdict is Verdict.AGREES:
        return replace(report, verdict=Verdict.UNCHECKED, message="Unchecked calls fail a strict run.")
    if report.verdict is Verdict.UNCHECKED and report.calls.compared and report.accepted and not report.port:
        return replace(report, message=f"{report.message} `// sharpcheck: accept unchecked` there accepts that too.")
    return report


def cut_short(report: ProgramReport, problems: list[Problem]) -> ProgramReport:
    return with_problems(report, Verdict.DIFFERS if report.errors else Verdict.FAILED, problems)


def with_problems(report: ProgramReport, verdict: Verdict, problems: list[Problem]) -> ProgramReport:
    message = "\n".join(line for each in problems for line in (locate(report.program, each), *each.notes))
    return replace(report, verdict=verdict, message=message, problems=tuple(problems))


def _why_port_is_unfinished(report: ProgramReport) -> str | None:
    """A port that has no errors may still not have been compared with its original to the end."""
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
