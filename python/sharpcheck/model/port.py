"""What a report tells of a comparison with a Python original, beside the findings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal

_MOST_NAMES = 12

type Basis = Literal["map", "name", "order"]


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
    """The largest difference between the two sides' grads, as a share of the port's largest grad so far."""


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


def title_of(original: str) -> str:
    """What is listed as unchecked where the two could not be compared."""
    return f"the step against {original}"


def from_json(fields: dict[str, Any]) -> Port:
    return Port(
        fields["original"],
        fields["steps"],
        tuple(Pair(**pair | {side: tuple(pair[side]) for side in ("port", "original")}) for pair in fields["pairs"]),
        tuple(fields["only_in_port"]),
        tuple(fields["only_in_original"]),
        tuple(StepRecord(**each) for each in fields["history"]),
    )


def to_json(port: Port) -> dict[str, Any]:
    return asdict(port)


def lines_of(port: Port) -> Iterator[str]:
    steps = "1 step agrees" if port.steps == 1 else f"{port.steps} steps agree"
    bases = [pair.by for pair in port.pairs]
    counts = ", ".join(f"{bases.count(basis)} by {basis}" for basis in ("map", "name", "order") if basis in bases)
    yield f"Against {port.original}: {steps}; parameters paired: {counts or 'none'}."
    for side, names in (("port", port.only_in_port), ("original", port.only_in_original)):
        if names:
            more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
            yield f"   Only in the {side}: {', '.join(names[:_MOST_NAMES])}{more}"
