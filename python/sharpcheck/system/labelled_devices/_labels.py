"""Which device a tensor is said to be on. The label is on its storage, so views and `.data` share it."""

import threading
from collections.abc import Iterable
from typing import Any, NoReturn

import torch
from torch import Tensor

CPU = torch.device("cpu")
UNDECIDED = torch.device("cpu", 0)
"""The label of what PyTorch's C++ makes on "the device of that tensor", which it takes for the CPU.

Such a tensor joins the first device that it meets. Labels are compared by identity.
"""

gpus: list[torch.device] = []
base: Any = torch._C.TensorBase
_functorch: Any = torch._C._functorch
_storage_of = base.untyped_storage


class _Current(threading.local):
    index = 0


current = _Current()


def gpu(index: int | None = None) -> torch.device:
    """The label of that GPU, or of this thread's current one."""
    if not gpus:
        raise RuntimeError("No CUDA GPUs are available")
    if index is None or index < 0:
        return gpus[current.index]
    if index >= len(gpus):
        raise RuntimeError(
            f"CUDA error: invalid device ordinal\ncuda:{index} was asked for, and the last virtual GPU is {gpus[-1]}."
        )
    return gpus[index]


def label_for(device: Any) -> torch.device:
    """For anything that names a device. Where nothing is labelled, as on `meta`, it is the CPU's."""
    if isinstance(device, int):
        return gpu(device)
    device = torch.device(device)
    return gpu(device.index) if device.type == "cuda" else CPU


def label_of(tensor: Tensor) -> torch.device:
    try:
        label: torch.device = _storage_of(tensor).label
    except RuntimeError:
        parts = _parts_of(tensor)
        return label_of(parts[0]) if parts else CPU
    return label


def set_label(tensor: Tensor, label: torch.device) -> Tensor:
    try:
        if base.is_cpu.__get__(tensor):
            _storage_of(tensor).label = label
    except RuntimeError:
        for part in _parts_of(tensor):
            set_label(part, label)
    return tensor


def decided_label_of(tensor: Tensor, otherwise: torch.device = CPU) -> torch.device:
    if (label := label_of(tensor)) is UNDECIDED:
        set_label(tensor, label := otherwise)
    return label


def is_gpu(label: torch.device) -> bool:
    return label is not CPU and label is not UNDECIDED


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    """Among an op's arguments or results, each of which may be a list."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += [each for each in value if isinstance(each, Tensor)]
    return found


def refuse_as_unsupported(subject: str) -> NoReturn:
    raise NotImplementedError(f"{subject} is not supported on virtual GPUs that are only labels.")


def require_supported_form(tensor: Tensor) -> None:
    if tensor.is_quantized or tensor.layout not in (torch.strided, torch.sparse_coo):
        refuse_as_unsupported("A quantized tensor, or a sparse one in another layout than COO,")


def _parts_of(tensor: Tensor) -> list[Tensor]:
    """What holds the values of a tensor that has no storage."""
    if _functorch.is_functorch_wrapped_tensor(tensor):
        return [_functorch.get_unwrapped(tensor)]
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch._C._AutoDispatchBelowAutograd():
        return [tensor._values(), tensor._indices()] if tensor.is_sparse else []
