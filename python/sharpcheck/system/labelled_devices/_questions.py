"""Makes the members that ask where a tensor is, or depend on that, read its label."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from sharpcheck.system.labelled_devices._labels import CPU, base, decided_label_of, is_gpu, label_of, tensors_in

_C: Any = torch._C
_group_by_real_device = _C._group_tensors_by_device_and_dtype
_make_grads = torch.autograd._make_grads


class _Member(property):
    """Importing dynamo asks each of a tensor's members for the class that defines it."""

    __objclass__ = Tensor


def patch() -> None:
    members: dict[Any, dict[str, Any]] = {
        Tensor: {
            "device": _Member(_device),
            "is_cuda": _Member(lambda tensor: decided_label_of(tensor) is not CPU),
            "is_cpu": _Member(lambda tensor: decided_label_of(tensor) is CPU and base.is_cpu.__get__(tensor)),
            "grad": _Member(_grad, _set_grad, base.grad.__delete__),
            "data": _Member(base.data.__get__, _set_data),
        },
        torch.UntypedStorage: {"device": _Member(_storage_device)},
        _C: {"_group_tensors_by_device_and_dtype": _group_by_device},
        torch.autograd: {"_make_grads": _make_grads_beside},
    }
    for owner, replacements in members.items():
        for name, member in replacements.items():
            setattr(owner, name, member)


def _device(tensor: Tensor) -> torch.device:
    label = decided_label_of(tensor)
    return base.device.__get__(tensor) if label is CPU else label


def _storage_device(storage: Any) -> Any:
    return storage.label if is_gpu(storage.label) else _C.StorageBase.device.__get__(storage)


def _grad(tensor: Tensor) -> Tensor | None:
    grad: Tensor | None = base.grad.__get__(tensor)
    if grad is not None:
        decided_label_of(grad, otherwise=label_of(tensor))
    return grad


def _set_grad(tensor: Tensor, grad: Any) -> None:
    if isinstance(grad, Tensor) and grad.dtype == tensor.dtype and (theirs := grad.device) != (ours := tensor.device):
        if theirs.type != ours.type:
            raise RuntimeError(
                f"attempting to assign a gradient with device type '{theirs.type}' to a tensor with device type "
                f"'{ours.type}'. Please ensure that the gradient and the tensor are on the same device"
            )
        raise RuntimeError(
            f"attempting to assign a gradient located on device with index '{theirs.index}' to a tensor located on "
            f"device with index '{ours.index}'. Please ensure that the gradient and the tensor are on the same device"
        )
    base.grad.__set__(tensor, grad)


def _set_data(tensor: Tensor, data: Tensor) -> None:
    if tensor.is_leaf:
        # An undecided grad belongs on the device that the tensor is leaving.
        _grad(tensor)
    base.data.__set__(tensor, data)


def _make_grads_beside(outputs: Any, grads: Any, *args: Any, **kwargs: Any) -> Any:
    """The grads that a backward starts from. Autograd moves a scalar to its output's device, and refuses others."""
    made = list(_make_grads(outputs, grads, *args, **kwargs))
    for at, (output, grad) in enumerate(zip(outputs, made, strict=False)):
        if isinstance(output, Tensor) and grad is not None and grad.device != output.device:
            if grad.dim():
                raise RuntimeError(
                    f"invalid gradient at index {at} - expected device {output.device} but got {grad.device}"
                )
            made[at] = grad.to(output.device)
    return tuple(made)


def _group_by_device(lists: Any, with_indices: bool = False) -> dict[tuple[torch.device, torch.dtype], Any]:
    """For the optimizers, and for clipping."""
    rows = defaultdict(list)
    for at, first in enumerate(lists[0]):
        row = tensors_in(each[at] for each in lists if each)
        if any(each.device != first.device and not (each.is_cpu and each.numel() == 1) for each in row):
            raise RuntimeError(
                "Tensors of the same index must be on the same device and the same dtype except `step` tensors that "
                "can be CPU and float32/64 notwithstanding"
            )
        rows[first.device].append(at)
    groups = {}
    for device, places in rows.items():
        chosen = [[each[at] for at in places] if each else [] for each in lists]
        for (_, dtype), (group, indices) in _group_by_real_device(chosen, with_indices).items():
            groups[device, dtype] = group, [places[at] for at in indices]
    return groups or _group_by_real_device(lists, with_indices)
