"""How far rounding may take replicas apart.

The same calls on the same values give the same bits. So replicas must be exactly equal until they are seen to
be updated in ways that round differently, as when each adds the gradients in its own order.
"""

import torch

from sharpcheck.engine.checks import values
from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.rounds import ReplicaUpdate, Round

_UPDATE_ROUNDING = 1e-4


def may_round_apart(round_: Round, one: ReplicaUpdate, other: ReplicaUpdate) -> bool:
    """Whether two right updates of a parameter's copies could give other bits."""
    if one.device.type != other.device.type or (one.grad is None) != (other.grad is None):
        return True
    lineages = [each.lineage for each in (one, other) if each.lineage is not None and each.lineage.is_reduced]
    if one.grad is None or other.grad is None:
        is_one_formula = one.site is other.site and len(lineages) == 2 and lineages[0].rounding == lineages[1].rounding
        return not is_one_formula or round_.reductions_differ
    if closeness.within(one.grad, other.grad):
        # A kernel takes another path for another layout.
        return one.grad.stride() != other.grad.stride()
    if len(lineages) < 2:
        # These are local steps, whose weights are yet to be averaged.
        return True
    rounding = max(round_.grads.rounding, *(each.rounding for each in lineages))
    size = max(values.largest(one.grad), *(each.size for each in round_.grads.expected))
    return closeness.within(one.grad, other.grad, 2 * rounding * size)


def allowance(previous: Round | None, weights: torch.Tensor) -> float:
    """The rounding of the updates adds up. That of the weights is allowed once, or it would hide any small update."""
    if previous is None or previous.start is None or not previous.parameter.may_drift:
        return 0.0
    earlier = min(previous.drift, previous.drift_limit)
    return earlier + added_by(previous, weights) + closeness.weight_rounding(weights, previous.parameter.twin.dtype)


def added_by(round_: Round, weights: torch.Tensor) -> float:
    """By the round's update, which has led to these weights."""
    if round_.start is None or not round_.parameter.may_drift:
        return 0.0
    return max(_UPDATE_ROUNDING, round_.grads.rounding) * values.largest(weights - round_.start)
