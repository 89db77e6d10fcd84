"""How far apart the two sides are. It must be asked before the checks make close values equal."""

import math
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy
import torch

from sharpcheck.engine.numerics import as_array, errors_of
from sharpcheck.engine.twins import kernels
from sharpcheck.model import events

Pair: TypeAlias = tuple[events.TensorView | None, torch.Tensor | None]
"""A side that is None counts as zeros, as a missing gradient does."""


def relative_error(pairs: Iterable[Pair]) -> float | None:
    """The largest difference, as a share of the largest value on either side. None if nothing can be compared."""
    comparable = [pair for pair in pairs if _is_comparable(*pair)]
    if not comparable:
        return None
    difference = max(_difference(*pair) for pair in comparable)
    if difference in (0, math.inf):
        return difference
    sides = (side for pair in comparable for side in _sides(*pair))
    return difference / (max(map(_largest, sides)) or difference)


def pairs_in(csharp: events.Value, pytorch: object) -> Iterator[Pair]:
    if isinstance(csharp, events.TensorView) and isinstance(pytorch, torch.Tensor):
        yield csharp, pytorch
    elif isinstance(csharp, list | tuple) and isinstance(pytorch, list | tuple) and len(csharp) == len(pytorch):
        for pair in zip(csharp, pytorch, strict=True):
            yield from pairs_in(*pair)


def number_in(tensor: torch.Tensor | None) -> float | None:
    is_number = tensor is not None and tensor.is_floating_point() and _has_values(tensor) and tensor.numel() == 1
    return float(as_array(tensor).item()) if tensor is not None and is_number else None


def _is_comparable(view: events.TensorView | None, twin: torch.Tensor | None) -> bool:
    sides = _sides(view, twin)
    return bool(sides) and all(map(_has_values, sides)) and sides[0].shape == sides[-1].shape


def _sides(view: events.TensorView | None, twin: torch.Tensor | None) -> list[torch.Tensor]:
    return [side for side in (None if view is None else view.data, twin) if side is not None]


def _has_values(tensor: torch.Tensor) -> bool:
    return not (tensor.is_meta or tensor.is_nested) and tensor.numel() > 0


def _difference(view: events.TensorView | None, twin: torch.Tensor | None) -> float:
    if view is None or twin is None:
        return _largest(_sides(view, twin)[0])
    if kernels.current.agrees(view.id, view.data, view.requires_grad, twin):
        return 0.0
    return float(errors_of(as_array(view.data), as_array(twin)).max())


def _largest(tensor: torch.Tensor) -> float:
    """The largest finite magnitude, of any dtype."""
    sizes = numpy.abs(as_array(tensor))
    return float(sizes.max(initial=0, where=numpy.isfinite(sizes)))
