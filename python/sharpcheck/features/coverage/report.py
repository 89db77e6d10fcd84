"""The totals for each area, as text or as JSON."""

import json
from collections import Counter
from collections.abc import Collection, Iterable

from sharpcheck.features.coverage.classification import OUTSIDE_TRAINING, VISION, Classified, Status

_TRAINING = "training API"


def totals(members: Iterable[Classified]) -> dict[str, Counter[Status]]:
    """By area, then for all the areas that training uses, and last for the rest."""
    counts: dict[str, Counter[Status]] = {}
    for each in sorted(members, key=lambda each: each.area.lower()):
        counts.setdefault(each.area, Counter())[each.status] += 1
    rest = {area: counts.pop(area, Counter()) for area in (VISION, OUTSIDE_TRAINING)}
    return counts | {_TRAINING: sum(counts.values(), Counter())} | rest


def mapped_share(counts: Counter[Status]) -> float | None:
    """Of the overloads that have a counterpart."""
    possible = counts[Status.MAPPED] + counts[Status.NOT_MAPPED]
    return counts[Status.MAPPED] / possible if possible else None


def as_text(version: str, members: list[Classified], listed: Collection[Status]) -> str:
    lines = [
        f"{each.status:<14}  {each.member.signature}{f': {each.reason}' if each.reason else ''}"
        for each in members
        if each.status in listed
    ]
    lines += [""] * bool(lines) + [f"TorchSharp {version}, in overloads:"]
    lines.append(f"{'':<14}{''.join(f'{status:>16}' for status in Status)}{'share':>8}")
    for area, counts in totals(members).items():
        share = mapped_share(counts)
        figures = "".join(f"{counts[status]:>16}" for status in Status)
        lines.append(f"{area:<14}{figures}{'-' if share is None else f'{share:.1%}':>8}")
    return "\n".join(lines)


def as_json(version: str, members: list[Classified]) -> str:
    areas = {
        area: {status.name.lower(): counts[status] for status in Status} | {"share": mapped_share(counts)}
        for area, counts in totals(members).items()
    }
    rows = [
        {"member": each.member.signature, "area": each.area, "status": each.status, "reason": each.reason}
        for each in members
    ]
    return json.dumps({"format": 1, "torchsharp": version, "totals": areas, "members": rows}, indent=2)
