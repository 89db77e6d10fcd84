"""A port's error after each layer, as bars on a logarithmic scale, so that one sees where it jumps."""

import math
from collections.abc import Iterator, Sequence

from sharpcheck.model.port import LayerError
from sharpcheck.report.formats.page.links import Links
from sharpcheck.report.formats.page.markup import Content, Html, count, tag

_DECADES, _DECADE = 9, 40
_OPEN_ROWS, _BEFORE_THE_JUMP = 20, 8
_HOW = (
    "The largest difference from the original's result, as a share of the largest value. "
    "Rounding is near 1e-7 in float32, and near 1e-2 in bfloat16."
)


def render(links: Links) -> Content:
    layers = links.report.port.layers if links.report.port else ()
    if not any(each.error is not None for each in layers):
        return None
    jump = next((at for at, each in enumerate(layers) if each.differs), None)
    start = max(0, min((len(layers) if jump is None else jump) - _BEFORE_THE_JUMP, len(layers) - _OPEN_ROWS))
    rows = [_row(each, links, is_jump=at == jump) for at, each in enumerate(layers)]
    return tag(
        "section.layers",
        tag("h3", "Error against the original, layer by layer"),
        _folded(rows[:start], "earlier layer"),
        _table(rows[start : start + _OPEN_ROWS]),
        _folded(rows[start + _OPEN_ROWS :], "later layer"),
        tag("p.quiet", _HOW),
    )


def _folded(rows: Sequence[Html], noun: str) -> Content:
    return tag("details", tag("summary.quiet", count(len(rows), noun)), _table(rows)) if rows else None


def _table(rows: Sequence[Html]) -> Html:
    ticks = [tag("text.end", f"1e-{at}" if at else "1", x=_x(10.0**-at), y=12) for at in range(0, _DECADES, 2)]
    head = tag("tr", tag("th", colspan=2), tag("th", _drawing(ticks)), tag("th"))
    return tag("div.scroll", tag("table", head, rows))


def _row(layer: LayerError, links: Links, *, is_jump: bool) -> Html:
    figure = "not matched" if layer.error is None else f"{layer.error:.1e}" if layer.error else "equal"
    return tag(
        "tr.differs" if layer.differs else "tr",
        tag("td", tag("code", layer.name)),
        tag("td", links.to_line(layer.file, layer.line) if layer.line else None),
        tag("td", _drawing(_bar(layer.error))),
        tag("td", figure, (" ", tag("span.badge.error", "jumps here")) if is_jump else None),
    )


def _bar(error: float | None) -> Iterator[Html]:
    yield tag("path.grid", d="".join(f"M{_x(10.0**-at):.0f} 0v16" for at in range(0, _DECADES, 2)))
    if error is not None:
        yield tag("rect", y=3, width=max(_x(error), 2.0), height=10)


def _drawing(content: Content) -> Html:
    return tag("svg", content, viewBox=f"0 0 {_DECADES * _DECADE + 1} 16", aria_hidden="true")


def _x(error: float) -> float:
    return _DECADE * (_DECADES + math.log10(min(max(error, 10.0**-_DECADES), 1.0)))
