"""Places in the twins' graph where the program's backward may rightly go another way, and how far that reaches."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.autograd.graph import GradientEdge

from sharpcheck.engine.twins import graph

_KEY = "sharpcheck_doubts"


class Kind(enum.Enum):
    KINK = enum.auto()
    """An input is within rounding of where a derivative jumps."""
    DRAW = enum.auto()
    """A random draw is not wholly known."""
    TF32 = enum.auto()


@dataclass(frozen=True)
class Doubt:
    kind: Kind
    source: GradientEdge | None = None
    """The input whose gradient is in doubt. None if that cannot be narrowed down."""
    change: Callable[[torch.Tensor], torch.Tensor] | None = None
    """From the gradient of the result, to what the other way adds to that of the input."""


@dataclass
class Reach:
    """How far the doubts of one backward can move the gradient of each leaf, by its id()."""

    by_kinks: dict[int, torch.Tensor] = field(default_factory=dict)
    by_draws: dict[int, torch.Tensor] = field(default_factory=dict)
    unmeasured: set[Kind] = field(default_factory=set)

    @property
    def by_kind(self) -> dict[Kind, dict[int, torch.Tensor]]:
        return {Kind.KINK: self.by_kinks, Kind.DRAW: self.by_draws}


def attach(result: torch.Tensor, doubt: Doubt) -> None:
    if not graph.is_leaf(result) and result.grad_fn is not None:
        metadata: Any = result.grad_fn.metadata
        metadata.setdefault(_KEY, []).append((result.output_nr, doubt))


def reach_of(roots: Sequence[torch.Tensor], grads: Any, leaves: Sequence[torch.Tensor]) -> Reach:
    """Before the backward from these roots, which frees the graph. `grads` are those that it starts with."""
    found = [
        (GradientEdge(node, number), doubt)
        for node in graph.nodes(roots)
        for number, doubt in node.metadata.get(_KEY, ())
    ]
    reach = Reach(unmeasured={doubt.kind for _, doubt in found if doubt.change is None})
    for kind, moved in reach.by_kind.items():
        chosen = [(edge, doubt) for edge, doubt in found if doubt.kind is kind and doubt.change is not None]
        if not chosen:
            continue
        try:
            changes = _changes(roots, grads, chosen, leaves)
        except Exception:
            # The graph may call the program back, or be one that the backward itself will refuse.
            reach.unmeasured.add(kind)
        else:
            moved |= {id(leaf): change for leaf, change in zip(leaves, changes, strict=True) if change is not None}
    return reach


def _changes(
    roots: Sequence[torch.Tensor], grads: Any, chosen: list[tuple[GradientEdge, Any]], leaves: Sequence[torch.Tensor]
) -> Sequence[torch.Tensor | None]:
    options: Any = {"retain_graph": True, "allow_unused": True}
    with torch.autograd.set_multithreading_enabled(False):
        arriving = torch.autograd.grad(roots, [edge for edge, _ in chosen], grads, **options)
        reached = [(doubt, grad) for (_, doubt), grad in zip(chosen, arriving, strict=True) if grad is not None]
        sources, added = [doubt.source for doubt, _ in reached], [doubt.change(grad) for doubt, grad in reached]
        return torch.autograd.grad(sources, leaves, added, **options)
