"""Finds the inputs of an activation or a pooling that other rounding could put on the other side of a kink.

The result hardly changes then, but the gradient takes another path. Between calls the twins have the program's very
bits, so this can happen only inside a call that runs several layers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch.autograd.graph import get_gradient_edge

from sharpcheck.engine.twins.doubts import Doubt, Kind

Layer: TypeAlias = Callable[[torch.Tensor], torch.Tensor]

_POINTS: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("relu", "leaky_relu", "prelu", "elu", "selu"), (0.0,)),
    **dict.fromkeys(("hardswish", "hardsigmoid"), (-3.0, 3.0)),
    "relu6": (0.0, 6.0),
}
_POOLS = tuple(f"{kind}max_pool{rank}d" for kind in ("", "adaptive_") for rank in (1, 2, 3))
NAMES = frozenset((*_POINTS, *_POOLS, "hardtanh"))


def doubt_about(function: Any, arguments: tuple[Any, ...], options: dict[str, Any], rounding: float) -> Doubt | None:
    """Before the function is called, since it may work in place."""
    name, source = function.__name__, arguments[0]
    pure = {key: value for key, value in options.items() if key != "inplace"}
    rest = arguments[1:]

    def layer(tensor: torch.Tensor) -> Any:
        return function(tensor, *rest, **pure)

    values = source.detach()
    band = rounding * float(values.float().square().mean().sqrt())
    if name in _POOLS:
        moved = _without_near_winners(layer, values, band)
    else:
        moved = _across(_POINTS.get(name) or (options["min_val"], options["max_val"]), values, band)
    if moved is None:
        return None
    return Doubt(Kind.KINK, get_gradient_edge(source), partial(_change, layer, values.clone(), moved))


def _across(points: tuple[float, ...], values: torch.Tensor, band: float) -> torch.Tensor | None:
    moved = None
    for point in points:
        is_near = (values - point).abs() < band
        if not (count := int(is_near.sum())):
            continue
        # Where many are right on it, as padding is, that is no accident of rounding.
        if 2 * int((values == point).sum()) > count + 1:
            is_near &= values != point
        other_side = torch.where(values > point, point - band, point + band).to(values.dtype)
        moved = torch.where(is_near, other_side, values if moved is None else moved) if is_near.any() else moved
    return moved


def _without_near_winners(pool: Layer, values: torch.Tensor, band: float) -> torch.Tensor | None:
    ones = torch.ones_like(pool(values))
    wins = _gradient(pool, values, ones)
    # A window of zeros comes from a ReLU, which passes on no gradient.
    moved = torch.where((wins != 0) & (values != 0), values - band, values)
    return None if torch.equal(_gradient(pool, moved, ones), wins) else moved


def _change(layer: Layer, values: torch.Tensor, moved: torch.Tensor, grad: torch.Tensor) -> torch.Tensor:
    return _gradient(layer, moved, grad) - _gradient(layer, values, grad)


def _gradient(layer: Layer, values: torch.Tensor, grad: torch.Tensor) -> torch.Tensor:
    with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
        leaf = values.detach().requires_grad_()
        return torch.autograd.grad(layer(leaf), leaf, grad)[0]
