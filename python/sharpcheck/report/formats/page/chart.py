"""A chart of values over the steps, in SVG. Lines differ in their dashes and markers as well as in colour."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from sharpcheck.report.formats.page import axes
from sharpcheck.report.formats.page.markup import Content, Html, tag

_WIDTH, _HEIGHT = 480, 224
_RIGHT, _TOP, _BOTTOM = 452, 22, 188
_LETTER = 8.5
_BAND = 26
"""The room for the values that are not on the scale: zero on a logarithmic one, and those that are not finite."""
_MOST_MARKED, _MOST_PEAKS = 30, 80
_MARKERS = ("m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0", "m-4.5-4.5h9v9h-9z", "m0-4.5l4 7.5h-8z")
_ORDINARY_ERRORS = (1e-8, 1.0)


class Curve(NamedTuple):
    name: str
    points: Sequence[tuple[int, float]]


def figure(
    title: str, lines: list[Curve], caption: str, *, first_difference: int | None, of_errors: bool, across: str = "step"
) -> Html:
    """At least one line has a point."""
    chart = _Chart(lines, of_errors)
    drawing = tag(
        "svg",
        chart.grid(across),
        None if first_difference is None else chart.flag(first_difference),
        [chart.line(style, line) for style, line in enumerate(lines)],
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=f"{title}. {caption}",
    )
    keys = [tag("span", _key(style), line.name) for style, line in enumerate(lines) if line.points]
    return tag("figure", tag("h3", title), tag("div.legend", keys), drawing, tag("figcaption.quiet", caption))


def _key(style: int) -> Html:
    sample = tag("path.line", d="M0 7h34"), tag("path.marker", d=f"M17 7{_MARKERS[style]}")
    return tag(f"svg.s{style}", sample, viewBox="0 0 34 14", aria_hidden="true")


class _Chart:
    def __init__(self, lines: list[Curve], of_errors: bool) -> None:
        steps = [step for line in lines for step, _ in line.points]
        values = [value for line in lines for _, value in line.points]
        finite = [value for value in values if math.isfinite(value)]
        self._span = range(min(steps), max(steps) + 1)
        self._steps = axes.for_steps(min(steps), max(steps))
        self._has_floor, self._has_ceiling = of_errors, len(finite) < len(values)
        self._top, self._bottom = _TOP + _BAND * self._has_ceiling, _BOTTOM - _BAND * self._has_floor
        if of_errors:
            # On a scale that reaches 1, rounding does not look like a difference.
            spread = (*_ORDINARY_ERRORS, *filter(None, finite))
            self._values = axes.logarithmic(min(spread), max(spread))
        else:
            self._values = axes.for_values(finite)
        self._left = 10 + _LETTER * max(6, *(len(text) for _, text in self._values.ticks))

    def grid(self, across: str) -> Iterator[Content]:
        levels = [(self._y(value), text) for value, text in self._values.ticks]
        levels += [(_BOTTOM - 6.0, "equal")] * self._has_floor + [
            (float(_TOP), "NaN, \N{INFINITY}")
        ] * self._has_ceiling
        yield tag("path.grid", d="".join(f"M{self._left} {y:.1f}H{_RIGHT}" for y, _ in levels))
        yield [tag("text.end", text, x=self._left - 8, y=y + 4) for y, text in levels]
        yield [tag("text.middle", text, x=self._x(step), y=_BOTTOM + 18) for step, text in self._steps.ticks]
        yield tag("text.middle", across, x=(self._left + _RIGHT) / 2, y=_HEIGHT - 3)

    def flag(self, step: int) -> Content:
        if step not in self._span:
            return None
        x = self._x(step)
        name = "text.end" if x > _WIDTH / 2 else "text"
        return tag(
            "g.flag", tag("path", d=f"M{x:.1f} 14V{_BOTTOM}"), tag(name, f"first difference, step {step:,}", x=x, y=10)
        )

    def line(self, style: int, line: Curve) -> Html:
        strokes, markers = [], []
        points = _peaks(line.points) if self._has_floor else line.points
        # A loss that is not finite breaks its line.
        for is_joined, group in groupby(points, lambda point: self._has_floor or math.isfinite(point[1])):
            places = _without_flats([(self._x(step), self._y(value)) for step, value in group])
            strokes.append("M" + " ".join(f"{x:.1f} {y:.1f}" for x, y in places))
            if len(line.points) > _MOST_MARKED:
                markers += [places[0], places[-1]] if not is_joined or len(places) == 1 else []
        if len(line.points) <= _MOST_MARKED:
            markers = [(self._x(step), self._y(value)) for step, value in line.points]
        marks = "".join(f"M{x:.1f} {y:.1f}{_MARKERS[style]}" for x, y in markers)
        return tag(f"g.s{style}", tag("path.line", d="".join(strokes)), tag("path.marker", d=marks) if marks else None)

    def _x(self, step: float) -> float:
        return self._left + (_RIGHT - self._left) * self._steps.share(step)

    def _y(self, value: float) -> float:
        if not math.isfinite(value):
            return float(_TOP)
        if self._has_floor and value == 0:
            return _BOTTOM - 6.0
        return self._bottom - (self._bottom - self._top) * self._values.share(value)


def _peaks(points: Sequence[tuple[int, float]]) -> list[tuple[int, float]]:
    """Rounding comes and goes from step to step, and a line through all of it would fill the chart."""
    size = math.ceil(len(points) / _MOST_PEAKS) or 1
    peaks = (max(points[at : at + size], key=lambda point: point[1]) for at in range(0, len(points), size))
    return sorted({*points[:1], *peaks, *points[-1:]})


def _without_flats(places: list[tuple[float, float]]) -> list[tuple[float, float]]:
    last = len(places) - 1
    return [
        it for at, it in enumerate(places) if at in (0, last) or not places[at - 1][1] == it[1] == places[at + 1][1]
    ]
