"""Sorts a finished report's findings and unchecked calls into those that count and those that are accepted."""

from collections.abc import Collection
from dataclasses import replace

from sharpcheck.accepting.baseline import Baseline
from sharpcheck.accepting.comments import Comments
from sharpcheck.accepting.marks import Mark, mark_of, pair
from sharpcheck.accepting.outline import Outline
from sharpcheck.findings import Finding, Unchecked
from sharpcheck.report.model import Acceptance, Accepted, Notice, NoticeKind, ProgramReport


def set_aside(report: ProgramReport, entry_ids: Collection[str], baseline: Baseline | None) -> ProgramReport:
    """The verdict is left for the caller to decide again."""
    outline = Outline(report.source)
    found: list[Finding | Unchecked] = [*report.findings, *report.unchecked]
    # A run that stopped early says nothing about the lines that it did not reach.
    is_complete = not report.problems

    comments = Comments(report.program, outline, entry_ids)
    accepted, unused = comments.accept(found)
    notices = sorted([*comments.mistakes, *(unused if is_complete else ())], key=lambda notice: notice.line or 0)
    if baseline is not None:
        left = [at for at in range(len(found)) if at not in accepted]
        marks = [mark_of(found[at], outline) for at in left]
        by_baseline, more_notices = _consult(baseline, report.program, marks, is_complete)
        accepted |= {left[index]: acceptance for index, acceptance in by_baseline.items()}
        notices += more_notices

    counted = [each for at, each in enumerate(found) if at not in accepted]
    aside = [(found[at], accepted[at]) for at in sorted(accepted)]
    return replace(
        report,
        findings=tuple(each for each in counted if isinstance(each, Finding)),
        unchecked=tuple(each for each in counted if isinstance(each, Unchecked)),
        accepted=tuple(Accepted(each, by) for each, by in aside if isinstance(each, Finding)),
        accepted_unchecked=tuple(Accepted(each, by) for each, by in aside if isinstance(each, Unchecked)),
        notices=tuple(notices),
    )


def _consult(
    baseline: Baseline, program: str, marks: list[Mark], is_complete: bool
) -> tuple[dict[int, Acceptance], list[Notice]]:
    messages = []
    if baseline.updating:
        added, removed = baseline.update(program, marks, keep_unmatched=not is_complete)
        messages.append((NoticeKind.BASELINE_UPDATED, f"entries for {program}: {added} added, {removed} removed."))
    recorded = baseline.marks_of(program)
    pairs = pair(recorded, marks)
    for index, mark in enumerate(recorded):
        if is_complete and index not in pairs.values():
            stale = f"{mark.code} at `{mark.statement}` in {program} matches nothing. --update-baseline removes it."
            messages.append((NoticeKind.UNUSED_BASELINE_ENTRY, stale))
    for name in baseline.missing_programs():
        gone = f"it has entries for {name}, and there is no such file. Correct the path there, or delete them."
        messages.append((NoticeKind.UNUSED_BASELINE_ENTRY, gone))
    accepted = {at: Acceptance("baseline", baseline.name, None, recorded[index].reason) for at, index in pairs.items()}
    return accepted, [Notice(kind, baseline.name, message) for kind, message in messages]
