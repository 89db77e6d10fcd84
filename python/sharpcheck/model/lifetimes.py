"""What became of a program's tensors. The host's LedgerFile.cs writes the tuples, by position."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB")
# A tensor's objects in .NET and in libtorch, whatever its elements take.
_BYTES_OF_A_TENSOR = 256

Stack: TypeAlias = tuple[tuple[str, int | None, str | None], ...]
"""Methods, lines and files, the innermost first."""


class Act(NamedTuple):
    """Something that the program does at a place, which makes, uses or disposes tensors."""

    file: str
    line: int
    column: int
    owner: str
    name: str
    is_scope: bool
    """It has opened a dispose scope, and the scope has done the disposing."""

    @property
    def member(self) -> str:
        return f"{self.owner.removeprefix('TorchSharp.')}.{self.name}".replace("..", ".")

    def line_from(self, other: "Act") -> str:
        return f"line {self.line}" + ("" if self.file == other.file else f" of {self.file}")


class Misuse(NamedTuple):
    made: Act
    disposed: Act
    used: Act
    steps_done: int
    stack: Stack


class Pile(NamedTuple):
    """The tensors of one call that the program could no longer reach and had not disposed, when they were most."""

    source: Act
    device: str | None
    is_internal: bool
    """TorchSharp has made them, and never gave them to the program."""
    bytes: int
    tensors: int
    calls: int
    kept_bytes: int
    """Of the same call's tensors that it could still reach."""
    first: int
    last: int
    """When the first and the last were made, counted in tensors."""
    scope: Act | None
    born_in: Act | None
    """The scopes that hold them, and in which they were made."""
    has_owners: bool
    """They belong to modules or the like, which the call has made."""
    is_hoard: bool
    """The program could reach these, and has ended without using any of them again."""
    drains: int
    """How many scopes have freed this call's tensors, or with no scope, how many collections."""
    is_in_callback: bool
    thread: int
    """0 for several."""
    stack: Stack

    @property
    def weight(self) -> int:
        return self.bytes + self.tensors * _BYTES_OF_A_TENSOR


Shares: TypeAlias = tuple[tuple[Act, int], ...]
"""Bytes, by the call that allocated them."""


class Course(NamedTuple):
    device: str
    held: tuple[int, ...]
    needed: tuple[int, ...]
    """The most in each stretch of the run."""
    at_peak: Shares


class Holding(NamedTuple):
    device: str
    shares: Shares
    garbage: int


class Exhaustion(NamedTuple):
    """The first call for which a GPU had too little memory."""

    call: Act
    message: str
    steps_done: int
    stack: Stack
    holdings: tuple[Holding, ...]


class Ledger(NamedTuple):
    misuses: tuple[Misuse, ...]
    piles: tuple[Pile, ...]
    courses: tuple[Course, ...]
    steps: tuple[int, ...]
    """Those that were done at the end of each stretch."""
    exhaustion: Exhaustion | None


@dataclass(frozen=True)
class LineMemory:
    file: str
    line: int
    bytes: int


@dataclass(frozen=True)
class MemoryPoint:
    """The most that a stretch of the run has held."""

    step: int | None
    """The last training step in it, from 1. None in a program that does not train."""
    torchsharp: int
    pytorch: int


@dataclass(frozen=True)
class DeviceMemory:
    """In bytes. TorchSharp's side is as if the garbage collector ran only when the program calls it."""

    device: str
    peak: int
    pytorch_peak: int
    """With each tensor freed after its last use."""
    lines: tuple[LineMemory, ...]
    """Those that had allocated the most at the peak."""
    course: tuple[MemoryPoint, ...]
    rank: int | None = None


def size_text(size: float) -> str:
    power = next((each for each in range(len(_UNITS)) if abs(size) < 1024 ** (each + 1)), len(_UNITS) - 1)
    number = size / 1024**power
    return f"{number:{'.3g' if power and abs(number) < 100 else '.0f'}} {_UNITS[power]}"
