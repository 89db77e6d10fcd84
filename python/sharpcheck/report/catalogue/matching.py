"""Adds to each finding the entries that explain it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from sharpcheck.model.findings import Finding, Item, KnownDifference
from sharpcheck.report.catalogue.entry import Entry, Pattern

_NO_CAUSE = "none"


def explain(
    findings: Sequence[Finding], entries: Sequence[Entry], code: str, version: str | None = None
) -> tuple[Finding, ...]:
    """`code` is the program's source, without its comments. `version` is its TorchSharp's."""
    matched = [(entry, _matched_by(entry, findings, code)) for entry in entries if entry.is_in(version)]
    return tuple(
        replace(finding, known=tuple(_as_known(entry, finding) for entry, indices in matched if index in indices))
        for index, finding in enumerate(findings)
    )


def _as_known(entry: Entry, finding: Finding) -> KnownDifference:
    if finding.library is None:
        return entry.known
    advice = f"None in your code: {finding.library} makes this call. Tell its authors, or accept the finding."
    return replace(entry.known, advice=advice)


def _matched_by(entry: Entry, findings: Sequence[Finding], code: str) -> set[int]:
    direct = {at for at, each in enumerate(findings) if any(_fits(each, one, code) for one in entry.patterns)}
    places = {(findings[at].line, findings[at].call) for at in direct}
    return direct | {
        at
        for at, each in enumerate(findings)
        if each.code in entry.leads_to and (each.cause_line, each.cause_call) in places
    }


def _fits(finding: Finding, pattern: Pattern, code: str) -> bool:
    calls = [finding.call] if pattern.causes or not finding.cause_call else [finding.call, finding.cause_call]
    return (
        finding.code in pattern.codes
        and any(_is_like(call, pattern.calls) for call in calls)
        and _is_like(finding.cause_call or _NO_CAUSE, pattern.causes)
        and any(_is_like(note, pattern.notes) for note in finding.notes or [""])
        and (finding.step or 0) >= pattern.from_step
        and any(_item_fits(item, pattern, code) for item in finding.items)
    )


def _item_fits(item: Item, pattern: Pattern, code: str) -> bool:
    return (
        _is_like(item.subject, pattern.subjects)
        and _is_like(item.torchsharp, pattern.torchsharp)
        and _is_like(item.pytorch, pattern.pytorch)
        and all(re.search(_filled(expression, item), code) for expression in pattern.program)
    )


def _filled(expression: str, item: Item) -> str:
    name = item.subject.rpartition(".")[2]
    return expression.replace("{subject}", re.escape(name)).replace("{pytorch}", re.escape(item.pytorch))


def _is_like(text: str, wildcards: tuple[str, ...]) -> bool:
    # A subject such as `result[0]` reads as a character class, so it is also taken as it stands.
    return not wildcards or any(text == wildcard or fnmatchcase(text, wildcard) for wildcard in wildcards)
