"""What has changed between the runs of one program on two builds of TorchSharp."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from sharpcheck.model.findings import Finding

if TYPE_CHECKING:
    from sharpcheck.model.report import ProgramReport

type Place = tuple[str, int, int]
"""A file, a line and a column."""

_GROUPS = ("fixed", "new", "remaining", "unconfirmed")


class Passes(NamedTuple):
    made: int
    """How often the calls at one place were completed."""
    first_found: int
    """In which of those passes a difference first showed there."""


@dataclass(frozen=True)
class Fix:
    before: ProgramReport = field(repr=False)
    """The report of the first run."""
    builds: tuple[str, str]
    """The first and the second, as they were given."""
    fixed: tuple[Finding, ...]
    """Of the first run. The second compared the same call, and found no difference."""
    new: tuple[Finding, ...]
    remaining: tuple[Finding, ...]
    """As the second run has them."""
    unconfirmed: tuple[Finding, ...]
    """Of the first run. The second did not get there or could not compare, as the last of the notes says."""


def to_json(
    fix: Fix, of_report: Callable[[ProgramReport], Any], of_finding: Callable[[Finding], Any]
) -> dict[str, Any]:
    groups = {name: [of_finding(each) for each in getattr(fix, name)] for name in _GROUPS}
    return {"builds": list(fix.builds), **groups, "before": of_report(fix.before)}


def lines_of(fix: Fix, name: str) -> Iterator[str]:
    for group in _GROUPS:
        for each in getattr(fix, group):
            yield f"{each.file}({each.line},{each.column}): {group}: {each.severity} {each.code}: {each.message}"
            yield from (
                f"   {note}" for note in each.notes[-1:] if note.startswith(("The first run", "The second run"))
            )
    counts = ", ".join(f"{len(getattr(fix, group))} {group}" for group in _GROUPS)
    first = f"The first run's verdict was `{fix.before.verdict}`"
    nothing = ", so it showed nothing to fix" if not fix.before.findings and not fix.before.problems else ""
    yield f"{name}: from {fix.builds[0]} to {fix.builds[1]}: {counts}. {first}{nothing}."
