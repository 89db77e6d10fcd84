"""How far apart the two sides are. It must be asked before the checks make close values equal."""

import math
from collections.abc import Iterable, Iterator

import torch

from sharpcheck.engine.checks import values
from sharpcheck.engine.twins import kernels
from sharpcheck.model import events

type Pair = tuple[events.TensorView | None, torch.Tensor | None]
"""A side that is None counts as zeros, as a missing grad does."""


def relative_error(pairs: Iterable[Pair]) -> float | None:
    """The largest difference, as a share of the largest value on either side. None if nothing can be compared."""
    comparable = [pair for pair in pairs if _is_comparable(*pair)]
    if not comparable:
        return None
    difference = max(_difference(*pair) for pair in comparable)
    if difference in (0, math.inf):
        return difference
    sides = (side for pair in comparable for side in _sides(*pair))
    return difference / (max(float(_wide(side).abs().nan_to_num(0, 0, 0).max()) for side in sides) or difference)


def pairs_in(csharp: events.Value, pytorch: object) -> Iterator[Pair]:
    if isinstance(csharp, events.TensorView) and isinstance(pytorch, torch.Tensor):
        yield csharp, pytorch
    elif isinstance(csharp, list | tuple) and isinstance(pytorch, list | tuple) and len(csharp) == len(pytorch):
        for pair in zip(csharp, pytorch, strict=True):
            yield from pairs_in(*pair)


def number_in(tensor: torch.Tensor | None) -> float | None:
    is_number = tensor is not None and tensor.is_floating_point() and _has_values(tensor) and tensor.numel() == 1
    return float(_wide(tensor)) if tensor is not None and is_number else None


def _is_comparable(view: events.TensorView | None, twin: torch.Tensor | None) -> bool:
    sides = _sides(view, twin)
    return bool(sides) and all(map(_has_values, sides)) and sides[0].shape == sides[-1].shape


def _sides(view: events.TensorView | None, twin: torch.Tensor | None) -> list[torch.Tensor]:
    return [side for side in (None if view is None else view.data, twin) if side is not None]


def _has_values(tensor: torch.Tensor) -> bool:
    return not (tensor.is_meta or tensor.is_nested) and tensor.numel() > 0


def _difference(view: events.TensorView | None, twin: torch.Tensor | None) -> float:
    if view is None or twin is None:
        return values.largest(_sides(view, twin)[0])
    if kernels.current.agrees(view.id, view.data, view.requires_grad, twin):
        return 0.0
    one, other = _wide(view.data), _wide(twin)
    same = (one == other) | (one.isnan() & other.isnan())
    return float((one - other).abs().nan_to_num(math.inf, math.inf).masked_fill(same, 0).max())


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    """Close floats differ by an exact float, so float32 is wide enough for itself."""
    tensor = tensor.detach()
    tensor = tensor.rename(None) if tensor.has_names() else tensor
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense().cpu()
    if tensor.is_complex():
        return tensor.to(torch.complex128)
    return tensor if tensor.dtype is torch.float32 else tensor.double()
