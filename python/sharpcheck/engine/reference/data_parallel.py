"""Data-parallel training in one process, which equals training one model on one device."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import nn

from sharpcheck.engine.reference.reduction import Reduction, grad_shares, reduce_grads
from sharpcheck.model.errors import UsageError

M = TypeVar("M", bound=nn.Module)


def replicate(module: M, devices: Sequence[torch.device | str]) -> list[M]:
    """A deep copy of the module on each device. The module itself is not changed, and its grads are not copied.

    The copies are equal and share no memory. Tied tensors stay tied within each, and a list that caches parameters,
    as a recurrent layer's does, holds the copy's own.
    """
    if not devices:
        raise UsageError("there is no device to replicate the module to; give at least one")
    return [_copy_to(module, device) for device in devices]


def _copy_to(module: M, device: torch.device | str) -> M:
    # A move after the copy would make new parameters on XLA, and leave ties and caches with the old ones.
    moved: dict[int, Any] = {id(buffer): buffer.detach().to(device, copy=True) for buffer in module.buffers()}
    for parameter in module.parameters():
        moved[id(parameter)] = nn.Parameter(parameter.detach().to(device, copy=True), parameter.requires_grad)
    replica = copy.deepcopy(module, moved)
    for layer in replica.modules():
        if isinstance(layer, nn.RNNBase):
            # torch_xla puts a subclass in the place of nn.GRU, whose backward works only on the default device.
            layer.__class__ = vars(type(layer)).get("_orig", type(layer))
            layer.flatten_parameters()
    return replica


def all_reduce_grads(replicas: Sequence[nn.Module], shares: Sequence[float] | None = None) -> None:
    """Give every replica its own copy of the one-device grads. Without `shares`, that is their plain mean."""
    shares = grad_shares([1] * len(replicas)) if shares is None else shares
    parameters = [list(replica.parameters()) for replica in replicas]
    if any([each.shape for each in own] != [each.shape for each in parameters[0]] for own in parameters):
        raise UsageError("the replicas have different parameters; make them with replicate()")
    for copies in zip(*parameters, strict=True):
        reduced = reduce_grads([each.grad for each in copies], shares)
        for each in copies:
            each.grad = None if reduced is None else reduced.to(each.device, copy=True)


def data_parallel_step(
    replicas: Sequence[nn.Module],
    optimizers: Sequence[torch.optim.Optimizer],
    loss_of: Callable[..., torch.Tensor],
    *batch: torch.Tensor,
    reduction: Reduction = "size",
    dim: int | Sequence[int] = 0,
) -> torch.Tensor:
    """Train on one batch, and return the one-device loss, on the first replica's device.

    Each tensor of the batch is split along `dim`, which may be given for each. `loss_of(replica, *parts)` gives a
    replica's loss on its parts. Then the grads are reduced, and every optimizer steps. Buffers stay each replica's own.
    """
    devices = [_device_of(replica) for replica in replicas]
    _require_held(replicas, optimizers)
    dims = [dim] * len(batch) if isinstance(dim, int) else list(dim)
    if not batch or len(dims) != len(batch):
        raise UsageError(f"the batch has {len(batch)} tensors and {len(dims)} dims; give at least one, with its dim")
    lengths = [tensor.size(along) for tensor, along in zip(batch, dims, strict=True)]
    if len(set(lengths)) > 1:
        raise UsageError(f"the batch's tensors have {lengths} samples; pass dim= to say where each has them")
    parts = [tensor.tensor_split(len(replicas), along) for tensor, along in zip(batch, dims, strict=True)]
    shares = grad_shares([part.size(dims[0]) for part in parts[0]], reduction)

    losses = []
    for replica, device, share, *own in zip(replicas, devices, shares, *parts, strict=True):
        replica.zero_grad()
        if share:
            loss = loss_of(replica, *(part.to(device) for part in own))
            loss.backward()
            losses.append(share * loss.detach().to(devices[0]))
    all_reduce_grads(replicas, shares)
    for optimizer in optimizers:
        optimizer.step()
    return torch.stack(losses).sum()


def _device_of(replica: nn.Module) -> torch.device:
    for parameter in replica.parameters():
        return parameter.device
    raise UsageError("the replicas have no parameters to train")


def _require_held(replicas: Sequence[nn.Module], optimizers: Sequence[torch.optim.Optimizer]) -> None:
    if not replicas:
        raise UsageError("there is no replica; make them with replicate()")
    held = {id(each) for optimizer in optimizers for group in optimizer.param_groups for each in group["params"]}
    trained = [{name for name, each in replica.named_parameters() if id(each) in held} for replica in replicas]
    for index, own in enumerate(trained):
        missing = set.union(*trained) - own
        if missing or not own:
            what = min(missing, default="any parameter")
            raise UsageError(f"no optimizer holds {what} of replica {index}; make an optimizer for each replica")
