"""Makes `torch.cuda` see the labelled GPUs."""

from contextlib import nullcontext
from typing import Any

import torch

from sharpcheck.system.devices import _torch_cuda
from sharpcheck.system.labelled_devices._activation import activate
from sharpcheck.system.labelled_devices._labels import current, gpu, gpus, refuse_as_unsupported
from sharpcheck.system.labelled_devices.generators import Generator


def patch(count: int) -> None:
    gpus.extend(torch.device("cuda", index) for index in range(count))
    _torch_cuda.patch_queries(count)
    vars(torch).update(Generator=Generator, set_autocast_enabled=_set_autocast_enabled)
    vars(torch._C).update(
        _cuda_getDevice=_current_index,
        _cuda_setDevice=_exchange_device,
        _cuda_getCurrentRawStream=lambda index: 0,  # The optimizers import it, through dynamo.
        _accelerator_getAccelerator=lambda: torch.device("cuda"),
        _accelerator_getDeviceIndex=_current_index,
        _accelerator_setDeviceIndex=_exchange_device,
        _accelerator_exchangeDevice=_exchange_device,
        _accelerator_maybeExchangeDevice=_exchange_device,
        _accelerator_synchronizeDevice=gpu,
        _accelerator_getStream=_Stream,
        _accelerator_setStream=_Stream,
    )
    vars(torch.cuda).update(
        # torch's C++ calls this before it makes its first tensor on a GPU.
        _lazy_init=_start,
        init=gpu,
        current_device=_current_index,
        _exchange_device=_exchange_device,
        _maybe_exchange_device=_exchange_device,
        default_generators=tuple(Generator(each) for each in gpus),
        Stream=_Stream,
        Event=_Event,
        stream=lambda stream: _Stream(),
        current_stream=_Stream,
        default_stream=_Stream,
    )
    vars(torch.cuda.random).update(_lazy_init=gpu, current_device=_current_index)
    scatter_class: Any = torch.nn.parallel._functions.Scatter
    scatter_class.forward = staticmethod(_scatter)
    for generator in torch.cuda.default_generators:
        generator.seed()


def _set_autocast_enabled(*arguments: Any) -> None:
    if arguments in ((True,), ("cuda", True)):
        refuse_as_unsupported("Autocast")
    torch._C.set_autocast_enabled(*arguments)


def _scatter(context: Any, targets: Any, sizes: Any, dim: int, batch: torch.Tensor) -> Any:
    """DataParallel's own makes streams, for which it needs a real accelerator."""
    context.dim, context.input_device = dim, batch.get_device()
    return torch.nn.parallel.comm.scatter(batch, targets, sizes, dim)


def _start() -> None:
    gpu()
    activate()


def _current_index() -> int:
    return gpu().index


def _exchange_device(index: int) -> int:
    if index < 0:
        return -1
    previous, current.index = current.index, gpu(index).index
    return previous


class _Stream(nullcontext[None]):
    """Every op has finished when it returns, so there is nothing to wait for."""

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def synchronize(self, *_: object) -> None:
        pass

    wait_stream = wait_event = record_event = synchronize


class _Event(_Stream):
    record = wait = _Stream.synchronize

    def elapsed_time(self, end: object) -> float:
        refuse_as_unsupported("Timing with events")
