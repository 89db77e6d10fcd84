"""Compares the grads that a backward has left."""

import torch

from sharpcheck.engine.checks import tensors, values
from sharpcheck.engine.checks.comparison import Comparison
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.twins import doubts, graph
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import tensors_in
from sharpcheck.model import events


def paired(comparison: Comparison, leaves: list[events.TensorView]) -> list[tuple[events.TensorView, torch.Tensor]]:
    """A parameter that a move has replaced can live on in an old graph, and no longer stands for its twin."""
    return [
        (view, twin)
        for view in leaves
        if (twin := comparison.twins.tensors.get(view.id)) is not None and not tensors.is_superseded(view, twin)
    ]


def reach_of_doubts(comparison: Comparison, call: Invocation) -> doubts.Reach:
    """Before the twin's backward."""
    given = [tensors_in(each) for each in call.inputs[not call.site.has_receiver :]]
    # Any pass through the graph adds to a grad that is retained.
    retained = [(each, each.grad) for each in comparison.twins.tensors.values() if each.retains_grad]
    for twin, _ in retained:
        twin.grad = None
    starts = next((tensors_in(each.value) for each in call.given if each.name.startswith("grad_")), None)
    reach = doubts.reach_of(given[0], starts or None, list(comparison.upstream.leaves.values()))
    for twin, grad in retained:
        twin.grad = grad
    if retained or not meaning_of(call.site).is_backward:
        # Only the gradients that leaves hold have been measured.
        reach.unmeasured |= {kind for kind, moved in reach.by_kind.items() if moved}
    return reach


def check_grads(
    comparison: Comparison, leaves: list[events.TensorView], tainted: graph.TaintedLeaves, step: int
) -> None:
    pairs = paired(comparison, leaves)

    found: list[float] = []

    def largest_grad() -> float:
        if not found:
            grads = [twin.grad for _, twin in pairs if id(twin) in reached and twin.grad is not None]
            found.append(max(map(values.largest, grads), default=0.0))
        return found[0]

    def tolerance() -> values.Tolerance:
        # Some correct grads are pure noise, such as that of attention's key bias.
        return values.Tolerance(largest_grad, "the largest gradient")

    reached = comparison.upstream.leaves
    for view, twin in pairs:
        notes = notes_of(twin)
        comparison.compared.add(view.id)
        if view.grad is not None and id(twin) in reached:
            notes.grad_made = (comparison.site, step)
        if twin in tainted:
            tensors.adopt_grad(comparison, view, twin)
        else:
            tensors.check_grad(comparison, notes.name or f"({notes.origin})", view, twin, tolerance)
