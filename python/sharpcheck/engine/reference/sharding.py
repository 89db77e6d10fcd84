"""An embedding table that is split by column over devices, and trains as the whole table would on one."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from sharpcheck.engine.reference.reduction import Reduction, grad_shares
from sharpcheck.model.errors import UsageError


class ShardedEmbedding(nn.Module):
    """Each device holds some columns of every row, and looks up its own samples.

    The backward applies each device's share, so the shards get the one-device grad. They step with no reduction, and
    at the one-device rate. Use the same `reduction` as for the replicated layers that follow.
    """

    def __init__(
        self, table: torch.Tensor, devices: Sequence[torch.device | str], reduction: Reduction = "size"
    ) -> None:
        super().__init__()
        if table.dim() != 2 or not 0 < len(devices) <= table.size(1):
            raise UsageError(
                f"a table of shape {list(table.shape)} cannot be split by column over {len(devices)} devices; "
                "it needs two dimensions, at least one device, and a column for each device"
            )
        grad_shares([1], reduction)
        self.reduction = reduction
        columns = table.detach().tensor_split(len(devices), dim=1)
        self.shards = nn.ParameterList(
            nn.Parameter(part.contiguous().to(device, copy=True)) for part, device in zip(columns, devices, strict=True)
        )

    def table(self) -> torch.Tensor:
        """A copy of the whole table, on the CPU."""
        return torch.cat([shard.detach().cpu() for shard in self.shards], dim=1)

    def forward(self, indices: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """For each device's indices, whose first dimension counts its samples, their whole rows on that device."""
        if len(indices) != len(self.shards):
            raise UsageError(f"there are {len(self.shards)} shards and {len(indices)} tensors; give one for each")
        shares = grad_shares([len(own) if own.dim() else 1 for own in indices], self.reduction)
        everyones = [torch.cat([own.flatten().to(shard.device) for own in indices]) for shard in self.shards]
        columns = [nn.functional.embedding(wanted, shard) for wanted, shard in zip(everyones, self.shards, strict=True)]
        gather: Any = _Gather
        rows = gather.apply([own.numel() for own in indices], shares, *columns)
        return [found.view(*own.shape, found.size(1)) for found, own in zip(rows, indices, strict=True)]


class _Gather(torch.autograd.Function):
    """From all samples' rows of one shard's columns, to all columns of one device's samples."""

    @staticmethod
    def forward(ctx: Any, counts: list[int], shares: list[float], *columns: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.shares = shares
        ctx.widths = [part.size(1) for part in columns]
        ctx.devices = [part.device for part in columns]
        return _exchange([part.split(counts) for part in columns], ctx.devices, dim=1)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        slices = [(grad * share).split(ctx.widths, dim=1) for grad, share in zip(grads, ctx.shares, strict=True)]
        return None, None, *_exchange(slices, ctx.devices, dim=0)


def _exchange(
    pieces: Sequence[Sequence[torch.Tensor]], devices: Sequence[torch.device], dim: int
) -> tuple[torch.Tensor, ...]:
    """All to all: device `to` gets piece `to` of every sender, joined along `dim`."""
    return tuple(torch.cat([sent[to].to(device) for sent in pieces], dim) for to, device in enumerate(devices))
