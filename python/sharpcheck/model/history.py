"""A run's history as plain data. It serves the page alone, and is no stored format."""

import enum
import math
from dataclasses import dataclass, field
from typing import NamedTuple

GRAD = "grad"
ITSELF = ""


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


def extremes(points: list[Point]) -> list[Point]:
    """The least, the greatest, the first that is not finite, and that with the widest gap, so that no spike is lost."""
    kept = [each for each in points if not math.isfinite(each.value)][:1]
    if finite := [each for each in points if math.isfinite(each.value)]:
        kept += (min(finite, key=lambda each: each.value), max(finite, key=lambda each: each.value))
    if (widest := max(points, key=lambda each: each.gap)).gap:
        kept.append(widest)
    return sorted({each.step: each for each in kept}.values())


class SourceCall(NamedTuple):
    file: str
    line: int
    title: str


class TensorSlot(NamedTuple):
    """A place for a tensor. It stays the same when a move puts another tensor there."""

    module: int | None
    """None for a tensor that is trained outside any module."""
    name: str


class Row(NamedTuple):
    slot: TensorSlot
    part: str
    """ITSELF, GRAD, or the name of an optimizer's state."""


class ListedTensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    is_buffer: bool


class Module(NamedTuple):
    type: str
    children: tuple[tuple[str, int], ...]
    tensors: tuple[ListedTensor, ...]
    line: int = 0
    """Where it was made."""


class FindingMark(NamedTuple):
    """What the finding with this code and place is about."""

    code: str
    file: str
    line: int
    module: int | None
    slots: tuple[TensorSlot, ...]


class Measure(enum.StrEnum):
    RESULTS = "results"
    GRADS = "grads"
    WEIGHTS = "weights"


@dataclass
class Moment:
    """Where all tensors were after a call that placed some, differed or threw."""

    call: SourceCall
    step: int | None
    devices: bytes
    """For each row, its device's place in `History.devices`, from 1, or 0 for no tensor. The last zeros are cut."""
    threw: bool = False
    differs: bool = False
    """An error was first found here."""
    times: int = 1
    """How often this call left everything like this."""
    last_step: int | None = None
    follows_gap: bool = False
    """Moments before it have been left out."""

    def device_of(self, row: int) -> int:
        return self.devices[row] if row < len(self.devices) else 0


@dataclass(frozen=True)
class History:
    modules: dict[int, Module] = field(default_factory=dict)
    """In the order in which they were first seen."""
    marks: tuple[FindingMark, ...] = ()
    rows: tuple[Row, ...] = ()
    devices: tuple[str, ...] = ()
    moments: tuple[Moment, ...] = ()
    losses: dict[SourceCall, tuple[Point, ...]] = field(default_factory=dict)
    """For each backward() in the source, the sum of TorchSharp's losses in each step, and of PyTorch's."""
    errors: dict[Measure, tuple[Point, ...]] = field(default_factory=dict)
    """In each step, the largest difference as a share of the largest value."""
    remarks: tuple[str, ...] = ()
    """What had to be left out."""
    rank: int | None = None
