"""Lets `torch.UntypedStorage` allocate on a virtual GPU, which loading, pickling and deep copies need.

Its constructor and `resize_` name CUDA's allocator directly, and not through libtorch's registry.
"""

from typing import Any

import torch


def patch() -> None:
    storage_class: Any = torch.UntypedStorage
    storage_class.__new__ = staticmethod(_new)
    storage_class.resize_ = _resize


def _new(cls: type[torch.UntypedStorage], *arguments: Any, **options: Any) -> Any:
    base: Any = torch._C.StorageBase
    device = options.get("device")
    if device is None or torch.device(device).type != "cuda":
        return base.__new__(cls, *arguments, **options)
    on_cpu = base.__new__(torch.UntypedStorage, *arguments, **(options | {"device": "cpu"}))
    storage = _allocate(on_cpu.nbytes(), device)
    has_values = any(not isinstance(argument, int) for argument in arguments)
    return storage.copy_(on_cpu) if has_values else storage


def _resize(storage: torch.UntypedStorage, size: int) -> Any:
    base: Any = torch._C.StorageBase
    if storage.device.type != "cuda":
        return base.resize_(storage, size)
    if not storage.resizable():
        raise RuntimeError("Trying to resize storage that is not resizable")
    resized = _allocate(size, storage.device)
    kept = min(size, storage.nbytes())
    _bytes_of(resized)[:kept] = _bytes_of(storage)[:kept]
    base._swap_data_ptr_(storage, resized)
    return storage


def _bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _allocate(size: int, device: torch.types.Device) -> torch.UntypedStorage:
    return torch.empty(size, dtype=torch.uint8, device=device).untyped_storage()
