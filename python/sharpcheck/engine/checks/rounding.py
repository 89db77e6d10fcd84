"""Widens the tolerance for a tensor that has failed it, by as much as rounding can be shown to account for."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import torch

from sharpcheck.engine.checks import values
from sharpcheck.engine.mapping import Effect
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.mapping.twin_call import TwinCall
from sharpcheck.engine.twins import doubts
from sharpcheck.engine.twins.coroutine import Finished, attempt
from sharpcheck.engine.twins.insides import TF32_ROUNDING
from sharpcheck.engine.twins.registry import tensors_in

type Convert = Callable[[torch.Tensor], torch.Tensor]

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
        can_rerun = is_forward and call.is_inline and not meaning_of(call.invocation.site).is_in_place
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
            wider.scale = cache(lambda: values.largest(twin))
        if uses_tf32 and can_rerun:
            wider.noise += _WORST_CASE_FACTOR * self._moved_by(_as_tf32, twin)
        if (change := self._reach.by_kinks.get(id(leaf))) is not None:
            wider.noise += _WORST_CASE_FACTOR * values.largest(change)
        return wider

    def _noise_in(self, twin: torch.Tensor) -> float:
        """A float64 rerun shows how much of a result is rounding."""
        inputs = tensors_in(self._call.invocation.inputs)
        is_mixed = twin.dtype.to_real() is torch.float64 and any(
            each.dtype.to_real() is torch.float32 for each in inputs
        )
        if is_mixed and not self._call.draws and self._place_of(twin) is not None:
            # Either side may work on a float32 input in float32, before it meets the float64 ones.
            return values.rounding_of(torch.float32) * values.largest(twin)
        return _NOISE_FACTOR * self._moved_by(_as_float64, twin)

    def _place_of(self, twin: torch.Tensor) -> int | None:
        """Among the results and then the inputs. With the program's own kernels, only a result has noise."""
        call = self._call
        if not isinstance(call.state, Finished):
            return None
        inputs = call.invocation.inputs if self._twin_globals.platform.has_other_kernels else []
        return next((at for at, each in enumerate(tensors_in([call.state.result, inputs])) if each is twin), None)

    def _moved_by(self, convert: Convert, twin: torch.Tensor) -> float:
        call, place = self._call, self._place_of(twin)
        can_redraw = self._twin_globals.platform.has_other_kernels and meaning_of(call.invocation.site).runs_module
        if place is None or (call.draws and (self._twin_globals.draws_elsewhere or not can_redraw)):
            return 0.0
        assert isinstance(call.state, Finished)
        # A rerun starts from the state that the call has left, so state is measured against another rerun.
        is_result = place < len(tensors_in(call.state.result))
        plain = [twin.detach()] if is_result else self._rerun(torch.clone)[place : place + 1]
        moved = self._rerun(convert)[place : place + 1]
        if not (plain and moved and plain[0].shape == moved[0].shape):
            return 0.0
        distance = values.largest(moved[0] - plain[0])
        is_other_draw = (
            call.draws and convert is _as_float64 and distance > _MOST_NOISE_WITH_DRAWS * values.largest(twin)
        )
        return 0.0 if is_other_draw else distance

    def _rerun(self, convert: Convert) -> list[torch.Tensor]:
        if convert not in self._reruns:
            rerun = attempt(lambda: self._call.rerun(convert))
            self._reruns[convert] = tensors_in(rerun.result) if isinstance(rerun, Finished) else []
        return self._reruns[convert]


def _as_float64(tensor: torch.Tensor) -> torch.Tensor:
    is_real_or_complex = tensor.is_floating_point() or tensor.is_complex()
    return tensor.to(dtype=torch.promote_types(tensor.dtype, torch.float64) if is_real_or_complex else None, copy=True)


def _as_tf32(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype is not torch.float32 or tensor.layout is not torch.strided:
        return tensor.clone()
    return (tensor.view(torch.int32) >> _TF32_DROPPED_BITS << _TF32_DROPPED_BITS).view(torch.float32)
