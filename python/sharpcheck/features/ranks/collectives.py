"""The collectives, on the CPU and on real or virtual GPUs. All work in place."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import distributed

from sharpcheck.system import devices

_OPERATIONS = {"Sum": "SUM", "Average": "SUM", "Product": "PRODUCT", "Min": "MIN", "Max": "MAX"}


def describe(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def all_reduce(tensor: torch.Tensor, operation: str) -> None:
    with _reachable(tensor) as data:
        distributed.all_reduce(data, getattr(distributed.ReduceOp, _OPERATIONS[operation]))
        if operation == "Average":
            data.div_(distributed.get_world_size())


def all_gather(gathered: Sequence[torch.Tensor], tensor: torch.Tensor) -> None:
    distributed.all_gather([_on_host(each) for each in gathered], _on_host(tensor.resolve_conj().contiguous()))


def broadcast(tensor: torch.Tensor, source: int) -> None:
    with _reachable(tensor) as data:
        distributed.broadcast(data, source)


@contextmanager
def _reachable(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """The backends read memory as it lies, so a strided view alone has to go through a copy."""
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        dense = tensor.resolve_conj().resolve_neg().contiguous()
        yield _on_host(dense)
        if dense is not tensor:
            tensor.copy_(dense)


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    """A virtual GPU's memory is the host's, so gloo can use it where it is."""
    if not tensor.is_cuda or devices.installed_count() is None:
        return tensor
    if not tensor.numel():
        return torch.empty_like(tensor, device="cpu")
    memory = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
    # The alias does not own the memory, so it keeps alive the tensor that does.
    vars(memory)["owner"] = tensor
    return torch.frombuffer(memory, dtype=tensor.dtype).view(tensor.shape)
