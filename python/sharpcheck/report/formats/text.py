"""The report as text. Each entry begins as MSBuild's do, so that editors link it."""

from collections.abc import Iterator
from functools import lru_cache

from sharpcheck.capture.program.tokens import LINE_BREAK
from sharpcheck.model.findings import Code, Finding, most_serious_first
from sharpcheck.model.port import Port
from sharpcheck.model.report import FIX_GROUPS, Fix, ProgramReport, Verdict, locate, name_ranks
from sharpcheck.report.escaping import printable
from sharpcheck.report.formats import memory
from sharpcheck.system.libraries import RUNTIME_IDENTIFIER

_MOST_ROWS = 8
_MOST_FRAMES = 8
_MOST_UNCHECKED = 20
_MOST_NAMES = 12
_WIDEST_SOURCE = 160


_KINDS = {"bug": "Known TorchSharp bug", "default": "Known different default", "trap": "Known usage trap"}

# Their first line already says all that the table would.
_WITHOUT_TABLE = (
    *(code for code in Code if code.is_about_a_throw),
    Code.ONLY_PYTORCH_THROWS,
    Code.CALLBACKS,
    Code.RANDOM_STREAM,
    Code.STATE_DICT_GRAD,
    Code.PORT_DRAWS,
)


def render(report: ProgramReport) -> str:
    return "\n".join(printable(line) for line in _lines(report))


def headline(finding: Finding) -> str:
    return printable(
        f"{finding.file}({finding.line},{finding.column}): {finding.severity} {finding.code}: {finding.message}"
    )


def _lines(report: ProgramReport) -> Iterator[str]:
    for repair in report.repairs:
        place = "" if repair.line is None else f"({repair.line},{repair.column or 1})"
        yield f"{report.program}{place}: repaired: {repair.message}"
    explained: set[str] = set()
    for finding in most_serious_first(report.findings):
        yield from _finding(finding, report.sources.get(finding.file, ""), report.original_sources)
        yield from _known(finding, explained)
        yield ""
    # Where a finding is about the exception that ended the program, it has said all this.
    thrown = {(each.file, each.line) for each in report.findings if each.code.is_about_a_throw}
    for problem in report.problems:
        file = problem.file or report.program
        if (file, problem.line) not in thrown:
            first, *rest = locate(report.program, problem).split("\n")
            yield first
            yield from _quote((report.original_sources | report.sources).get(file, ""), problem.line)
            yield from (f"   {note}" for note in (*rest, *problem.notes))
            yield ""
    for each in report.unchecked[:_MOST_UNCHECKED]:
        times = f" ({each.count} times)" if each.count > 1 else ""
        yield f"{each.file or report.program}({each.line},{each.column}): unchecked: {each.call}: {each.reason}{times}"
    if len(report.unchecked) > _MOST_UNCHECKED:
        yield f"... and {len(report.unchecked) - _MOST_UNCHECKED} more unchecked places, listed by --format json"
    for notice in report.notices:
        place = "" if notice.line is None else f"({notice.line},{notice.column})"
        yield f"{notice.file}{place}: notice: {notice.message}"
    if report.fix is not None:
        yield from _fix_lines(report.fix, report.test or report.program)
    if report.port is not None:
        yield from port_lines(report.port)
    if report.test is None or report.findings:
        yield from memory.lines(report)
    # A suite says it once, at its end.
    if report.test is None or report.exit_code:
        yield from versions_lines(report)
    yield _summary(report)


def versions_lines(report: ProgramReport) -> Iterator[str]:
    """Under the shared capture there is one libtorch, and so nothing to tell apart."""
    versions = report.versions
    if report.capture == "separate" and {"torchsharp", "libtorch", "torch"} <= versions.keys():
        against = f", compared with PyTorch {versions['torch']}" if report.calls.seen else ""
        system = versions.get("system", RUNTIME_IDENTIFIER)
        libtorch = versions["libtorch"] + (f" for {system}" if system != RUNTIME_IDENTIFIER else "")
        yield f"{report.program}: TorchSharp {versions['torchsharp']} on libtorch {libtorch}{against}."


def _finding(finding: Finding, source: str, originals: dict[str, str]) -> Iterator[str]:
    yield headline(finding)
    yield from _quote(source, finding.line)
    if (there := finding.original) and there.line:
        yield f"   {there.file}({there.line}): in the original{f', in {there.module}' if there.module else ''}"
        yield from _quote(originals.get(there.file, ""), there.line)
    if finding.code not in _WITHOUT_TABLE:
        yield from _table(finding)
    yield from (f"   {note}" for note in finding.notes)
    context = [f"in {finding.module}"] if finding.module else []
    context += [f"in step {finding.step}"] if finding.step else []
    context += [f"on {name_ranks(finding.ranks)}"] if finding.ranks else []
    if finding.occurrences > 1:
        yield f"   Seen {finding.occurrences} times{', first ' if context else ''}{', '.join(context)}."
    elif context:
        yield f"   Seen {', '.join(context)}."
    if len(finding.stack) > 1:
        for frame in finding.stack[:_MOST_FRAMES]:
            elsewhere = f" of {frame.file}" if frame.file not in (None, finding.file) else ""
            yield f"     at {frame.method}" + (f", line {frame.line}{elsewhere}" if frame.line else "")


