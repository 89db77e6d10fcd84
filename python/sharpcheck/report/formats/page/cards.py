"""What stands under a line of source: a finding, a problem, or a short remark."""

from collections.abc import Iterator
from typing import NamedTuple

from sharpcheck.model.findings import Finding, Item, Severity
from sharpcheck.model.report import Acceptance, Problem, name_ranks
from sharpcheck.report.formats.page.links import Links
from sharpcheck.report.formats.page.markup import Content, Html, count, separated, tag

_OPEN_ROWS, _MOST_ROWS = 6, 50
_MOST_FRAMES = 8
_MOST_REMARKS = 200
_LONGEST_MESSAGE = 5000
_KINDS = {"bug": "Known TorchSharp bug", "default": "Known different default", "trap": "Known usage trap"}
_FAULTS = {"port": "the port", "torchsharp": "TorchSharp", "data": "the input data"}


class Card(NamedTuple):
    file: str
    line: int | None
    kind: str
    """`error`, `warning` or `remark`."""
    markup: Html


def cards_of(links: Links) -> Iterator[Card]:
    report, explained = links.report, set[str]()
    for finding in links.findings:
        yield Card(finding.file, finding.line, finding.severity, _finding(finding, links, explained))
        if (there := finding.original) and there.line:
            text = (
                "This is the original's side",
                f", in {there.module}" if there.module else "",
                ". The port's is at ",
            )
            place = links.to_line(finding.file, finding.line)
            markup = tag(f"div.card.{finding.severity}", links.badge(finding), " ", text, place, ".")
            yield Card(there.file, there.line, finding.severity, markup)
        if finding.cause_line:
            text_of_cause = ("This leads to ", links.badge(finding), " at ", links.to_line(finding.file, finding.line))
            yield _remark(finding.cause_file or finding.file, finding.cause_line, "cause", text_of_cause)
    for problem in links.problems:
        if links.has_line(problem.file or report.program, problem.line):
            yield Card(problem.file or report.program, problem.line, "error", problem_card(problem))
    yield from _remarks(links)


def problem_card(problem: Problem) -> Html:
    where = f"on {name_ranks(problem.ranks)}, " if problem.ranks else ""
    heading = tag(
        "p", tag("b", f"error {problem.code}: " if problem.code else "error: "), where, clipped(problem.message)
    )
    return tag("div.card.error", heading, tag("pre", clipped("\n".join(problem.notes))) if problem.notes else None)


def clipped(text: str, most: int = _LONGEST_MESSAGE) -> str:
    return text if len(text) <= most else f"{text[:most]}\N{HORIZONTAL ELLIPSIS}"


def _remarks(links: Links) -> Iterator[Card]:
    report = links.report
    for each in sorted(report.unchecked, key=lambda each: not each.essential)[:_MOST_REMARKS]:
        times = f" ({count(each.count, 'time')})" if each.count > 1 else ""
        yield _remark(each.file or report.program, each.line, "unchecked", f"{each.call}: {each.reason}{times}")
    for accepted in report.accepted[:_MOST_REMARKS]:
        found = accepted.found
        yield _remark(found.file, found.line, "accepted", f"{found.code}: {found.message}. {_by(accepted.by)}")
    for passed in report.accepted_unchecked[:_MOST_REMARKS]:
        text = f"unchecked {passed.found.call}: {passed.found.reason}. {_by(passed.by)}"
        yield _remark(passed.found.file or report.program, passed.found.line, "accepted", text)
    for repair in report.repairs[:_MOST_REMARKS]:
        yield _remark(report.program, repair.line, "repaired", repair.message)
    for notice in report.notices[:_MOST_REMARKS]:
        yield _remark(notice.file, notice.line, "notice", notice.message)
    for fixed in report.fix.fixed[:_MOST_REMARKS] if report.fix else ():
        yield _remark(fixed.file, fixed.line, "fixed", f"{fixed.code}: {fixed.message}")


