"""Loads the native code that shows the program's tensors to the checker, in the shared capture."""

import importlib
from functools import cache
from typing import Any

import torch

from sharpcheck.capture import decoding
from sharpcheck.capture.bridge import files
from sharpcheck.model import events
from sharpcheck.system.installation import BUILT


@cache
def load_tensor_views() -> Any:
    files.built_file(BUILT / "tensor_views.so")
    native = importlib.import_module("sharpcheck._built.tensor_views")
    native.describe_with(events.TensorView, _aligned_view)
    native.read_with(decoding.MAKERS)
    return native


def _aligned_view(identity: int, storage: int, data: torch.Tensor, *rest: Any) -> events.TensorView:
    plain = data.rename(None)
    return events.TensorView(identity, storage, torch.complex(plain.real, plain.imag).refine_names(*data.names), *rest)
