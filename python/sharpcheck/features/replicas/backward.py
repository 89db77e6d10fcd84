"""One backward, or one call of `autograd.grad`, as the declarations see it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.twins import graph
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.losses import LossGraph
from sharpcheck.features.replicas.members import DeclaredMember, MemberParameter
from sharpcheck.features.replicas.operations import Operation, argument
from sharpcheck.model import events


@dataclass(frozen=True)
class AddedGrad:
    """What it gave one parameter."""

    grad: torch.Tensor
    view: events.TensorView
    earlier: torch.Tensor | None
    """What the gradient had before, or None for zeros."""


class BackwardPass:
    """Make it before either side has run."""

    def __init__(self, call: events.Call, twins: Twins, watched: list[MemberParameter]) -> None:
        self.site = call.site
        self.roots = events.tensor_views_in(call.arguments[0])
        self.root_twins = roots = [twins.tensors[each.id] for each in self.roots if each.id in twins.tensors]
        self._upstream = graph.upstream_of(roots)
        self._upstream.unknown |= len(roots) < len(self.roots)
        self.graph = LossGraph(roots)
        self._accumulates = meaning_of(call.site).is_backward
        self._before = {
            each.weight: grad
            for each in watched
            if each.twin in self._upstream and (grad := nonzero_grad(each)) is not None
        }
        self.rates: list[Callable[[], list[float]]] = []
        """Each gives the latest learning rates of some replicas that it has reached."""
        self._grads: dict[int, events.TensorView | None] = {}

    def finish(self, operation: Operation) -> None:
        if self._accumulates:
            self._grads = {each.id: each.grad for each in operation.leaves}
            return
        inputs = events.tensor_views_in(argument(self.site, operation.arguments, "inputs"))
        results = operation.result.items if isinstance(operation.result, events.Listing) else operation.result
        self._grads = {
            each.id: grad
            for each, grad in zip(inputs, results, strict=False)
            if isinstance(grad, events.TensorView) and not grad.requires_grad
        }

    def may_reach(self, member: DeclaredMember) -> bool:
        return self._upstream.unknown or any(
            id(each.twin) in self._upstream.leaves for each in member.parameters.values()
        )

    def added_to(self, local: MemberParameter) -> AddedGrad | None:
        view = self._grads.get(local.weight.id)
        if view is None or local.twin not in self._upstream:
            return None
        before, after = self._before.get(local.weight) if self._accumulates else None, closeness.cpu_copy(view.data)
        grad = after if before is None else after - before
        # Where the twin's graph is broken, only a change shows what the backward has reached.
        return AddedGrad(grad, view, before) if id(local.twin) in self._upstream.leaves or grad.any() else None


def has_grad(local: MemberParameter) -> bool:
    """Other than None or zeros."""
    grad = local.twin.grad if local.twin.is_leaf else None
    return grad is not None and not grad.is_meta and bool(grad.to_dense().any())


def nonzero_grad(local: MemberParameter) -> torch.Tensor | None:
    grad = local.twin.grad if has_grad(local) else None
    return None if grad is None else closeness.cpu_copy(grad)
