"""Sorts a finished report's findings and unchecked calls into those that count and those that are accepted."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TypeAlias

from sharpcheck.model.findings import Finding, Unchecked
from sharpcheck.model.report import Acceptance, Accepted, Notice, NoticeKind, ProgramReport, Verdict
from sharpcheck.report.accepting.baseline import Baseline
from sharpcheck.report.accepting.comments import Comments
from sharpcheck.report.accepting.entries import BaselineEntry, entry_for, pair
from sharpcheck.report.accepting.outline import Outline

Found: TypeAlias = Finding | Unchecked

_MAY_BE_ADDRESSED = re.compile(r"sharpcheck\s*(:|\saccept)", re.IGNORECASE)
_outline = lru_cache(maxsize=64)(Outline)
# In these a statement ends with its line, and not with a semicolon.
_LANGUAGES_OF_LINES = (".fs", ".fsx", ".vb")
_OPEN = re.compile(r"^ *(?:open \w|let \w+ =(?!.*;$))", re.MULTILINE)


def set_aside(report: ProgramReport, entry_ids: Collection[str], baseline: Baseline | None) -> ProgramReport:
    """The verdict is left for the caller to decide again. Notices that tests share come from `of_suite`."""
    found: list[Found] = [*report.findings, *report.unchecked]
    is_complete = _is_complete(report)
    accepted, notices = _by_comments(report, found, entry_ids, is_complete)
    notices = notices if report.test is None else []
    if baseline is not None:
        left = [at for at in range(len(found)) if at not in accepted]
        entries = [_entry(found[at], report, baseline) for at in left]
        by_baseline, more_notices = _consult(baseline, report, entries, is_complete)
        accepted |= {left[index]: acceptance for index, acceptance in by_baseline.items()}
        notices += [*more_notices, *(_missing_programs(baseline) if report.test is None else ())]

    counted = [each for at, each in enumerate(found) if at not in accepted]
    aside = [(found[at], accepted[at]) for at in sorted(accepted)]
    return replace(
        report,
        findings=tuple(each for each in counted if isinstance(each, Finding)),
        unchecked=tuple(each for each in counted if isinstance(each, Unchecked)),
        accepted=tuple(Accepted(each, by) for each, by in aside if isinstance(each, Finding)),
        accepted_unchecked=tuple(Accepted(each, by) for each, by in aside if isinstance(each, Unchecked)),
        notices=(*report.notices, *notices),
    )


def of_suite(
    whole: ProgramReport,
    reports: Sequence[ProgramReport],
    tests: Collection[str],
    entry_ids: Collection[str],
    baseline: Baseline | None,
) -> ProgramReport:
    """Adds the notices that no one test can give. `tests` names all that the suite has, run or not."""
    found: list[Found] = []
    for report in reports:
        found += [*report.findings, *report.unchecked]
        found += [*(each.found for each in report.accepted), *(each.found for each in report.accepted_unchecked)]
    is_complete = len(reports) == len(tests) and all(map(_is_complete, reports))
    _, notices = _by_comments(whole, found, entry_ids, is_complete)
    if baseline is not None:
        for test in baseline.tests_of(whole.program):
            if test not in tests:
                notices += _consult(baseline, replace(whole, test=test), [], is_complete=True)[1]
        notices += _missing_programs(baseline)
    return replace(whole, notices=(*whole.notices, *notices))


def _is_complete(report: ProgramReport) -> bool:
    """A run that stopped early says nothing about the lines that it did not reach."""
    return not report.problems and not report.stopped_after and report.verdict is not Verdict.SKIPPED


def _file_of(found: Found, report: ProgramReport) -> str:
    return found.file or report.program


def _outline_of(file: str, report: ProgramReport) -> Outline:
    source, name = report.sources.get(file, ""), file.lower()
    # Markdown, a notebook or standard input may hold F#.
    is_fsharp = not name.endswith(".cs") and (";" not in source or bool(_OPEN.search(source)))
    return _outline(source, by_line=name.endswith(_LANGUAGES_OF_LINES) or is_fsharp)


def _by_comments(
    report: ProgramReport, found: Sequence[Found], entry_ids: Collection[str], is_complete: bool
) -> tuple[dict[int, Acceptance], list[Notice]]:
    accepted: dict[int, Acceptance] = {}
    notices: list[Notice] = []
    for file, source in report.sources.items():
        here = [at for at, each in enumerate(found) if _file_of(each, report) == file]
        if (here or report.test is None) and _MAY_BE_ADDRESSED.search(source):
            comments = Comments(file, _outline_of(file, report), entry_ids)
            in_file, unused = comments.accept([found[at] for at in here])
            accepted |= {here[index]: acceptance for index, acceptance in in_file.items()}
            notices += sorted([*comments.mistakes, *(unused if is_complete else ())], key=lambda each: each.line or 0)
    return accepted, notices


def _entry(found: Found, report: ProgramReport, baseline: Baseline) -> BaselineEntry:
    file = _file_of(found, report)
    key = baseline.key_of(file) if file != report.program and file in report.sources else None
    return replace(entry_for(found, _outline_of(file, report)), file=key, test=report.test)


def _consult(
    baseline: Baseline, report: ProgramReport, entries: list[BaselineEntry], is_complete: bool
) -> tuple[dict[int, Acceptance], list[Notice]]:
    name = report.test or report.program
    messages = []
    if baseline.updating:
        added, removed = baseline.update(report.program, entries, keep_unmatched=not is_complete, test=report.test)
        if added or removed or report.test is None:
            messages.append((NoticeKind.BASELINE_UPDATED, f"entries for {name}: {added} added, {removed} removed."))
    recorded = baseline.entries_of(report.program, report.test)
    pairs = pair(recorded, entries)
    for index, entry in enumerate(recorded):
        if is_complete and index not in pairs.values():
            stale = f"{entry.code} at `{entry.statement}` in {name} matches nothing. --update-baseline removes it."
            messages.append((NoticeKind.UNUSED_BASELINE_ENTRY, stale))
    accepted = {at: Acceptance("baseline", baseline.name, None, recorded[index].reason) for at, index in pairs.items()}
    return accepted, [Notice(kind, baseline.name, message) for kind, message in messages]


def _missing_programs(baseline: Baseline) -> list[Notice]:
    advice = "and there is no such file. Correct the path there, or delete them."
    return [
        Notice(NoticeKind.UNUSED_BASELINE_ENTRY, baseline.name, f"it has entries for {name}, {advice}")
        for name in baseline.missing_programs()
    ]
