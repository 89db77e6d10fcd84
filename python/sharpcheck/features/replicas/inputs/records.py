"""What went into one backward. It is plain data that names tensors by their values, so ranks can exchange it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy
from numpy.typing import NDArray

from sharpcheck.model.events import Site

Numbers: TypeAlias = NDArray[numpy.int64]
Kind: TypeAlias = Literal["loaded", "drawn", "generated"]
"""How a source got its values: from outside, from a random draw, or from a formula such as `arange`."""


@dataclass(frozen=True)
class Cut:
    """Some rows were taken from a larger tensor, the whole."""

    site: Site
    whole: int
    """A digest of what the whole holds, and of the dimension."""
    size: int
    rows: Sequence[int]
    is_shuffled: bool
    """The whole is a data set in a random order."""
    is_shared_out: bool
    """The call was asked for a number of parts, as `chunk` is."""


@dataclass(frozen=True)
class Handling:
    """One call on the way from a source to a model."""

    call: tuple[int, int]
    """The process, and the call's id there."""
    site: Site
    share: float = 1.0
    """How much of its input it has picked."""


@dataclass(frozen=True)
class Source:
    """A tensor in which samples are first seen."""

    digest: int
    kind: Kind
    shape: tuple[int, ...]
    is_constant: bool


@dataclass(frozen=True, eq=False)
class Batch:
    """A tensor of data, where it meets the weights or what was computed from them."""

    site: Site
    call: tuple[int, int]
    is_label: bool
    """It meets a result of the model."""
    is_float: bool
    is_whole: bool
    """It has all of its source."""
    is_looked_up: bool
    """Its rows were picked by indices, which may be random."""
    size: int
    """The number of its elements."""
    source: Source
    starts: Numbers
    """For each row, where its first element is in the source."""
    first_rows: Numbers
    """For each row, the source's row that has that element."""
    axes: tuple[Numbers, ...]
    """For each dimension of the source, the indices that it has elements from."""
    values: Numbers
    """A digest of each row."""
    is_distinctive: bool
    """Its rows are too varied to be equal to others by chance."""
    cuts: tuple[Cut, ...]
    history: tuple[Handling, ...]

    def part(self, rows: slice) -> "Batch":
        starts, first_rows, values = self.starts[rows], self.first_rows[rows], self.values[rows]
        axes = (numpy.unique(first_rows), *self.axes[1:])
        return replace(self, is_whole=False, starts=starts, first_rows=first_rows, axes=axes, values=values)


@dataclass(frozen=True)
class Mode:
    """That of a module which computes otherwise in `eval()`."""

    site: Site
    name: str
    is_training: bool
    set_at: Site | None
    set_in: int = 0
    """The id of that call, which grows with time."""


@dataclass(frozen=True)
class BufferRead:
    site: Site
    name: str
    values: NDArray[numpy.floating]
    written_at: Site | None
    syncs: int
    """How often a write has left it equal to another replica's."""


@dataclass(frozen=True)
class Pass:
    """One replica's part in one backward. Modes and buffers are by their position in the model."""

    batches: tuple[Batch, ...]
    modes: dict[int, Mode]
    buffers: dict[int, BufferRead]
