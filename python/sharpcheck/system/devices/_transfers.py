"""The copies between GPUs that `nn.DataParallel` and `torch.cuda.comm` rest on."""

from collections.abc import Sequence

import torch
import torch.cuda.nccl
from torch import Tensor


def patch() -> None:
    vars(torch._C).update(
        _broadcast=_broadcast, _broadcast_coalesced=_broadcast_coalesced, _scatter=_scatter, _gather=_gather
    )
    # The original warns of a missing NCCL before each plain sum across GPUs.
    vars(torch.cuda.nccl).update(is_available=lambda tensors: False)


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [tensor.cuda(device) for device in devices]


def _broadcast_coalesced(tensors: Sequence[Tensor], devices: Sequence[int], buffer_size: int) -> list[list[Tensor]]:
    if any(tensor.get_device() != devices[0] for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {devices[0]}")
    return [[tensor.cuda(device) for tensor in tensors] for device in devices]


def _scatter(
    tensor: Tensor, devices: Sequence[int], chunk_sizes: Sequence[int] | None, dim: int, streams: object
) -> list[Tensor]:
    chunks = tensor.chunk(len(devices), dim) if chunk_sizes is None else tensor.split(list(chunk_sizes), dim)
    # A small batch makes fewer chunks than there are devices.
    return [chunk.cuda(device) for chunk, device in zip(chunks, devices, strict=chunk_sizes is not None)]


def _gather(tensors: Sequence[Tensor], dim: int, destination: int) -> Tensor:
    device = torch.device("cpu") if destination == -1 else torch.device("cuda", destination)
    return torch.cat([tensor.to(device) for tensor in tensors], dim)
