"""How far apart two sets of numbers are. Each check decides how much of that it allows."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy
import torch
from numpy.typing import NDArray

from sharpcheck.engine.twins.dimension_names import unnamed

Array: TypeAlias = NDArray[Any]

_SAMPLE = 50_000
_NOT_IN_NUMPY = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}


def as_array(tensor: torch.Tensor) -> Array:
    """Its values, whatever its device and layout. It may share the tensor's memory."""
    tensor = unnamed(tensor.detach())
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    return tensor.to("cpu", _NOT_IN_NUMPY.get(tensor.dtype, tensor.dtype)).numpy(force=True)


def errors_of(one: Array, other: Array) -> Array:
    """For each element. NaN equals NaN, and differs from any number by infinity."""
    wide = numpy.complex128 if numpy.iscomplexobj(one) or numpy.iscomplexobj(other) else numpy.float64
    with numpy.errstate(all="ignore"):
        errors: Array = numpy.abs(numpy.subtract(one, other, dtype=wide))
    if numpy.isnan(errors).any():
        is_same = (one == other) | (numpy.isnan(one) & numpy.isnan(other))
        errors = numpy.where(is_same, 0, numpy.where(numpy.isnan(errors), numpy.inf, errors))
    return errors


@dataclass(frozen=True)
class Worst:
    """The element that is furthest off, among those that are off by more than is allowed."""

    index: list[int]
    one: Any
    other: Any
    count: int
    size: int
    is_of_a_part: bool = False
    """The search has stopped after `size` elements."""

    @property
    def summary(self) -> str:
        size = f"the first {self.size}" if self.is_of_a_part else self.size
        return f"{self.count} of {size} elements, the worst at {self.index}" if self.size > 1 else ""


def worst_of(one: Array, other: Array, errors: Array, allowed: Array | float = 0.0) -> Worst | None:
    """None if the two are close. All have one shape."""
    is_off = errors > allowed
    if not (count := int(numpy.count_nonzero(is_off))):
        return None
    at = int(numpy.argmax(numpy.where(is_off, errors, -1)))
    index = [int(each) for each in numpy.unravel_index(at, one.shape)]
    return Worst(index, one.flat[at].item(), other.flat[at].item(), count, one.size)


def sample_of(values: Array) -> Array:
    """Enough of the elements to tell their distribution, as a copy."""
    flat = values.reshape(-1)
    flat = numpy.stack([flat.real, flat.imag], axis=1).reshape(-1) if numpy.iscomplexobj(flat) else flat
    return flat[:: math.ceil(flat.size / _SAMPLE) or 1].astype(numpy.float64)


def ks_distance(sample: Array, ordered: Array) -> float:
    """The Kolmogorov-Smirnov statistic of two samples. The second is sorted, since it may serve many times."""
    own = numpy.sort(sample)
    gaps = (
        own.searchsorted(own, "right") / own.size - ordered.searchsorted(own, "right") / ordered.size,
        own.searchsorted(own, "left") / own.size - ordered.searchsorted(own, "left") / ordered.size,
    )
    return float(numpy.abs(gaps).max())


def ks_limit(size: int, other_size: int, false_alarm_rate: float) -> float:
    """The distance that two samples of one distribution exceed only this often."""
    return math.sqrt(math.log(2 / false_alarm_rate) / 2 * (1 / size + 1 / other_size))
