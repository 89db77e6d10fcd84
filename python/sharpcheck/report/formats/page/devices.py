"""The timeline of devices: a column for each moment, and a bar for each stay on a device."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TypeAlias

from sharpcheck.model.findings import Code, Finding, Severity
from sharpcheck.model.history import GRAD, ITSELF, History, Moment, TensorSlot
from sharpcheck.report.formats.page.links import Links
from sharpcheck.report.formats.page.markup import Content, Html, count, separated, tag
from sharpcheck.report.formats.page.models import Models, ModuleNode

_MOST_GROUPS, _MOST_COLUMNS = 24, 9
_OPEN_NAMES, _MOST_NAMES = 2, 300
_HUES = 8

Track: TypeAlias = tuple[int, ...]
"""A device for each moment."""


@dataclass(frozen=True)
class _Course:
    """What some tensors have in common. Those of one model that went the same way share their rows."""

    root: ModuleNode | None
    is_buffer: bool
    tracks: tuple[tuple[str, Track], ...]
    expected: tuple[tuple[int, str], ...]
    """The moments at which PyTorch had them on another device, and which."""

    @property
    def is_notable(self) -> bool:
        (_, own), *others = self.tracks
        apart = (device not in (0, home) for _, track in others for device, home in zip(track, own, strict=True))
        return bool(self.expected) or any(apart)


def render(history: History, models: Models, links: Links) -> Content:
    has_strays = any(each.code is Code.STATE_DEVICE for each in links.findings)
    if not history.rows or (len(history.devices) == 1 and not has_strays):
        return None
    moments = history.moments
    whole = _table(history, models, links)
    more = None
    if len(moments) > _MOST_COLUMNS:
        more = tag("details", tag("summary.quiet", f"All {len(moments)} columns"), whole)
        whole = _table(replace(history, moments=_at_a_glance(history)), models, links)
    legend = "Each column shows where the tensors were after a call that moved some, differed or threw."
    if any(history.rows[row].part != GRAD for rows in _apart_at_each_moment(history) for row in rows):
        legend += " State on another device than its parameter matters only if its optimizer steps again."
    return tag("section.devices", tag("h3", "Devices"), whole, tag("p.quiet", legend), more)


def _apart_at_each_moment(history: History) -> list[set[int]]:
    """The rows of the grads and states that are on another device than their parameter."""
    moments = history.moments
    own = {row.slot: index for index, row in enumerate(history.rows) if row.part == ITSELF}
    parts = [(index, own[row.slot]) for index, row in enumerate(history.rows) if row.part and row.slot in own]
    return [{part for part, home in parts if it.device_of(part) not in (0, it.device_of(home))} for it in moments]


def _at_a_glance(history: History) -> tuple[Moment, ...]:
    """As many moments as fit on a screen: those at which something goes wrong, what came just before, and the ends."""
    moments, apart = history.moments, _apart_at_each_moment(history)
    wrong = [at for at, it in enumerate(moments) if it.differs or it.threw or (at and apart[at] - apart[at - 1])]
    wrong.sort(key=lambda at: not moments[at].differs)
    ranked = (0, *(each for at in wrong for each in (at, max(0, at - 1))), len(moments) - 1, *range(len(moments)))
    kept = sorted(list(dict.fromkeys(ranked))[:_MOST_COLUMNS])
    return tuple(replace(moments[at], follows_gap=True) if at and at - 1 not in kept else moments[at] for at in kept)


def _table(history: History, models: Models, links: Links) -> Content:
    found = [_findings_at(moment, links) for moment in history.moments]
    groups = _grouped(history, models, found)
    # Models that are built alike and went the same way share their rows too.
    alike: dict[tuple[_Course, str | None, tuple[str, ...]], list[ModuleNode | None]] = {}
    for course, slots in sorted(groups.items(), key=lambda group: not group[0].is_notable):
        kind = course.root.module.type if course.root else None
        alike.setdefault((replace(course, root=None), kind, tuple(map(models.name_of, slots))), []).append(course.root)
    listed = [(course, names, roots) for (course, _, names), roots in alike.items()]
    left_out = sum(len(names) * len(roots) for _, names, roots in listed[_MOST_GROUPS:])
    heads = [_heading(*each, links) for each in zip(history.moments, found, strict=True)]
    bodies = [
        tag("tbody", _rows(course, _names(roots, names), history.devices))
        for course, names, roots in listed[:_MOST_GROUPS]
    ]
    table = tag("table.timeline", tag("thead", tag("tr", tag("td", colspan=2), heads)), bodies)
    remark = tag("p.quiet", f"Not shown: {count(left_out, 'more tensor')}.") if left_out else None
    return tag("div.scroll", table), remark


def _findings_at(moment: Moment, links: Links) -> list[Finding]:
    place = (moment.call.file or links.report.program, moment.call.line)
    return [
        each
        for each in links.findings
        if each.severity is Severity.ERROR and (each.file, each.line) == place and moment.differs
    ]


def _grouped(history: History, models: Models, found: list[list[Finding]]) -> dict[_Course, list[TensorSlot]]:
    tracks: dict[TensorSlot, dict[str, Track]] = {}
    for index, row in enumerate(history.rows):
        if any(track := tuple(moment.device_of(index) for moment in history.moments)):
            tracks.setdefault(row.slot, {})[row.part] = track
    expected: dict[TensorSlot, dict[int, str]] = {}
    for at, findings in enumerate(found):
        for finding in (each for each in findings if each.code is Code.STATE_DEVICE):
            wanted = {item.subject: item.pytorch for item in finding.items}
            for slot in models.subjects_of(finding)[1]:
                if device := wanted.get(models.name_of(slot), wanted.get(slot.name)):
                    expected.setdefault(slot, {})[at] = device
    groups: dict[_Course, list[TensorSlot]] = {}
    for slot, parts in tracks.items():
        if ITSELF in parts:
            ordered = tuple(sorted(parts.items(), key=lambda part: (part[0] != ITSELF, part[0] != GRAD, part[0])))
            is_buffer = slot in models.held and models.held[slot].is_buffer
            course = _Course(models.root_of(slot), is_buffer, ordered, tuple(expected.get(slot, {}).items()))
            groups.setdefault(course, []).append(slot)
    order = {root: at for at, root in enumerate((*models.roots, None))}
    return dict(sorted(groups.items(), key=lambda group: order[group[0].root]))


def _heading(moment: Moment, findings: list[Finding], links: Links) -> Html:
    first, last = moment.step, moment.last_step
    when = f"step {first:,}" if first else "\N{NO-BREAK SPACE}"
    if last and last != first:
        when = f"steps {first or 1:,}\N{EN DASH}{last:,}"
    return tag(
        "th.gap" if moment.follows_gap else "th",
        tag("div.quiet", "\N{HORIZONTAL ELLIPSIS} later") if moment.follows_gap else None,
        [tag("div", links.badge(each)) for each in findings],
        tag("div", tag("span.badge.error", "throws")) if moment.threw else None,
        tag("div.quiet", f"{moment.times:,} times") if moment.times > 1 else None,
        tag("code", moment.call.title),
        tag("div", links.to_line(moment.call.file, moment.call.line)),
        tag("div.quiet", when),
        scope="col",
    )


def _rows(course: _Course, names: Content, devices: tuple[str, ...]) -> Iterator[Html]:
    own, expected = course.tracks[0][1], dict(course.expected)
    for part, track in course.tracks:
        cells = [
            (
                device or (0 if own[at] else None),
                expected.get(at) if part == ITSELF else None,
                device not in (0, own[at]),
            )
            for at, device in enumerate(track)
        ]
        bars = [_bar(part, devices, len(list(run)), *cell) for cell, run in groupby(cells)]
        label = part or ("buffer" if course.is_buffer else "parameter")
        group = tag("th.group", names, rowspan=len(course.tracks), scope="rowgroup")
        yield tag("tr", group if part == ITSELF else None, tag("th.part", label, scope="row"), bars)


def _names(roots: list[ModuleNode | None], names: tuple[str, ...]) -> Content:
    first, *others = (root.name if root else "Outside any module" for root in roots)
    model = tag("b", first, f" and {others[0] if len(others) == 1 else f'{len(others):,} alike'}" if others else None)
    if len(names) <= _OPEN_NAMES:
        return model, tag("div", separated((tag("code", name) for name in names), ", "))
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else None
    summary = tag("summary", tag("code", names[0]), tag("span.quiet", f" +{len(names) - 1:,}"))
    return model, tag("details", summary, tag("code", ", ".join(names[1:_MOST_NAMES])), more)


def _bar(
    part: str, devices: tuple[str, ...], width: int, device: int | None, expected: str | None, is_apart: bool
) -> Html:
    """`device` is 0 where the parameter has no such part, and None where there is no parameter."""
    span = width if width > 1 else None
    if not device:
        return tag("td.absent", tag("div", "none" if part == GRAD and device == 0 else None), colspan=span)
    name = devices[device - 1]
    index = name.partition(":")[2]
    hue = f"gpu{int(index) % _HUES}" if index.isdecimal() else "host"
    kind, remark = "", None
    if expected is not None:
        kind, remark = "stray", f"\N{MULTIPLICATION X} PyTorch: {expected}"
    elif is_apart and part == GRAD:
        kind, remark = "stray", "\N{MULTIPLICATION X} left behind"
    elif is_apart:
        # PyTorch does not move an optimizer's state either.
        kind, remark = "apart", "apart"
    return tag(f"td.{kind}", tag(f"div.{hue}", name, (" ", tag("b", remark)) if remark else None), colspan=span)