def _known(finding: Finding, explained: set[str]) -> Iterator[str]:
    """The fix is given once in a report."""
    for known in finding.known:
        yield f"   {_KINDS[known.kind]}: {known.title.rstrip('.')}."
        if known.id not in explained:
            yield f"   Fix: {known.advice}"
            yield f"   More: sharpcheck explain {known.id}"
        explained.add(known.id)


def _fix_lines(fix: Fix, name: str) -> Iterator[str]:
    for group in FIX_GROUPS:
        for each in getattr(fix, group):
            yield f"{each.file}({each.line},{each.column}): {group}: {each.severity} {each.code}: {each.message}"
            yield from (
                f"   {note}" for note in each.notes[-1:] if note.startswith(("The first run", "The second run"))
            )
    counts = ", ".join(f"{len(getattr(fix, group))} {group}" for group in FIX_GROUPS)
    first = f"The first run's verdict was `{fix.before.verdict}`"
    nothing = ", so it showed nothing to fix" if not fix.before.findings and not fix.before.problems else ""
    yield f"{name}: from {fix.builds[0]} to {fix.builds[1]}: {counts}. {first}{nothing}."


def port_lines(port: Port) -> Iterator[str]:
    steps = "1 step agrees" if port.steps == 1 else f"{port.steps} steps agree"
    if port.results is not None:
        steps = {0: "no training", 1: "1 result agrees"}.get(port.results, f"{port.results:,} results agree")
    bases = [pair.by for pair in port.pairs]
    counts = ", ".join(f"{bases.count(basis)} by {basis}" for basis in ("map", "name", "order") if basis in bases)
    yield f"Against {port.original}: {steps}; parameters paired: {counts or 'none'}."
    for side, names in (("port", port.only_in_port), ("original", port.only_in_original)):
        if names:
            more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
            yield f"   Only in the {side}: {', '.join(names[:_MOST_NAMES])}{more}"


def _table(finding: Finding) -> Iterator[str]:
    rows = [("", "Port", "Original", "") if finding.original else ("", "TorchSharp", "PyTorch", "")]
    for item in finding.items[:_MOST_ROWS]:
        rule = "" if item.rule == "must be equal" else item.rule
        rows.append((printable(item.subject), printable(item.torchsharp), printable(item.pytorch), rule))
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    for row in rows:
        yield ("      " + "   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))).rstrip()
    if finding.count > _MOST_ROWS:
        yield f"      ... and {finding.count - _MOST_ROWS} more"


_lines_of = lru_cache(maxsize=16)(LINE_BREAK.split)


def _quote(source: str, line: int | None) -> Iterator[str]:
    lines = _lines_of(source)
    if line is not None and 0 < line <= len(lines) and (text := lines[line - 1].rstrip()):
        yield f"{line:5} | {text[:_WIDEST_SOURCE]}{'...' if len(text) > _WIDEST_SOURCE else ''}"


def _summary(report: ProgramReport) -> str:
    parts = []
    if report.calls.seen or report.verdict is Verdict.UNCHECKED:
        counts = f"{_count(len(report.errors), 'error')}, {_count(len(report.warnings), 'warning')}"
        if report.accepted:
            counts += f", {len(report.accepted)} accepted"
        parts.append(f"{counts}; {report.calls.compared} of {report.calls.seen} calls compared")
    if report.accepted_unchecked:
        parts.append(f"{sum(each.found.count for each in report.accepted_unchecked)} accepted unchecked")
    if report.devices and report.verdict is not Verdict.REFUSED:
        devices = report.devices
        is_cpu = devices.kind == "cpu" or (not devices.count and devices.kind != "real")
        parts.append("on the CPU" if is_cpu else f"on {_count(devices.count, devices.noun)}")
    if report.ranks:
        parts.append(f"in {_count(report.ranks, 'rank')}")
    if report.stopped_after:
        parts.append(f"stopped after {_count(report.stopped_after, 'step')}")
    reason = f" {report.message}" if report.message and not report.problems else ""
    counts = f" ({', '.join(parts)})" if parts else ""
    return f"{report.test or report.program}: {report.verdict}{counts}.{reason}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
