"""Supplies the parts of `torch.cuda` that live in a CUDA build's extension module.

Where it can, this replaces the private primitives under torch's Python code, so that the code runs as it does on a
real GPU, and names that were imported from it earlier work too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import psutil
import torch

from sharpcheck.system.devices import _storage, _streams, _transfers
from sharpcheck.system.devices._library import Library


@dataclass(frozen=True)
class DeviceProperties:
    """What `torch.cuda.get_device_properties` returns. Compute capability 8.0 is the first with bfloat16."""

    total_memory: int
    name: str = "Virtual GPU"
    major: int = 8
    minor: int = 0
    multi_processor_count: int = 1
    warp_size: int = 32


def patch(count: int, library: Library) -> None:
    """Make `torch.cuda` see `count` virtual GPUs."""
    patch_queries(count)
    vars(torch._C).update(
        _cuda_getDevice=torch._C._accelerator_getDeviceIndex, _cuda_setDevice=torch._C._accelerator_setDeviceIndex
    )
    vars(torch._C).update(
        _cuda_memoryStats=lambda index: _memory_stats(*library.memory_of(_checked(index, count))),
        _cuda_resetPeakMemoryStats=lambda index: library.reset_peak(_checked(index, count)),
    )
    vars(torch.cuda).update(
        _exchange_device=_exchange_device,
        _maybe_exchange_device=_exchange_device,
        default_generators=tuple(_default_generator(index, library) for index in range(count)),
    )
    _storage.patch(library)
    _streams.patch()


def patch_queries(count: int) -> None:
    """The part that needs no native library, which labelled GPUs share."""
    properties = DeviceProperties(total_memory=psutil.virtual_memory().total)
    vars(torch._C).update(
        _cuda_getDeviceCount=lambda: count,
        _cuda_getArchFlags=lambda: None,
        _cuda_canDeviceAccessPeer=lambda device, peer: device != peer,
        _cuda_memoryStats=lambda device: {},
        _cuda_jiterator_compile_and_launch_kernel=_refusal("The jiterator"),
        _cuda_synchronize=_do_nothing,
        _cuda_emptyCache=_do_nothing,
        _cuda_ipc_collect=_do_nothing,
        _cuda_resetPeakMemoryStats=_do_nothing,
        _cuda_resetAccumulatedMemoryStats=_do_nothing,
    )
    vars(torch.cuda).update(
        _initialized=count > 0,
        _cached_device_count=count,
        _is_in_bad_fork=lambda: False,
        _get_device_properties=lambda device: properties,
        cudart=_refusal("The CUDA runtime API"),
    )
    if count == 0:
        vars(torch._C).update(_cuda_init=_report_no_gpus)
        vars(torch.cuda).update(_cudart=object())  # Else torch blames its build before it calls _cuda_init.
    vars(torch.cuda.graphs).update(_cuda_isCurrentStreamCapturing=lambda: False)
    graph_class: Any = torch.cuda.CUDAGraph
    graph_class.__new__ = staticmethod(_refusal("A CUDA graph"))
    # The original warns of a missing cuDNN each time that an RNN moves to a GPU.
    vars(torch.backends.cudnn).update(is_acceptable=lambda tensor: False)
    _transfers.patch()


def _default_generator(index: int, library: Library) -> torch.Generator:
    generator = torch.Generator(torch.device("cuda", index))
    generator.seed()
    library.set_default_generator(generator._cdata)  # type: ignore[attr-defined]
    return generator


def _checked(index: int, count: int) -> int:
    if not 0 <= index < count:
        raise RuntimeError(f"Invalid device argument {index}: did you call init?")
    return index


def _memory_stats(allocated: int, peak: int) -> dict[str, object]:
    """There is no cache, so no more is reserved than is allocated."""
    return {
        f"{kind}_bytes": {"all": {"current": allocated, "peak": peak}} for kind in ("allocated", "active", "reserved")
    }


def _exchange_device(index: int) -> int:
    return -1 if index < 0 else torch._C._accelerator_exchangeDevice(index)


def _refusal(subject: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise NotImplementedError(f"{subject} is not supported on virtual GPUs. Run it on a real GPU.")

    return refuse


def _report_no_gpus() -> None:
    raise RuntimeError("No CUDA GPUs are available")


def _do_nothing(*_: object) -> None:
    """Every op has finished when it returns, and there is no cache of memory."""
