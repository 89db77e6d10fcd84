"""What a report says about a comparison with a Python original, beside the findings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

Basis: TypeAlias = Literal["map", "name", "order"]


@dataclass(frozen=True)
class Pair:
    """Parameters that stand for each other. A side has several where it splits what the other fuses."""

    port: tuple[str, ...]
    original: tuple[str, ...]
    by: Basis
    transposed: bool = False


@dataclass(frozen=True)
class StepRecord:
    step: int
    loss: float | None
    """The sum of the port's losses in this step. None if it has none, or if that is not finite."""
    original_loss: float | None
    error: float | None
    """The largest difference between the two sides' gradients, relative to the port's largest one so far."""


@dataclass(frozen=True)
class LayerError:
    """How far a layer's result is from the original's."""

    name: str
    file: str
    line: int
    error: float | None
    """As a share of the largest element. None if the original has no such result, as where only one side pads."""
    differs: bool


@dataclass(frozen=True)
class Port:
    original: str
    steps: int = 0
    """How many steps agreed before the first that did not."""
    pairs: tuple[Pair, ...] = ()
    only_in_port: tuple[str, ...] = ()
    only_in_original: tuple[str, ...] = ()
    history: tuple[StepRecord, ...] = ()
    """Of a long run, about 1,000 steps: the first, the last, and those where the error or the loss peaks."""
    results: int | None = None
    """If neither program trains, how many numbers the port reads out. Zero unless they agree."""
    layers: tuple[LayerError, ...] = ()
    """With the history: along the pass that differs, or else along one that agrees."""


def title_of(original: str) -> str:
    """What is listed as unchecked where the two could not be compared."""
    return f"the step against {original}"
