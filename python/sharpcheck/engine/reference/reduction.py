"""How the grads of several devices make the grad of one."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import torch

from sharpcheck.model.errors import UsageError

Reduction: TypeAlias = Literal["mean", "size", "sum"]


def grad_shares(sizes: Sequence[float], reduction: Reduction = "mean") -> list[float]:
    """The factor on each device's grad, given how many samples each had.

    - `mean` gives each the same share, as DDP does. It equals one device's mean loss only if the sizes are equal.
    - `size` weighs each by its samples, and always equals one device's mean loss.
    - `sum` is for a loss that is summed over samples.

    A device with no samples has no share.
    """
    if reduction not in ("mean", "size", "sum"):
        raise UsageError(f"the reduction must be 'mean', 'size' or 'sum', not {reduction!r}")
    if not any(sizes) or min(sizes) < 0:
        raise UsageError(f"the sizes must not be negative, and some device must have a sample; they are {list(sizes)}")
    weights = [float(size if reduction == "size" else size > 0) for size in sizes]
    total = 1.0 if reduction == "sum" else sum(weights)
    return [weight / total for weight in weights]


def reduce_grads(grads: Sequence[torch.Tensor | None], shares: Sequence[float]) -> torch.Tensor | None:
    """The one-device grad of one parameter, on the device of the first grad.

    A missing grad counts as zeros. If all are missing, so is the result, and an optimizer skips the parameter.
    """
    if len(grads) != len(shares):
        raise UsageError(f"there are {len(grads)} grads and {len(shares)} shares; give one share for each grad")
    total = None
    for grad, share in zip(grads, shares, strict=True):
        if grad is not None:
            part = grad.detach() * share
            total = part if total is None else total + part.to(total.device)
    return total
