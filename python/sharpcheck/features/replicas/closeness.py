"""Whether two ways of combining the same gradients agree, given that they add in different orders."""

import math
from collections.abc import Sequence

import numpy
import torch

from sharpcheck.engine import numerics
from sharpcheck.engine.checks import values
from sharpcheck.engine.twins.dimension_names import unnamed

# A share is often a C# float, whatever the tensors are.
LEAST_ROUNDING = values.rounding_of(torch.float32)

_NUMBER_ROUNDING = 1e-4
_WEIGHT_ULPS = 4


def cpu_copy(tensor: torch.Tensor) -> torch.Tensor:
    """A copy to compute with: dense, real, on the CPU, and of at least single precision."""
    tensor = unnamed(tensor.detach())
    tensor = tensor if tensor.layout is torch.strided else tensor.to_dense()
    if tensor.is_meta:
        return torch.zeros(tensor.shape, device="cpu")
    is_wide = tensor.is_complex() or tensor.dtype is torch.float64
    tensor = tensor.to("cpu", tensor.dtype if is_wide else torch.float32, copy=True)
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def errors_of(one: numerics.Array, other: numerics.Array) -> numerics.Array:
    """Values that are not finite count as equal: infinities add up to NaN in one order and not in another."""
    errors = numerics.errors_of(one, other)
    is_finite = errors.max(initial=0) < math.inf
    return errors if is_finite else numpy.where(numpy.isfinite(one) | numpy.isfinite(other), errors, 0)


def within(actual: torch.Tensor, expected: torch.Tensor, allowed: float | torch.Tensor = 0.0) -> bool:
    if actual.numel() != expected.numel():
        return False
    actual = actual.reshape(expected.shape)
    if torch.equal(actual, expected):
        return True
    errors = errors_of(numerics.as_array(actual), numerics.as_array(expected))
    limit = numerics.as_array(allowed) if isinstance(allowed, torch.Tensor) else allowed
    return bool((errors <= limit + torch.finfo(torch.float32).tiny).all())


def weight_rounding(weight: torch.Tensor, dtype: torch.dtype) -> float:
    return _WEIGHT_ULPS * torch.finfo(dtype).eps * values.largest(weight) if values.rounding_of(dtype) else 0.0


def write_rounding(before: torch.Tensor, after: torch.Tensor, dtype: torch.dtype, writes: int) -> torch.Tensor:
    """For each element, so that small weights still show an update that large ones round away."""
    limits = torch.finfo(dtype)
    size = torch.maximum(before.abs(), after.abs()).nan_to_num(0, 0, 0).clamp(limits.tiny)
    return size * (writes * limits.eps / 2)


def stored_as(weights: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A master copy may be more precise than the replicas."""
    return weights.to(dtype.to_real()).to(weights.dtype)


def factor_range(actual: torch.Tensor, base: torch.Tensor, allowed: torch.Tensor) -> tuple[float, float] | None:
    """The least and the greatest number that `base` can be multiplied by to give `actual`, if there is any."""
    actual, base, allowed = (each.flatten().double() for each in (actual, base, allowed))
    is_nonzero = base != 0
    if not is_nonzero.any() or not within(actual[~is_nonzero], base[~is_nonzero], allowed[~is_nonzero]):
        return None
    middle, spread = actual[is_nonzero] / base[is_nonzero], allowed[is_nonzero] / base[is_nonzero].abs()
    least, most = float((middle - spread).max()), float((middle + spread).min())
    return (least, most) if least <= most else None


def factor_between(actual: torch.Tensor, base: torch.Tensor, rounding: float, floor: float = 0.0) -> float | None:
    """The number that `base` must be multiplied by to give `actual`, if there is one."""
    if actual.numel() != base.numel():
        return None
    one, other = actual.flatten().double(), base.flatten().double()
    size = float(other @ other)
    factor = float(one @ other) / size if 0 < size < math.inf else math.nan
    return factor if within(one, factor * other, rounding * values.largest(one) + floor) and factor == factor else None


def mix_of(actual: torch.Tensor, parts: Sequence[torch.Tensor], rounding: float) -> list[float] | None:
    """The shares of the parts in `actual`, if it is a mix of them and of no others."""
    matrix, wanted = torch.stack([each.flatten().double() for each in parts], dim=1), actual.reshape(-1, 1).double()
    if len(matrix) <= len(parts) or not (matrix.isfinite().all() and wanted.isfinite().all()):
        return None
    solved = torch.linalg.lstsq(matrix, wanted, rcond=rounding, driver="gelsd")
    is_mix = solved.rank == len(parts) and within(matrix @ solved.solution, wanted, rounding * values.largest(wanted))
    return solved.solution.flatten().tolist() if is_mix else None


def about(one: float, other: float, rounding: float = _NUMBER_ROUNDING) -> bool:
    return math.isclose(one, other, rel_tol=rounding)
