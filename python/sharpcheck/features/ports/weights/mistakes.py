"""Says what has been done to a weight that is not the original's."""

from collections.abc import Mapping
from itertools import permutations

import numpy
import torch

from sharpcheck.features.ports import closeness
from sharpcheck.features.ports.records import Array

_CASTS = {"float16": torch.float16, "bfloat16": torch.bfloat16, "whole numbers": torch.int64}
_MOST_DIMENSIONS = 5
_SAME = 1e-6


def describe(port: Array, original: Array, others: Mapping[str, tuple[Array, Array]], rounding: float) -> str | None:
    """What follows the weight's name in a sentence. `others` has both values of the other weights that differ."""

    def is_same(one: Array, other: Array) -> bool:
        allowed = max(_SAME, rounding) * closeness.largest(other)
        return one.size == other.size and closeness.error_of(one.reshape(-1), other.reshape(-1)) <= allowed

    for name, (its_port, its_original) in others.items():
        if numpy.ptp(port) and is_same(port, its_original):
            return f"is swapped with {name}" if is_same(its_port, original) else f"has the values of {name}"
    for name, dtype in _CASTS.items():
        for side, coarse, fine in (("port", port, original), ("original", original, port)):
            if coarse.any() and numpy.array_equal(torch.tensor(fine).to(dtype).double().numpy(), coarse):
                return f"has been cast to {name} in the {side}, and not in the other"
    if not is_same(numpy.sort(port, axis=None), numpy.sort(original, axis=None)):
        factor = float(numpy.vdot(port, original) / (numpy.vdot(original, original) or 1))
        return f"is the original's times {factor:.4g}" if factor and is_same(port, factor * original) else None
    for order in permutations(range(port.ndim)) if port.ndim <= _MOST_DIMENSIONS else ():
        # The file's elements may have been permuted, or have been read as if they were.
        if is_same(port, original.transpose(order)) or is_same(port.transpose(order), original):
            return "is transposed" if port.ndim == 2 else f"has its dimensions permuted, as {order}"
    for axis in range(port.ndim):
        if is_same(numpy.sort(port, axis), numpy.sort(original, axis)):
            return f"has the original's elements, permuted along dimension {axis}"
    return "has the original's elements, permuted"
