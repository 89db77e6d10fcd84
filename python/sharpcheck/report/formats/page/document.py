"""The whole page, for any number of reports."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import resources

from sharpcheck.model.history import History
from sharpcheck.model.report import ProgramReport, Verdict
from sharpcheck.model.version import VERSION
from sharpcheck.report import escaping
from sharpcheck.report.formats.page import devices, layers, listing, memory, outline, plots, tree
from sharpcheck.report.formats.page.links import Links
from sharpcheck.report.formats.page.markup import Content, Html, count, joined, tag
from sharpcheck.report.formats.page.models import Models
from sharpcheck.report.formats.page.sharing import fit_to_share

_MOST_HISTORIES = 8
_MOST_OPEN = 3
_ROOM_FOR_PASSING, _ROOM_FOR_ALL = 1_000_000, 5_000_000
"""In characters. Once the page is this long, further reports get their first lines alone."""


def render(reports: Sequence[ProgramReport]) -> str:
    """It is all ASCII, so that no encoding on its way can spoil it."""
    reports = fit_to_share(reports)
    style = resources.files(__package__).joinpath("style.css").read_text(encoding="ascii")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    title = f"{_name(reports[0])}: {reports[0].verdict}" if len(reports) == 1 else _tally(reports)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title} - sharpcheck"),
        tag("style", Html(style)),
    )
    body = _single(reports[0]) if len(reports) == 1 else _several(reports)
    page = tag("html", head, tag("body", tag("main", tag("p.brand", f"sharpcheck {VERSION}"), body)), lang="en")
    text = f"<!DOCTYPE html>\n{page}".encode("ascii", "xmlcharrefreplace").decode()
    return escaping.without_commands(text, escaping.IN_MARKUP)


def _single(report: ProgramReport) -> Content:
    return tag("h1", _name(report), " ", outline.verdict_of(report)), _report(report, "r")


def _several(reports: Sequence[ProgramReport]) -> Content:
    """Those that fail come first, and so have the first claim to the room."""
    entries, used = [], 0
    # Open reports would push the list of the others out of sight.
    opens = len(reports) <= _MOST_OPEN or sum(bool(each.exit_code) for each in reports) == 1
    for at, report in enumerate(sorted(reports, key=lambda each: (not each.exit_code, not each.findings))):
        if used < (_ROOM_FOR_ALL if report.exit_code else _ROOM_FOR_PASSING):
            body = joined(_report(report, f"r{at}"))
            used += len(body)
        else:
            body = tag("p.quiet", "To keep the page small, this is left out. Compare it alone to see it.")
        gist = tag("span.quiet", outline.gist_of(report))
        summary = tag("summary", outline.verdict_of(report), tag("h2", _name(report)), gist)
        entries.append(tag("details.report", summary, body, open=opens and bool(report.exit_code)))
    suites = dict.fromkeys(each.program for each in reports if each.test is not None)
    return tag("h1", _tally(reports)), tag("p.quiet", ", ".join(suites)) if suites else None, entries


def _report(report: ProgramReport, prefix: str) -> Iterator[Content]:
    links = Links(report, prefix)
    yield list(outline.render(links))
    yield layers.render(links)
    yield list(_histories(links))
    yield memory.render(links)
    yield listing.render(links)
    if report.fix is not None:
        before = report.fix.before
        summary = tag("summary", outline.verdict_of(before), tag("h2", f"On the first build, {report.fix.builds[0]}"))
        yield tag("details.report", summary, _report(before, f"{prefix}b"))


def _histories(links: Links) -> Iterator[Content]:
    histories = [each for each in links.report.histories if each.modules or each.rows or each.losses]
    if len(histories) == 1 and histories[0].rank is None:
        yield _history(histories[0], links, with_port=True)
        return
    yield plots.render(links.report, None, with_port=True)
    at_fault = links.first.ranks[:1] if links.first else ()
    numbered = sorted(enumerate(histories, 1), key=lambda each: (each[1].rank not in at_fault, not each[1].marks))
    for at, (number, history) in enumerate(numbered[:_MOST_HISTORIES]):
        name = f"Run {number}" if history.rank is None else f"Rank {history.rank}"
        yield tag(
            "details.report", tag("summary", tag("h2", name)), _history(history, links, with_port=False), open=not at
        )
    if len(histories) > _MOST_HISTORIES:
        yield tag("p.quiet", f"Not shown: the histories of {len(histories) - _MOST_HISTORIES} more processes.")


def _history(history: History, links: Links, *, with_port: bool) -> Iterator[Content]:
    models = Models(history, links.report.program)
    yield devices.render(history, models, links)
    panels = tree.render(models, links), plots.render(links.report, history, with_port=with_port)
    yield tag("div.panels", panels) if any(panels) else None
    yield [tag("p.quiet", remark) for remark in history.remarks]


def _name(report: ProgramReport) -> str:
    return report.test or report.program


def _tally(reports: Sequence[ProgramReport]) -> str:
    tests = [each for each in reports if each.test is not None]
    is_suite = bool(tests) and {each.program for each in reports} == {each.program for each in tests}
    counted = tests if is_suite else reports
    counts = Counter(each.verdict for each in counted)
    words = (f"{counts[it]:,} {it if counts[it] == 1 else it.removesuffix('s')}" for it in Verdict if counts[it])
    noun = "test" if is_suite else "result" if tests else "program"
    return f"{count(len(counted), noun)}: {', '.join(words)}" if reports else "No program was run"
