"""Lets `torch.UntypedStorage` allocate on a virtual GPU, which loading, pickling and deep copies need.

Its constructor and `resize_` name CUDA's allocator directly, and not through libtorch's registry.
"""

from functools import partialmethod
from typing import Any

import torch

from sharpcheck.system.devices._library import Library


def patch(library: Library) -> None:
    storage_class: Any = torch.UntypedStorage
    storage_class.__new__ = staticmethod(new)
    storage_class.resize_ = partialmethod(_resize, library=library)


def new(cls: type[torch.UntypedStorage], *arguments: Any, **options: Any) -> Any:
    base: Any = torch._C.StorageBase
    device = options.get("device")
    if device is None or torch.device(device).type != "cuda":
        return base.__new__(cls, *arguments, **options)
    on_cpu = base.__new__(torch.UntypedStorage, *arguments, **(options | {"device": "cpu"}))
    storage = torch.empty(on_cpu.nbytes(), dtype=torch.uint8, device=device).untyped_storage()
    has_values = any(not isinstance(argument, int) for argument in arguments)
    return storage.copy_(on_cpu) if has_values else storage


def _resize(storage: torch.UntypedStorage, size: int, *, library: Library) -> Any:
    base: Any = torch._C.StorageBase
    if storage.device.type != "cuda":
        return base.resize_(storage, size)
    if not storage.resizable():
        raise RuntimeError("Trying to resize storage that is not resizable")
    if size < 0:
        raise RuntimeError(f"Trying to resize storage to a negative size: {size}")
    library.resize_storage(storage._cdata, size)
    return storage
