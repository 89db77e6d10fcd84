"""Leaves out of reports what a page must not give away: unrelated sources, and this machine's folders."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sharpcheck.model.report import ProgramReport
from sharpcheck.system.paths import Shortener


def fit_to_share(reports: Sequence[ProgramReport]) -> list[ProgramReport]:
    names = (name for each in reports for name in (*_files_named(each), *each.sources, *each.original_sources))
    shortener = Shortener(filter(None, names))
    return [_shared(report, shortener) for report in reports]


def _shared(report: ProgramReport, shortener: Shortener) -> ProgramReport:
    needed = set(_files_named(report))
    bare = replace(report, sources={}, original_sources={}, output=None, passes=None, ledger=None, fix=None)
    if (fix := report.fix) is not None:
        fix = replace(shortener.within(replace(fix, before=bare)), before=_shared(fix.before, shortener))
    short: ProgramReport = shortener.within(bare)
    return replace(
        short,
        sources={shortener.within(name): text for name, text in report.sources.items() if name in needed},
        original_sources={shortener.within(name): text for name, text in report.original_sources.items()},
        fix=fix,
    )


def _files_named(report: ProgramReport) -> Iterator[str | None]:
    yield report.program
    earlier = (*report.fix.fixed, *report.fix.unconfirmed) if report.fix else ()
    for finding in (*report.findings, *(each.found for each in report.accepted), *earlier):
        yield from (finding.file, finding.cause_file, *(frame.file for frame in finding.stack))
    yield from (each.file for each in report.unchecked)
    yield from (each.found.file for each in report.accepted_unchecked)
    yield from (each.file for each in report.problems)
    yield from (each.file for each in report.notices)
    yield from (line.file for each in report.memory for line in each.lines)
