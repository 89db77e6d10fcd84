"""Decides a program's verdict from what was found and how it ended."""

from dataclasses import replace

from sharpcheck.ports.ending import why_unfinished
from sharpcheck.report.model import Problem, ProgramReport, Verdict, locate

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
    if reason := why_unfinished(report):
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
