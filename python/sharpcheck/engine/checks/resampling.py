"""Where an image is sampled at the nearest pixel, or rounded to bytes, a last bit can change a pixel."""

from collections.abc import Callable
from itertools import product
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from sharpcheck.engine.checks import values
from sharpcheck.engine.mapping.twin_call import TwinCall
from sharpcheck.engine.twins.coroutine import Finished, attempt

_ROUNDING = values.rounding_of(torch.float32)


def is_within_rounding(call: TwinCall, csharp: torch.Tensor, pytorch: torch.Tensor) -> bool:
    """Whether each element is among those that torchvision gives with its coordinates and values rounded otherwise."""
    if not (call.rule.is_vision and call.is_inline) or call.invocation.get("inplace"):
        return False
    low = high = pytorch
    for signs in product((-1, 1), repeat=3):
        with _Nudged(*signs):
            rerun = attempt(lambda: call.rerun(torch.clone))
        if not isinstance(rerun, Finished) or getattr(rerun.result, "shape", None) != pytorch.shape:
            return False
        low, high = low.minimum(rerun.result.cpu()), high.maximum(rerun.result.cpu())
    return values.gap(csharp, csharp.clamp(low, high), values.Tolerance()) is None


class _Nudged(TorchFunctionMode):
    def __init__(self, right: int, down: int, up: int) -> None:
        super().__init__()
        self._shift, self._factor = (right * _ROUNDING, down * _ROUNDING), 1 + up * _ROUNDING

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, arguments: Any = (), named: dict[str, Any] | None = None
    ) -> Any:
        if function is torch.nn.functional.grid_sample:
            image, grid, *rest = arguments
            arguments = (image, grid + grid.new_tensor(self._shift), *rest)
        elif _makes_whole(function, arguments):
            arguments = (arguments[0] * self._factor, *arguments[1:])
        return function(*arguments, **named or {})


def _makes_whole(function: Callable[..., Any], arguments: Any) -> bool:
    is_cast = function is torch.Tensor.to and any(each is torch.uint8 for each in arguments)
    return (is_cast or function is torch.round) and arguments[0].is_floating_point()
