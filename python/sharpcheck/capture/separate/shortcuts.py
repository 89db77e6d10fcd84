"""Quick comparisons for the copies that the separate capture makes. They use native code only if it is there."""

import weakref
from contextlib import suppress
from typing import Any

import torch

from sharpcheck.capture.bridge.tensor_views import load_tensor_views
from sharpcheck.engine.checks.values import same_bits
from sharpcheck.engine.twins.dimension_names import has_names
from sharpcheck.engine.twins.kernels import Kernels
from sharpcheck.model.errors import InstallationError
from sharpcheck.system import devices

# Smaller ones, and vectors such as BatchNorm's statistics, which change with no new version, are always read.
_FEWEST_REMEMBERED_ELEMENTS = 4096
_AGREED_WITH = "_sharpcheck_agreed_with"


class _InPython(Kernels):
    def agrees(self, view: int, data: torch.Tensor, requires_grad: bool, twin: torch.Tensor, /) -> bool:
        ours = (requires_grad, data.dtype, data.device, data.shape, data.layout, torch.strided)
        theirs = (twin.requires_grad, twin.dtype, twin.device, twin.shape, twin.layout, twin.layout)
        is_plain = not (twin.is_meta or twin.is_quantized or has_names(data) or has_names(twin))
        return ours == theirs and is_plain and same_bits(data, twin.detach())


class Shortcuts:
    """A copy is never written, so a large one that has agreed does so until its twin is written."""

    def __init__(self) -> None:
        base: Any = _InPython()
        if devices.installed_count() is not None:
            with suppress(InstallationError, ImportError):
                base = load_tensor_views()
                base.read_gpus_in_place()
        self._agrees, self._overwrite = base.agrees, base.overwrite
        self.is_zero, self.excess, self.largest = base.is_zero, base.excess, base.largest
        self.median_exceeds, self.generator_marks = base.median_exceeds, base.generator_marks
        self.share, self.digest, self.drop_values = base.share, base.digest, base.drop_values

    def agrees(self, view: int, data: torch.Tensor, requires_grad: bool, twin: torch.Tensor, /) -> bool:
        if (
            data.numel() < _FEWEST_REMEMBERED_ELEMENTS
            or not view
            or data.dim() < 2
            or twin.layout is not torch.strided
            or twin.is_inference()
        ):
            return bool(self._agrees(view, data, requires_grad, twin))
        now = (twin._version, twin.data_ptr(), twin.shape, twin.stride(), requires_grad, twin.requires_grad)
        known = vars(twin).get(_AGREED_WITH)
        if known is not None and known[0]() is data and known[1] == now:
            return True
        if is_same := bool(self._agrees(view, data, requires_grad, twin)):
            vars(twin)[_AGREED_WITH] = (weakref.ref(data), now)
        return is_same

    def overwrite(self, view: int, twin: torch.Tensor, data: torch.Tensor, /) -> bool:
        """That leaves the twin's version as it was."""
        vars(twin).pop(_AGREED_WITH, None)
        return bool(self._overwrite(view, twin, data))