def _by(acceptance: Acceptance) -> str:
    who = {"comment": "a comment", "baseline": acceptance.file, "option": "an option"}[acceptance.kind]
    return f"By {who}: {acceptance.reason}" if acceptance.reason else f"By {who}."


def _remark(file: str, line: int | None, label: str, text: Content) -> Card:
    return Card(file, line, "remark", tag("div.card.remark", tag("b", f"{label}: "), text))


def _finding(finding: Finding, links: Links, explained: set[str]) -> Html:
    return tag(
        f"div.card.{finding.severity}",
        tag("p", tag("b", f"{finding.severity} {finding.code}: "), clipped(finding.message)),
        _items(finding),
        [tag("p", clipped(note)) for note in finding.notes],
        tag("p.quiet", separated(_circumstances(finding, links), " \N{MIDDLE DOT} ")),
        _stack(finding, links),
        _known(finding, explained),
        id=links.finding_id(finding),
    )


def _circumstances(finding: Finding, links: Links) -> Iterator[Content]:
    yield f"seen {count(finding.occurrences, 'time')}" if finding.occurrences > 1 else "seen once"
    if finding.step:
        yield f"{'first ' if finding.occurrences > 1 else ''}in step {finding.step:,}"
    if finding.module:
        yield "in ", tag("code", finding.module)
    if finding.ranks:
        yield f"on {name_ranks(finding.ranks)}"
    if finding.cause_line:
        yield "cause at ", links.to_line(finding.cause_file or finding.file, finding.cause_line)
    if finding.original and finding.original.line:
        yield "original at ", links.to_line(finding.original.file, finding.original.line)
    if finding.fault and finding.severity is Severity.ERROR:
        yield f"the fault lies with {_FAULTS[finding.fault]}"


def _items(finding: Finding) -> Content:
    def table(items: tuple[Item, ...]) -> Html:
        sides = ("Port", "Original") if finding.original else ("TorchSharp", "PyTorch")
        rows = (
            tag(
                "tr",
                [tag("td", clipped(text, 500)) for text in (item.subject, item.torchsharp, item.pytorch)],
                tag("td.rule", "" if item.rule == "must be equal" else item.rule),
            )
            for item in items
        )
        return tag("div.scroll", tag("table.items", tag("tr", [tag("th", text) for text in ("", *sides, "")]), rows))

    if finding.count <= _OPEN_ROWS:
        return table(finding.items) if finding.items else None
    beyond = tag("p.quiet", f"--format json lists all {finding.count:,}.") if finding.count > _MOST_ROWS else None
    more = tag("summary", f"{finding.count - _OPEN_ROWS:,} more")
    return table(finding.items[:_OPEN_ROWS]), tag("details", more, table(finding.items[_OPEN_ROWS:_MOST_ROWS]), beyond)


def _stack(finding: Finding, links: Links) -> Content:
    if len(finding.stack) < 2:
        return None
    frames = (
        tag("li", tag("code", each.method), (", ", links.to_line(each.file, each.line)) if each.line else None)
        for each in finding.stack[:_MOST_FRAMES]
    )
    return tag("details", tag("summary", "Call stack"), tag("ol", frames))


def _known(finding: Finding, explained: set[str]) -> Iterator[Html]:
    """The explanation and the fix are given once in a report."""
    for known in finding.known:
        yield tag("p", tag("b", f"{_KINDS[known.kind]}: "), _with_code(f"{known.title.rstrip('.')}."))
        if known.id not in explained:
            yield tag("p", tag("b", "Fix: "), _with_code(known.advice))
            more = tag("p.quiet", "More: ", tag("code", f"sharpcheck explain {known.id}"))
            yield tag("details", tag("summary", "Why"), tag("p", _with_code(known.explanation)), more)
        explained.add(known.id)


def _with_code(text: str) -> Content:
    """The catalogue puts code between backticks."""
    return [tag("code", part) if at % 2 else part for at, part in enumerate(text.split("`"))]
