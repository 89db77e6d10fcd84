"""The ways to make a tensor or a storage on a GPU that do not reach the dispatcher with their device."""

from functools import partial, partialmethod
from typing import Any

import torch
from torch import Tensor
from torch.utils._device import DeviceContext
from torch.utils._pytree import tree_map_only

from sharpcheck.system.devices import _storage
from sharpcheck.system.labelled_devices._activation import activate
from sharpcheck.system.labelled_devices._labels import CPU, base, decided_label_of, label_for, set_label
from sharpcheck.system.labelled_devices._moves import moved, replace

_C: Any = torch._C


def patch() -> None:
    for name in ("tensor", "as_tensor", "asarray"):
        replace(torch, name, partial(_from_data, getattr(torch, name)))
    replace(torch, "sparse_coo_tensor", partial(_sparse, torch.sparse_coo_tensor))
    for name in ("new_tensor", "new"):
        replace(Tensor, name, partial(_from_data, getattr(base, name)))
    context_class: Any = DeviceContext
    context_class.__torch_function__ = partialmethod(_with_default_device, DeviceContext.__torch_function__)
    storage_class: Any = torch.UntypedStorage
    storage_class.__new__ = staticmethod(_storage.new)


def _with_default_device(
    context: DeviceContext, original: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """A factory would hold the default device against the one that its `out` really has, which is the CPU."""
    if kwargs and context.device.type == "cuda" and getattr(kwargs.get("out"), "is_cuda", False):
        return function(*args, **kwargs)
    return original(context, function, types, args, kwargs)


def _from_data(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """With no device given, these take that of a tensor among their arguments."""
    sources = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
    device = kwargs.get("device")
    label = label_for(device) if device is not None else decided_label_of(sources[0]) if sources else CPU
    if label is not CPU:
        activate()
        kwargs = kwargs | ({} if device is None else {"device": CPU})
    result = function(*args, **kwargs)
    if any(_C._is_alias_of(result, each) for each in sources) or result.grad_fn is not None:
        return moved(result, label)
    if label is not CPU and not result.is_sparse and not result.untyped_storage().resizable():
        # The memory is that of an array or a buffer.
        return moved(result.detach(), label).requires_grad_(result.requires_grad)
    return set_label(result, label)


def _sparse(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """With no device given, it takes that of its values."""
    values, device = args[1] if len(args) > 1 else kwargs.get("values"), kwargs.get("device")
    label = label_for(device) if device is not None else decided_label_of(values) if isinstance(values, Tensor) else CPU
    args, kwargs = tree_map_only(Tensor, lambda each: moved(each, label), (args, kwargs))
    if label is CPU:
        return function(*args, **kwargs)
    activate()
    return set_label(function(*args, **kwargs | {"device": CPU}), label)
