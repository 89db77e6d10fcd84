"""A run's history as plain data. It serves the page alone, and is no stored format."""

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

from sharpcheck.model.series import Point

GRAD = "grad"
ITSELF = ""


class Call(NamedTuple):
    file: str
    line: int
    title: str


class Slot(NamedTuple):
    """A place for a tensor. It stays the same when a move puts another tensor there."""

    module: int | None
    """None for a tensor that is trained outside any module."""
    name: str


class Row(NamedTuple):
    slot: Slot
    part: str
    """ITSELF, GRAD, or the name of an optimizer's state."""


class Held(NamedTuple):
    name: str
    shape: tuple[int, ...]
    is_buffer: bool


class Module(NamedTuple):
    type: str
    children: tuple[tuple[str, int], ...]
    tensors: tuple[Held, ...]
    line: int = 0
    """Where it was made."""


class Mark(NamedTuple):
    """What the finding with this code and place is about."""

    code: str
    file: str
    line: int
    module: int | None
    slots: tuple[Slot, ...]


class Measure(enum.StrEnum):
    RESULTS = "results"
    GRADS = "grads"
    WEIGHTS = "weights"


@dataclass
class Moment:
    """Where all tensors were after a call that placed some, differed or threw."""

    call: Call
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
    marks: tuple[Mark, ...] = ()
    rows: tuple[Row, ...] = ()
    devices: tuple[str, ...] = ()
    moments: tuple[Moment, ...] = ()
    losses: dict[Call, tuple[Point, ...]] = field(default_factory=dict)
    """For each backward() in the source, the sum of TorchSharp's losses in each step, and of PyTorch's."""
    errors: dict[Measure, tuple[Point, ...]] = field(default_factory=dict)
    """In each step, the largest difference as a share of the largest value."""
    remarks: tuple[str, ...] = ()
    """What had to be left out."""
    rank: int | None = None
