"""One report from those of the ranks."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from sharpcheck.features.ranks.membership import LOST_CONTACT
from sharpcheck.model import verdict
from sharpcheck.model.findings import Finding, Unchecked
from sharpcheck.model.report import Calls, Problem, ProgramReport, Verdict


def merged(reports: Sequence[ProgramReport], *, oracle: bool) -> ProgramReport:
    """They are in the order of the ranks."""
    report = replace(
        next((each for each in reports if each.devices), reports[0]),
        message=None,
        problems=(),
        ranks=len(reports),
        calls=Calls(sum(each.calls.seen for each in reports), sum(each.calls.compared for each in reports)),
        findings=tuple(_findings(reports)),
        unchecked=tuple(_unchecked(reports)),
    )
    problems = _problems(reports)
    for outcome in (Verdict.BROKEN, Verdict.REFUSED):
        if any(each.verdict is outcome for each in reports):
            return verdict.with_problems(report, outcome, problems)
    if problems:
        return verdict.cut_short(report, problems)
    return verdict.concluded(report, oracle=oracle)


def _findings(reports: Sequence[ProgramReport]) -> list[Finding]:
    def place(each: Finding) -> Hashable:
        return each.code, each.file, each.line, each.call, each.cause_line

    findings = []
    for alike in _grouped((each.findings for each in reports), place):
        most = max(each.occurrences for _, each in alike)
        findings.append(replace(alike[0][1], occurrences=most, ranks=tuple(rank for rank, _ in alike)))
    # Each rank's are in order already. One that only a later rank has goes with those of its step.
    steps = [
        max(each.step or 0 for each in findings[: at + 1] if each.ranks[0] == findings[at].ranks[0])
        for at in range(len(findings))
    ]
    return [findings[at] for at in sorted(range(len(findings)), key=steps.__getitem__)]


def _unchecked(reports: Sequence[ProgramReport]) -> list[Unchecked]:
    groups = _grouped((each.unchecked for each in reports), lambda each: replace(each, count=0))
    return [replace(alike[0][1], count=sum(each.count for _, each in alike)) for alike in groups]


def _problems(reports: Sequence[ProgramReport]) -> list[Problem]:
    groups = _grouped((each.problems for each in reports), lambda each: each)
    causes = [alike for alike in groups if not alike[0][1].message.startswith(LOST_CONTACT)]
    return [
        replace(alike[0][1], ranks=alike[0][1].ranks or tuple(rank for rank, _ in alike)) for alike in causes or groups
    ]


Item = TypeVar("Item")


def _grouped(by_rank: Iterable[Sequence[Item]], key: Callable[[Item], Hashable]) -> list[list[tuple[int, Item]]]:
    groups: dict[Hashable, list[tuple[int, Item]]] = {}
    for rank, items in enumerate(by_rank):
        for item in items:
            groups.setdefault(key(item), []).append((rank, item))
    return list(groups.values())
