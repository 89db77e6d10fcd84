"""Whether two tensors of one structure hold the same values: bit for bit, or else within rounding."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy
import torch

from sharpcheck.engine import numerics
from sharpcheck.engine.twins import kernels

_BITS = {
    torch.float16: torch.int16,
    torch.bfloat16: torch.int16,
    torch.float32: torch.int32,
    torch.float64: torch.int64,
}

# The relative error that another order of the same operations may give. By the size of a real number, in bytes.
_FLOAT_EPSILON = torch.finfo(torch.float32).eps
_ROUNDING = {8: 1e-11, 4: 64 * _FLOAT_EPSILON}
_HALF_PRECISION_ULPS = 4

# An update comes from a long formula, with some of its scalars in float32 on one side alone.
_UPDATE_ROUNDING = 1e-4
_WEIGHT_ULPS = 4

_MOST_AT_ONCE = 1 << 20


@dataclass(slots=True)
class Tolerance:
    """An element may be off by rounding of itself, plus rounding of `scale`, since sums cancel."""

    scale: Callable[[], float] | None = None
    """None means the tensor's own median magnitude, which a few huge elements do not inflate."""
    scale_name: str = "the median element"
    before: torch.Tensor | None = None
    """If given, what is judged is the change from this."""
    noise: float = 0.0
    """A further allowance: how far rounding has been seen to move this very result."""
    rounding: float = 0.0
    """The relative error of the program's kernels, where that is more than the dtype's."""


@dataclass(frozen=True)
class Gap:
    torchsharp: str
    pytorch: str
    rule: str


def same_bits(one: torch.Tensor, other: torch.Tensor) -> bool:
    if one.is_meta:
        return True
    one, other = _dense(one), _dense(other)
    bits = _BITS.get(one.dtype)
    if bits is None or one.is_neg() or other.is_neg():
        return torch.equal(one, other)
    return torch.equal(one.view(bits), other.view(bits))


def rounding_of(dtype: torch.dtype) -> float:
    if not (dtype.is_floating_point or dtype.is_complex):
        return 0.0
    return _ROUNDING.get(dtype.to_real().itemsize) or _HALF_PRECISION_ULPS * torch.finfo(dtype).eps


def largest(tensor: torch.Tensor) -> float:
    """The largest finite magnitude."""
    if (found := kernels.current.largest(tensor)) is not None:
        return found
    if tensor.numel() == 0 or tensor.is_meta:
        return 0.0
    return float(_dense(tensor).detach().abs().nan_to_num(0, 0, 0).max())


def is_close(csharp: torch.Tensor, pytorch: torch.Tensor, tolerance: Tolerance) -> bool:
    """True only where `gap` would find none. It takes one pass and no memory, and gives up on all but float32."""
    rounding, before = _ROUNDING[4], tolerance.before
    relative = rounding if before is None else max(rounding, _UPDATE_ROUNDING)
    excess = kernels.current.excess(csharp, pytorch, before, relative, _WEIGHT_ULPS * _FLOAT_EPSILON)
    if excess is None:
        return False
    if excess and tolerance.scale is None:
        return kernels.current.median_exceeds(pytorch, excess / rounding)
    return excess == 0 or (tolerance.scale is not None and excess <= rounding * tolerance.scale())


def gap(csharp: torch.Tensor, pytorch: torch.Tensor, tolerance: Tolerance) -> Gap | None:
    """How two tensors that are not bit-equal differ, or None if that is only rounding. NaN equals NaN."""
    one, other = _dense(csharp).detach().cpu(), _dense(pytorch).detach().cpu()
    if other.numel() <= _MOST_AT_ONCE:
        return _describe(*_worst(one, other, tolerance))
    # The comparison takes some fifty bytes for each element.
    shape, one, other = other.shape, one.reshape(-1), other.reshape(-1)
    before = None if tolerance.before is None else tolerance.before.reshape(-1)
    spread = other[:: other.numel() // _MOST_AT_ONCE | 1]
    scale = tolerance.scale() if tolerance.scale else _median(_widened(spread).abs().nan_to_num(0, 0, 0))
    for start in range(0, other.numel(), _MOST_AT_ONCE):
        part = slice(start, start + _MOST_AT_ONCE)
        own = replace(tolerance, scale=lambda: scale, before=None if before is None else before[part])
        worst, rule = (None, "") if same_bits(one[part], other[part]) else _worst(one[part], other[part], own)
        if worst is not None:
            index = [int(each) for each in numpy.unravel_index(start + worst.index[0], shape)]
            return _describe(replace(worst, index=index, size=start + worst.size, is_of_a_part=True), rule)
    return None


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _worst(one: torch.Tensor, other: torch.Tensor, tolerance: Tolerance) -> tuple[numerics.Worst | None, str]:
    """With the rule that has decided."""
    dtype = other.dtype
    if not (rounding := rounding_of(dtype)):
        sides = numerics.as_array(one), numerics.as_array(other)
        return numerics.worst_of(*sides, numpy.not_equal(*sides)), "must be equal"

    rounding = max(rounding, tolerance.rounding)
    one, other = _widened(one), _widened(other)
    size = other.abs().nan_to_num(0, 0, 0)
    scale = _median(size) if tolerance.scale is None else tolerance.scale()
    if tolerance.before is None:
        allowed = rounding * (size + scale) + tolerance.noise
        rule = f"beyond {rounding:.1e} of the element plus {tolerance.scale_name}"
    else:
        before = _widened(tolerance.before.cpu())
        weight = torch.maximum(size, before.abs().nan_to_num(0, 0, 0))
        one, other = one - before, other - before
        relative = max(rounding, _UPDATE_ROUNDING)
        allowed = relative * other.abs().nan_to_num(0, 0, 0) + rounding * scale
        allowed += _WEIGHT_ULPS * torch.finfo(dtype).eps * weight
        rule = f"beyond {relative:.1e} of the update plus {_WEIGHT_ULPS} ulps of the weight"
    sides = numerics.as_array(one), numerics.as_array(other)
    most = numerics.as_array(allowed + torch.finfo(dtype).tiny)
    return numerics.worst_of(*sides, numerics.errors_of(*sides), most), rule


def gap_in_update(csharp: torch.Tensor, pytorch: torch.Tensor, before: torch.Tensor) -> Gap | None:
    """For one parameter alone, with no allowance for the other updates of its step."""
    return gap(csharp, pytorch, Tolerance(lambda: 0.0, before=before))


def same_number(csharp: complex, pytorch: complex, rounding: float) -> bool:
    both_nan = csharp != csharp and pytorch != pytorch
    return csharp == pytorch or both_nan or abs(csharp - pytorch) <= rounding * abs(pytorch) < math.inf


def show_number(number: complex) -> str:
    return f"{number:.9g}" if isinstance(number, float | complex) else str(number)


def _median(size: torch.Tensor) -> float:
    return float(size[size > 0].median()) if size.any() else 0.0


def _describe(worst: numerics.Worst | None, rule: str) -> Gap | None:
    if worst is None:
        return None
    show = show_number if show_number(worst.one) != show_number(worst.other) else repr
    return Gap(show(worst.one), show(worst.other), f"{worst.summary}: {rule}" if worst.summary else rule)


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.device.type == "xla":
        # XLA would compile a graph for each comparison, and cannot view a tensor as another dtype.
        return tensor.detach().cpu()
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.layout == torch.strided else tensor.detach().to_dense()
