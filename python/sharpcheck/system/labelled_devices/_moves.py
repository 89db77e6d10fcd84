"""The methods that move a tensor or depend on its device. They are replaced at once, since callers may keep them."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from sharpcheck.system.labelled_devices._activation import activate
from sharpcheck.system.labelled_devices._labels import (
    CPU,
    base,
    decided_label_of,
    gpu,
    is_gpu,
    label_for,
    label_of,
    require_supported_form,
    set_label,
)

_nn: Any = torch._C._nn
_parse_really = _nn._parse_to


def patch() -> None:
    for method in (_to, _cpu, _cuda, _type, _type_as, _get_device, _numpy, _pin_memory, _is_pinned):
        replace(Tensor, method.__name__.removeprefix("_"), method)
    replace(Tensor, "record_stream", lambda tensor, stream: None)
    replace(torch, "get_device", _get_device)
    _nn._parse_to = _parse_to
    storage_class: Any = torch.UntypedStorage
    storage_class.label, storage_class.is_said_pinned = CPU, False


def replace(owner: Any, name: str, function: Callable[..., Any]) -> None:
    """A function mode sees one call, as it does for the original."""

    def replacement(*args: Any, **kwargs: Any) -> Any:
        if has_torch_function(args or (None,)):
            return handle_torch_function(replacement, args, *args, **kwargs)
        return function(*args, **kwargs)

    setattr(owner, name, update_wrapper(replacement, getattr(owner, name)))


def moved(tensor: Tensor, label: torch.device, /, **options: Any) -> Tensor:
    """`options` are those of `to`, without a device."""
    source = decided_label_of(tensor)
    if source is label:
        return base.to(tensor, **options)  # type: ignore[no-any-return]
    activate()
    require_supported_form(tensor)
    result = set_label(base.to(tensor, **options | {"device": CPU, "copy": True}), label)
    if result.grad_fn is not None:
        result.grad_fn.register_hook(partial(_move_back, source))
    return result


def _move_back(source: torch.device, grads: tuple[Tensor | None, ...], _: object) -> tuple[Tensor | None, ...]:
    return tuple(None if grad is None else moved(grad, source) for grad in grads)


def _parse_to(*args: Any, **kwargs: Any) -> Any:
    given = args[0] if args else kwargs.get("device", kwargs.get("tensor"))
    if isinstance(given, int):
        # torch would look for a real accelerator.
        args, kwargs = ((gpu(given), *args[1:]), kwargs) if args else (args, kwargs | {"device": gpu(given)})
    device, *rest = _parse_really(*args, **kwargs)
    return given.device if isinstance(given, Tensor) else device, *rest


def _to(tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
    given = args[0] if args else kwargs.get("device", kwargs.get("other"))
    device: torch.device | str | int
    if isinstance(given, Tensor):
        device, rest = given.device, (given.dtype, *args[1:])
    elif isinstance(given, torch.device | str | int):
        device, rest = given, args[1:]
    else:
        return base.to(tensor, *args, **kwargs)
    label = label_for(device)
    if label is CPU and not (is_gpu(label_of(tensor)) and torch.device(device).type == "cpu"):
        return base.to(tensor, *args, **kwargs)
    options = dict(zip(("dtype", "non_blocking", "copy"), rest, strict=False)) | kwargs
    return moved(tensor, label, **{name: value for name, value in options.items() if name not in ("device", "other")})


def _cpu(tensor: Tensor, **options: Any) -> Any:
    return moved(tensor, CPU, **options) if is_gpu(label_of(tensor)) else base.cpu(tensor, **options)


def _cuda(tensor: Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> Tensor:
    if (label := gpu() if device is None else label_for(device)) is CPU:
        raise RuntimeError("Invalid device, must be cuda device")
    return moved(tensor, label, **options)


def _type(tensor: Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    label = decided_label_of(tensor)
    if dtype is None:
        name = base.type(tensor)
        return name if label is CPU else name.replace("torch.", "torch.cuda.")
    if isinstance(dtype, torch.dtype):
        return base.type(tensor, dtype, *args, **kwargs)
    # The name of a tensor type says whether it is on a GPU.
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    converted = base.type(tensor, name.replace(".cuda.", "."), *args, **kwargs)
    return moved(converted, CPU if ".cuda." not in name else gpu() if label is CPU else label)


def _type_as(tensor: Tensor, other: Tensor) -> Any:
    return _to(tensor, other.device, other.dtype)


def _get_device(tensor: Tensor) -> Any:
    label = decided_label_of(tensor)
    return base.get_device(tensor) if label is CPU else label.index


def _numpy(tensor: Tensor, *, force: bool = False) -> Any:
    if is_gpu(label := label_of(tensor)):
        if not force:
            raise TypeError(
                f"can't convert {label} device type tensor to numpy. "
                "Use Tensor.cpu() to copy the tensor to host memory first."
            )
        tensor = moved(tensor.detach(), CPU)
    return base.numpy(tensor, force=force)


def _pin_memory(tensor: Tensor, device: Any = None) -> Tensor:
    gpu()
    if not tensor.is_cpu or tensor.layout != torch.strided:
        raise RuntimeError(f"cannot pin '{tensor.type()}' only dense CPU tensors can be pinned")
    if not _is_pinned(tensor):
        tensor = tensor.clone()
        tensor.untyped_storage().is_said_pinned = True  # type: ignore[attr-defined]
    return tensor


def _is_pinned(tensor: Tensor, device: Any = None) -> bool:
    return tensor.layout == torch.strided and tensor.untyped_storage().is_said_pinned  # type: ignore[attr-defined]
