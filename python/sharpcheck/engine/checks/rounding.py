"""Widens the tolerance for a tensor that has failed it, by as much as rounding can be shown to account for."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TypeAlias

import torch

from sharpcheck.engine.checks import values
from sharpcheck.engine.mapping import Effect
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.mapping.twin_call import TwinCall
from sharpcheck.engine.twins import doubts
from sharpcheck.engine.twins.coroutine import Finished, attempt
from sharpcheck.engine.twins.insides import TF32_ROUNDING
from sharpcheck.engine.twins.registry import modules_in, tensors_in

Convert: TypeAlias = Callable[[torch.Tensor], torch.Tensor]

# Two float32 routes to a result may each be some times further from the exact one than the other is.
_NOISE_FACTOR = 8
# These two are measured in the worst case: with truncation, and with every kink crossed.
_WORST_CASE_FACTOR = 2
# A GPU adds in another order, and approximates some functions.
_GPU_ROUNDING = 1e-4
# A rerun that is further off than this has drawn other numbers.
_MOST_NOISE_WITH_DRAWS = 1e-3
_TF32_DROPPED_BITS = 13


class Rounding:
    """For one call."""

    def __init__(self, call: TwinCall, reach: doubts.Reach) -> None:
        self._call, self._reach = call, reach
        self._twin_globals = call.invocation.twin_globals
        self._reruns: dict[Convert, list[torch.Tensor]] = {}

    def widened(self, tolerance: values.Tolerance, twin: torch.Tensor, leaf: torch.Tensor | None) -> values.Tolerance:
        """If the twin is a gradient, `leaf` is whose."""
        call, platform = self._call, self._twin_globals.platform
        if not values.rounding_of(twin.dtype):
            return tolerance
        is_forward = call.rule.effect is Effect.COMPUTE and leaf is None
        can_rerun = is_forward and self._is_repeatable() and self._place_of(twin) is not None
        wider = replace(tolerance, noise=self._noise_in(twin) if can_rerun else 0.0)
        if not platform.has_other_kernels:
            return wider

        uses_tf32 = call.insides.uses_tf32 if call.insides else doubts.Kind.TF32 in self._reach.unmeasured
        is_single = twin.dtype.to_real() is torch.float32
        involved = (twin, *tensors_in(call.invocation.inputs))
        if uses_tf32:
            wider.rounding = TF32_ROUNDING
        elif is_single and platform.has_real_gpus and any(map(self._twin_globals.is_on_gpu, involved)):
            wider.rounding = _GPU_ROUNDING
        if tolerance.scale is None and is_forward and (uses_tf32 or not can_rerun):
            wider.scale = cache(lambda: max(values.largest(twin), _spread_beside(twin, call.invocation.receiver)))
        if uses_tf32 and can_rerun:
            wider.noise += _WORST_CASE_FACTOR * self._moved_by(_as_tf32, twin)
        if (change := self._reach.by_kinks.get(id(leaf))) is not None:
            wider.noise += _WORST_CASE_FACTOR * values.largest(change)
        return wider

    def _is_repeatable(self) -> bool:
        call, meaning = self._call, meaning_of(self._call.invocation.site)
        can_redraw = self._twin_globals.platform.has_other_kernels and meaning.runs_module
        has_same_draws = not call.draws or (can_redraw and not self._twin_globals.draws_elsewhere)
        return call.is_inline and has_same_draws and not meaning.is_in_place

    def _place_of(self, twin: torch.Tensor) -> int | None:
        """Among the results."""
        made = tensors_in(self._call.state.result) if isinstance(self._call.state, Finished) else []
        return next((at for at, each in enumerate(made) if each is twin), None)

    def _noise_in(self, twin: torch.Tensor) -> float:
        """A float64 rerun shows how much of a result is rounding."""
        is_wide, inputs = twin.dtype.to_real() is torch.float64, tensors_in(self._call.invocation.inputs)
        if is_wide and any(each.dtype.to_real() is torch.float32 for each in inputs):
            # Either side may work on a float32 input in float32, before it meets the float64 ones.
            return values.rounding_of(torch.float32) * values.largest(twin)
        noise = self._moved_by(_as_float64, twin)
        is_other_draw = self._call.draws and noise > _MOST_NOISE_WITH_DRAWS * values.largest(twin)
        return 0.0 if is_other_draw else _NOISE_FACTOR * noise

    def _moved_by(self, convert: Convert, twin: torch.Tensor) -> float:
        moved = dict(enumerate(self._rerun(convert))).get(self._place_of(twin) or 0)
        return values.largest(moved - twin.detach()) if moved is not None and moved.shape == twin.shape else 0.0

    def _rerun(self, convert: Convert) -> list[torch.Tensor]:
        if convert not in self._reruns:
            rerun = attempt(lambda: self._call.rerun(convert))
            self._reruns[convert] = tensors_in(rerun.result) if isinstance(rerun, Finished) else []
        return self._reruns[convert]


def _spread_beside(twin: torch.Tensor, receiver: object) -> float:
    """A running mean may be all cancellation, and has the rounding of the values that were averaged."""
    for module in modules_in(receiver) if isinstance(receiver, torch.nn.Module) else ():
        if module._buffers.get("running_mean") is twin and (variance := module._buffers.get("running_var")) is not None:
            return math.sqrt(values.largest(variance))
    return 0.0


def _as_float64(tensor: torch.Tensor) -> torch.Tensor:
    is_real_or_complex = tensor.is_floating_point() or tensor.is_complex()
    return tensor.to(dtype=torch.promote_types(tensor.dtype, torch.float64) if is_real_or_complex else None, copy=True)


def _as_tf32(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype is not torch.float32 or tensor.layout is not torch.strided:
        return tensor.clone()
    return (tensor.view(torch.int32) >> _TF32_DROPPED_BITS << _TF32_DROPPED_BITS).view(torch.float32)
