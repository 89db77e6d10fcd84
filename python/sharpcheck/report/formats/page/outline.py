"""The head of a report: its verdict, its figures, and a line for each thing that was found."""

import shlex
from collections.abc import Iterator

from sharpcheck.model.findings import Finding, Severity
from sharpcheck.model.report import ProgramReport, Verdict
from sharpcheck.report.formats.page.cards import clipped, problem_card
from sharpcheck.report.formats.page.links import MOST_FINDINGS, Links
from sharpcheck.report.formats.page.markup import Content, Html, count, separated, tag
from sharpcheck.report.formats.text import port_lines

_OPEN_ENTRIES = 8
_LONGEST_ENTRY = 240
_NAMES = {"torchsharp": "TorchSharp", "libtorch": "libtorch", "torch": "PyTorch", "dotnet": ""}
_SIGNS = {Verdict.AGREES: "\N{CHECK MARK}", Verdict.DIFFERS: "\N{MULTIPLICATION X}"}


def verdict_of(report: ProgramReport) -> Html:
    sign = _SIGNS.get(report.verdict, "!" if report.exit_code else "\N{EN DASH}")
    return tag(f"span.verdict.{report.verdict}", f"{sign} {report.verdict}")


def gist_of(report: ProgramReport) -> str:
    """For its line in a list of reports."""
    errors = (f"{each.code}: {each.message}" for each in report.errors)
    reason = next(errors, report.problems[0].message if report.problems else report.message)
    return clipped(reason.partition("\n")[0], _LONGEST_ENTRY) if reason else ", ".join(_figures(report))


def _figures(report: ProgramReport) -> list[str]:
    if not (report.calls.seen or report.findings):
        return []
    figures = [count(len(report.errors), "error"), count(len(report.warnings), "warning")]
    figures += [f"{len(report.accepted):,} accepted"] if report.accepted else []
    return [*figures, f"{report.calls.compared:,} of {report.calls.seen:,} calls compared"]


def render(links: Links) -> Iterator[Content]:
    report = links.report
    yield tag("p.quiet", separated(_facts(report), " \N{MIDDLE DOT} "))
    if report.command:
        yield tag("p.quiet", tag("code.command", shlex.join(("sharpcheck", *report.command))))
    if report.message and not report.problems:
        yield tag("p", report.message)
    if report.port:
        yield [tag("p", line.strip()) for line in port_lines(report.port)]
    yield _listed(list(_entries(links)))
    yield [problem_card(each) for each in links.problems if not links.has_line(each.file or report.program, each.line)]
    yield _fix(links)


def _facts(report: ProgramReport) -> Iterator[str]:
    yield from _figures(report)
    if report.devices and report.verdict is not Verdict.REFUSED:
        yield "on the CPU" if report.devices.kind == "cpu" else count(report.devices.count, report.devices.noun)
    if report.ranks:
        yield count(report.ranks, "rank")
    if report.stopped_after:
        yield f"stopped after {count(report.stopped_after, 'step')}"
    yield from (
        f"{_NAMES.get(name, name)} {version}".strip() for name, version in report.versions.items() if name != "pytorch"
    )
    if report.capture:
        yield f"{report.capture} capture"


def _entries(links: Links) -> Iterator[Html]:
    report = links.report
    # What decides the verdict must not be folded away.
    for finding in (each for each in links.findings if each.severity is Severity.ERROR):
        yield _finding(finding, links)
        if finding is links.first:
            yield from _quoted(finding.file, finding.line, links, None)
            if (there := finding.original) is not None:
                yield from _quoted(there.file, there.line, links, links.to_line(there.file, there.line))
    for problem in links.problems:
        if links.has_line(problem.file or report.program, problem.line):
            label = tag("span.badge.error", problem.code or "ended")
            yield _entry(label, links.to_line(problem.file, problem.line), problem.message.partition("\n")[0])
    for each in (each for each in report.unchecked if each.essential):
        yield _entry(tag("span.badge", "unchecked"), links.to_line(each.file, each.line), f"{each.call}: {each.reason}")
    for finding in (each for each in links.findings if each.severity is Severity.WARNING):
        yield _finding(finding, links)
    if others := [each for each in report.unchecked if not each.essential]:
        text = f"{others[0].call}: {others[0].reason}" + (
            f", and {count(len(others) - 1, 'more place')}" * (len(others) > 1)
        )
        yield _entry(tag("span.badge", "unchecked"), links.to_line(others[0].file, others[0].line), text)
    if len(report.findings) > len(links.findings):
        yield _entry(None, None, f"--format json lists {len(report.findings) - len(links.findings):,} more findings.")


def _finding(finding: Finding, links: Links) -> Html:
    return _entry(links.badge(finding), links.to_line(finding.file, finding.line), finding.message)


def _quoted(file: str, line: int | None, links: Links, place: Content) -> Iterator[Html]:
    if line is not None and links.has_line(file, line):
        text = clipped(links.lines_of(file)[line - 1].strip(), _LONGEST_ENTRY)
        yield tag("tr.quoted", tag("td"), tag("td", place), tag("td", tag("code", text)))


def _entry(label: Content, place: Content, text: str) -> Html:
    return tag("tr", tag("td", label), tag("td", place), tag("td", clipped(text, _LONGEST_ENTRY)))


def _listed(entries: list[Html]) -> Content:
    rest = entries[_OPEN_ENTRIES:]
    more = tag("details", tag("summary", f"{len(rest):,} more"), tag("table.outline", rest)) if rest else None
    return (tag("table.outline", entries[:_OPEN_ENTRIES]), more) if entries else None


def _fix(links: Links) -> Content:
    if (fix := links.report.fix) is None:
        return None
    groups = {"fixed": fix.fixed, "new": fix.new, "remaining": fix.remaining, "unconfirmed": fix.unconfirmed}
    entries = [
        _entry(
            tag(f"span.badge.{name}", name),
            links.to_line(each.file, each.line),
            f"{each.severity} {each.code}: {each.message}"
            + (f". {each.notes[-1]}" if name == "unconfirmed" and each.notes else ""),
        )
        for name, findings in groups.items()
        for each in findings[:MOST_FINDINGS]
    ]
    builds = ("From ", tag("code", fix.builds[0]), " to ", tag("code", fix.builds[1]), ": ")
    counts = ", ".join(f"{len(findings):,} {name}" for name, findings in groups.items())
    return tag("section.fix", tag("h3", "Two builds"), tag("p", builds, counts, "."), _listed(entries))
