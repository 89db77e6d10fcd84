"""Builds a history from entries, in bounded memory. It does not import torch."""

from collections.abc import Callable
from operator import add

from sharpcheck.features.history.timeline import Changes, Timeline
from sharpcheck.model.history import FindingMark, History, Measure, Module, Point, SourceCall, extremes
from sharpcheck.model.series import Series

_MOST_LOSSES = 6

_MOST_STRETCHES = 256


class Ledger:
    def __init__(self) -> None:
        self._modules: dict[int, Module] = {}
        self._marks: list[FindingMark] = []
        self._timeline = Timeline()
        self._losses: dict[SourceCall, _PerStep] = {}
        self._errors: dict[Measure, _PerStep] = {}
        self._remarks: dict[str, None] = {}

    def add_modules(self, modules: dict[int, Module]) -> None:
        self._modules |= modules

    def place(self, call: SourceCall, step: int | None, changes: Changes, threw: bool, differs: bool) -> None:
        self._timeline.add(call, step, changes, threw, differs)

    def add_loss(self, call: SourceCall, point: Point) -> None:
        if call in self._losses or len(self._losses) < _MOST_LOSSES:
            (self._losses.get(call) or self._losses.setdefault(call, _PerStep(add))).add(point)
        else:
            self.remark(f"Losses are plotted for the first {_MOST_LOSSES} places that call backward().")

    def add_error(self, measure: Measure, point: Point) -> None:
        (self._errors.get(measure) or self._errors.setdefault(measure, _PerStep(max))).add(point)

    def mark(self, mark: FindingMark) -> None:
        self._marks.append(mark)

    def remark(self, text: str) -> None:
        self._remarks[text] = None

    def closed(self) -> History:
        """It takes no entry after this."""
        timeline = self._timeline
        timeline.close()
        return History(
            self._modules,
            tuple(self._marks),
            tuple(timeline.rows),
            tuple(timeline.devices),
            tuple(timeline.moments),
            {call: each.closed() for call, each in self._losses.items()},
            {measure: each.closed() for measure, each in self._errors.items()},
            tuple(self._remarks),
        )


class _PerStep:
    """Makes one point of all that a step has."""

    def __init__(self, combine: Callable[[float, float], float]) -> None:
        self._combine = combine
        self._series = Series(_MOST_STRETCHES, extremes)
        self._open: Point | None = None

    def add(self, point: Point) -> None:
        if (known := self._open) is not None and known.step == point.step:
            other = None if known.other is None or point.other is None else self._combine(known.other, point.other)
            point = Point(point.step, self._combine(known.value, point.value), other)
        elif known is not None:
            self._series.add(known)
        self._open = point

    def closed(self) -> tuple[Point, ...]:
        if self._open is not None:
            self._series.add(self._open)
        return self._series.records()
