"""Sorts the findings of two runs into fixed, new, remaining and unconfirmed."""

from collections.abc import Callable, Hashable
from dataclasses import replace

from sharpcheck.model.findings import Code, Finding, Severity
from sharpcheck.model.report import Fix, Passes, ProgramReport, Verdict

# From the closest likeness down. A call that has gone from one error to another has not been fixed.
_LIKENESSES: tuple[Callable[[Finding], Hashable], ...] = (
    lambda each: (each.code, each.file, each.line, each.call, each.cause_line),
    lambda each: (each.code, each.file, each.line, each.call),
    lambda each: (each.file, each.line, each.call) if each.severity is Severity.ERROR else None,
    # It is reported once a run, wherever it shows first.
    lambda each: each.code if each.code is Code.RANDOM_STREAM else None,
)


def with_fix(before: ProgramReport, after: ProgramReport, builds: tuple[str, str], *, strict: bool) -> ProgramReport:
    """The second run's report, with what has changed since the first."""
    gone, come = list(before.findings), [*after.findings, *(each.found for each in after.accepted)]
    earlier, later = [*gone, *(each.found for each in before.accepted)], list(come)
    for likeness in _LIKENESSES:
        old_keys, new_keys = {likeness(each) for each in earlier} - {None}, {likeness(each) for each in later} - {None}
        gone = [each for each in gone if likeness(each) not in new_keys]
        come = [each for each in come if likeness(each) not in old_keys]
    doubts = [(each, _doubt(each, before, after)) for each in gone]
    fix = Fix(
        before,
        builds,
        fixed=tuple(each for each, doubt in doubts if doubt is None),
        new=tuple(_new(each, before) for each in after.findings if each in come),
        remaining=tuple(each for each in after.findings if each not in come),
        unconfirmed=tuple(_noted(each, doubt) for each, doubt in doubts if doubt is not None),
    )
    open_question = next((each for each in fix.unconfirmed if strict or each.severity is Severity.ERROR), None)
    if open_question and after.exit_code == 0:
        message = f"{open_question.code} at line {open_question.line} could not be confirmed as fixed."
        after = replace(after, verdict=Verdict.UNCHECKED, message=message)
    return replace(after, fix=fix)


def _doubt(finding: Finding, before: ProgramReport, after: ProgramReport) -> str | None:
    """Why the second run's silence about a finding proves nothing."""
    if after.verdict in (Verdict.REFUSED, Verdict.BROKEN, Verdict.SKIPPED):
        return f"The second run was {after.verdict}."
    if after.passes is None:
        return "The second run was cut short, and how far it got is not known."
    known = {(each.file, each.line, each.reason) for each in before.unchecked}
    for each in (*after.unchecked, *(accepted.found for accepted in after.accepted_unchecked)):
        is_here = (each.file, each.line) == (finding.file, finding.line)
        is_new = (each.file, each.line, each.reason) not in known
        if (is_here and (is_new or each.column == finding.column)) or (is_new and each.essential):
            return f"The second run could not compare {each.call} at line {each.line}."
    earlier, made = _passes(finding, before), _passes(finding, after).made
    # A run that ends well may need fewer turns of a loop. One that does not may have missed the turn that matters.
    needed = max(earlier.made if after.problems else earlier.first_found, 1)
    if not made:
        return "The second run never reached this line."
    return None if made >= needed else f"The second run got there {made} of the {needed} times needed to show it."


def _new(finding: Finding, before: ProgramReport) -> Finding:
    if before.passes is not None and not _passes(finding, before).made:
        return _noted(finding, "The first run never reached this line.")
    return finding


def _passes(finding: Finding, report: ProgramReport) -> Passes:
    return (report.passes or {}).get((finding.file, finding.line, finding.column), Passes(0, 1))


def _noted(finding: Finding, note: str) -> Finding:
    return replace(finding, notes=(*finding.notes, note))
