"""Copies of the program's tensors, made from what TrackedTensors.cs and TensorReader.cs write."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeAlias

import torch

from sharpcheck.capture.trace.tensors import unexpanded
from sharpcheck.engine.twins.dimension_names import HAS_NAMED_TENSORS
from sharpcheck.model import events

Place: TypeAlias = Callable[[torch.device], torch.device]
"""The checker's device for one of the program's."""

# As libtorch numbers them.
_DEVICE_TYPES = {0: "cpu", 1: "cuda", 13: "mps", 14: "meta"}
DTYPES = {
    **dict(enumerate((torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64))),
    **dict(enumerate((torch.float16, torch.float32, torch.float64), 5)),
    **dict(enumerate((torch.complex32, torch.complex64, torch.complex128, torch.bool), 8)),
    15: torch.bfloat16,
    **dict(enumerate((torch.uint16, torch.uint32, torch.uint64), 27)),
}


class TensorCopies:
    """A copy is never written. A tensor that changes gets a new one, and tensors with the same bytes share one."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self.blobs: dict[int, Any] = {}
        self.views: dict[int, events.TensorView] = {}
        self.homes: dict[int, torch.device] = {}
        """The device that the program has each on."""
        self._parameters: dict[int, events.TensorView] = {}

    def update(self, change: Sequence[Any]) -> bool:
        """False if the values could not be had, so that the copy only stands in for them."""
        identity, storage, requires_grad, is_leaf, is_inference, grad, _, (kind, index, dense, form) = change
        home = self.homes[identity] = _device(kind, index)
        is_read = dense is not None and dense[0] in DTYPES and kind in _DEVICE_TYPES
        data = self._dense(dense, home) if is_read else torch.zeros((), device="cpu")
        if home.type == "cuda" and is_read:
            data = _moved(data, self._place(home))
        if form is not None and is_read:
            data = self._in_form(data, *form)
        if is_inference:
            with torch.inference_mode():
                data = data.clone()
        self.views[identity] = events.TensorView(identity, storage, data, requires_grad, is_leaf, self.views.get(grad))
        self._parameters.pop(identity, None)
        return is_read

    def as_parameter(self, identity: int) -> events.TensorView | None:
        """One tensor may be held both by a Parameter and by a plain Tensor."""
        view = self._parameters.get(identity)
        if view is None and identity:
            view = self._parameters[identity] = replace(self.views[identity], is_parameter=True)
        return view

    def array(self, dtype: int, shape: list[int], blob: int) -> torch.Tensor:
        if 0 in shape:
            return torch.empty(shape, dtype=DTYPES[dtype], device="cpu")
        return torch.frombuffer(self.blobs[blob], dtype=DTYPES[dtype]).view(shape)

    def forget(self, identities: Sequence[int]) -> None:
        for identity in identities:
            for known in (self.views, self.homes, self._parameters):
                known.pop(identity, None)

    def _dense(self, dense: Sequence[Any], home: torch.device) -> torch.Tensor:
        dtype, shape, strides, blob, is_conj, is_neg = dense
        if not blob:
            return torch.empty_strided(
                shape, strides, dtype=DTYPES[dtype], device="meta" if home.type == "meta" else "cpu"
            )
        data = torch.frombuffer(self.blobs[blob], dtype=DTYPES[dtype]).as_strided(shape, strides)
        data = data.conj() if is_conj else data
        return data._neg_view() if is_neg else data

    def _in_form(self, data: torch.Tensor, form: str, *details: Any) -> torch.Tensor:
        if form == "sparse":
            return data.to_sparse()
        if form == "named":
            return data.refine_names(*(name or None for name in details)) if HAS_NAMED_TENSORS else data
        if form == "per tensor":
            return torch._make_per_tensor_quantized_tensor(data.contiguous(), *details)
        axis, *parts = details
        scales, zero_points = (self._dense(part, data.device) for part in parts)
        return torch._make_per_channel_quantized_tensor(data.contiguous(), scales, zero_points, axis)


@cache
def _device(kind: int, index: int) -> torch.device:
    name = _DEVICE_TYPES.get(kind, "cpu")
    return torch.device(name, index) if index >= 0 else torch.device(name)


def _moved(data: torch.Tensor, device: torch.device) -> torch.Tensor:
    """An expanded tensor stays one, since it may stand for far more elements than it holds."""
    if 0 not in data.stride():
        return data.to(device)
    return data.as_strided(unexpanded(data.shape, data.stride()), data.stride()).to(device).expand(data.shape)
