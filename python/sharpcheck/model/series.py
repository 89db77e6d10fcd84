"""A value for each step, in bounded memory."""

import math
from typing import NamedTuple

_MOST_STRETCHES = 256


class Point(NamedTuple):
    step: int
    value: float
    other: float | None = None
    """The other side's value, where there are two."""

    @property
    def gap(self) -> float:
        if self.other is None or self.value == self.other or (math.isnan(self.value) and math.isnan(self.other)):
            return 0.0
        gap = abs(self.value - self.other)
        return math.inf if math.isnan(gap) else gap


class Series:
    """Of each stretch of steps it keeps the extremes, so that no spike is lost. Stretches double as the run goes on."""

    def __init__(self) -> None:
        self._width = 1
        self._stretches: dict[int, list[Point]] = {}
        self._ends: list[Point] = []

    def add(self, step: int, value: float, other: float | None = None) -> None:
        """Each step is added once, in order."""
        point = Point(step, value, other)
        self._ends[1:] = [point]
        self._keep(point)
        while len(self._stretches) > _MOST_STRETCHES:
            kept, self._stretches = self._stretches, {}
            self._width *= 2
            for each in (each for stretch in kept.values() for each in stretch):
                self._keep(each)

    def points(self) -> tuple[Point, ...]:
        by_step = {each.step: each for stretch in (*self._stretches.values(), self._ends) for each in stretch}
        return tuple(by_step[step] for step in sorted(by_step))

    def _keep(self, point: Point) -> None:
        index = (point.step - 1) // self._width
        self._stretches[index] = _extremes([*self._stretches.get(index, ()), point])


def _extremes(points: list[Point]) -> list[Point]:
    """The least, the greatest, the first that is not finite, and that with the widest gap."""
    kept = [each for each in points if not math.isfinite(each.value)][:1]
    if finite := [each for each in points if math.isfinite(each.value)]:
        kept += (min(finite, key=lambda each: each.value), max(finite, key=lambda each: each.value))
    if (widest := max(points, key=lambda each: each.gap)).gap:
        kept.append(widest)
    return sorted({each.step: each for each in kept}.values())
