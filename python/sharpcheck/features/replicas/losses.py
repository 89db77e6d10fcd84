"""Reads from the twin's graph how each device's loss was reduced and scaled.

Summing gradients is right if each loss was first divided by the number of devices, and wrong if it was not. The
gradients alone cannot tell which.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

import torch

from sharpcheck.features.replicas.closeness import about
from sharpcheck.model.events import Site

Node: TypeAlias = Any
SCALED_AT = "sharpcheck_scaled_at"
"""The key of that site in a node's metadata."""

_MEAN, _SUM = 1, 2  # ATen's values for a loss's reduction
# How many operations may lie between a stack of losses and its reduction.
_DEEPEST_STACK = 4


@dataclass(frozen=True)
class LossScale:
    """What one device has put into its gradients, over one or more backward passes."""

    passes: int = 1
    weights: tuple[float, ...] = ()
    """How many mean losses that comes to, by each way of separating the loss itself from a factor on it."""
    sizes: tuple[float, ...] = ()
    """The size of its batch, by each way of measuring one."""
    means: float = 0.0
    """The sum of the factors on those of its terms that are means."""
    per_element: float | None = None
    """The factor on a loss that is a sum."""
    is_shared: bool = False
    """The loss is over the outputs of several devices."""
    is_joint: bool = False
    """One backward served several devices."""
    scaled_at: Site | None = field(default=None, compare=False)
    """The last call that multiplied or divided it."""

    def __add__(self, later: LossScale) -> LossScale:
        def added(one: tuple[float, ...], other: tuple[float, ...]) -> tuple[float, ...]:
            return tuple(map(sum, zip(one, other, strict=False)))

        return replace(
            later,
            passes=self.passes + later.passes,
            weights=added(self.weights, later.weights),
            sizes=added(self.sizes, later.sizes),
            means=self.means + later.means,
        )


@dataclass(frozen=True)
class _Term:
    """Where a batch becomes one number."""

    node: Node
    is_sum: bool
    count: float
    rows: float


K = TypeVar("K")


class LossGraph:
    """Make it before the twin's backward, which then shows the factor on each scalar. Close it afterwards."""

    def __init__(self, roots: Iterable[torch.Tensor]) -> None:
        self._factors: dict[Node, float] = {}
        self._terms: list[_Term] = []
        self._below: dict[Node, frozenset[Node]] = {}
        """The terms under each node of the scalar part, the lowest node first."""
        self._handles: list[Any] = []
        pending = [root.grad_fn for root in roots if root.grad_fn is not None and root.numel() == 1]
        while pending:
            self._visit(pending)

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()

    def losses(
        self, owner: Callable[[Node], K | None], input_shapes: Mapping[K, tuple[int, ...]]
    ) -> dict[K, LossScale]:
        """`owner` gives the device at which a path from the loss ends."""
        terms = [term for term in self._terms if self._factors.get(term.node)]
        owners = {term.node: set(_owners_below(term.node, owner)) for term in terms}
        everyone = set().union(*owners.values())
        found = {}
        for key in everyone:
            own = [term for term in terms if key in owners[term.node]]
            loss, main = self._loss(own, input_shapes.get(key, ()))
            sites = (
                node.metadata.get(SCALED_AT) for node, below in reversed(self._below.items()) if main.node in below
            )
            is_shared, scaled_at = len(owners[main.node]) > 1, next(filter(None, sites), None)
            found[key] = replace(loss, is_shared=is_shared, is_joint=len(everyone) > 1, scaled_at=scaled_at)
        return found

    def _loss(self, terms: list[_Term], input_shape: tuple[int, ...]) -> tuple[LossScale, _Term]:
        main = max(terms, key=lambda term: (not term.is_sum, self._factors[term.node] * term.count**term.is_sum))
        factor = self._factors[main.node]
        sizes = (main.count, main.rows, *input_shape[:2])
        own = {term.node for term in terms}
        above = [self._factors[node] for node, below in self._below.items() if own <= below and node in self._factors]
        # The factor just above a sum may be what makes it a mean.
        outer = [each for each in dict.fromkeys(above) if each and not (about(each, factor) or about(each, 1))]
        if main.is_sum:
            weights = (*(factor * size for size in sizes), *outer)
            return LossScale(1, weights, (1 / factor, *sizes), per_element=factor), main
        means = sum(self._factors[term.node] for term in terms if not term.is_sum)
        return LossScale(1, (factor, *outer), sizes, means), main

    def _visit(self, pending: list[Node]) -> None:
        node = pending[-1]
        if node in self._below:
            pending.pop()
            return
        if (term := _as_term(node)) is not None:
            self._terms.append(term)
            self._below[node] = frozenset([node])
        elif unseen := [child for child, _ in _children(node) if child not in self._below]:
            pending += unseen
            return
        else:
            self._below[node] = frozenset().union(*(self._below[child] for child, _ in _children(node)))
        if _numel(node, 0) == 1 and not hasattr(node, "variable"):
            self._handles.append(node.register_prehook(partial(self._note_factor, node)))

    def _note_factor(self, node: Node, grads: tuple[torch.Tensor | None, ...]) -> None:
        if grads[0] is not None and math.isfinite(factor := abs(grads[0].item())):
            self._factors[node] = factor


def _as_term(node: Node) -> _Term | None:
    children = _children(node)
    if not children:
        return None
    reduction = getattr(node, "_saved_reduction", None)
    if reduction not in (_MEAN, _SUM) and all(_holds_only_scalars(*each, _DEEPEST_STACK) for each in children):
        # With one sample and one output, nothing marks the end of the loss but the reduction's name.
        is_reduction = node.name().startswith(("MeanBackward", "SumBackward"))
        if not (is_reduction and len(_shape(*children[0])) > 0 and _numel(*children[0]) == 1):
            return None
    shape = _shape(*children[0]) or [1]
    count = float(math.prod(shape))
    if node.name().startswith("NllLoss"):
        count = float(shape[0])
        # An earlier backward may have freed it, and then this one throws too.
        with suppress(RuntimeError):
            count = node._saved_total_weight.item() if reduction == _MEAN else count
    return _Term(node, reduction == _SUM or node.name().startswith("SumBackward"), count, shape[0])


def _holds_only_scalars(node: Node, output: int, depth: int) -> bool:
    if _numel(node, output) == 1:
        return True
    children = _children(node)
    return depth > 0 and bool(children) and all(_holds_only_scalars(*each, depth - 1) for each in children)


def _owners_below(root: Node, owner: Callable[[Node], K | None]) -> Iterator[K]:
    pending, seen = [root], {root}
    while pending:
        node = pending.pop()
        if (key := owner(node)) is not None:
            yield key
            continue
        unseen = {child for child, _ in _children(node)} - seen
        seen |= unseen
        pending += unseen


def _children(node: Node) -> list[tuple[Node, int]]:
    return [(child, output) for child, output in node.next_functions if child is not None]


def _shape(node: Node, output: int) -> list[int]:
    return list(node._input_metadata[output].shape)


def _numel(node: Node, output: int) -> int:
    return math.prod(_shape(node, output))
