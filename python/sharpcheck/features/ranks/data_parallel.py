"""PyTorch's own DistributedDataParallel, around a module whose tensors and forward are TorchSharp's."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, TypeAlias

import torch
from torch import distributed

from sharpcheck.features.ranks import collectives
from sharpcheck.features.ranks.group import Group

Forward: TypeAlias = Callable[[], list[torch.Tensor]]


class DataParallel:
    def __init__(
        self,
        group: Group,
        parameters: Sequence[torch.Tensor],
        buffers: Sequence[torch.Tensor],
        *,
        find_unused: bool,
        broadcast_buffers: bool,
    ) -> None:
        """The parameters must be the program's very tensors, since the hooks go on their autograd nodes."""
        self.find_unused = find_unused
        self._shell = _Shell(parameters, buffers)
        self._channel = _Channel(group)
        self._channel.purpose = "DataParallel's first broadcast"
        self._wrapper = torch.nn.parallel.DistributedDataParallel(
            self._shell,
            process_group=self._channel,
            find_unused_parameters=find_unused,
            broadcast_buffers=broadcast_buffers,
        )
        self._hooked = [_accumulator(each) for each in parameters]

    def forward(self, run: Forward, buffers: Sequence[torch.Tensor], *, sync: bool) -> list[torch.Tensor]:
        """Gives the outputs as PyTorch passes them on."""
        self._shell.hold(buffers)
        self._channel.purpose = "DataParallel's broadcast before forward"
        with nullcontext() if sync else self._wrapper.no_sync():
            outputs: list[torch.Tensor] = self._wrapper(run)
        self._channel.purpose = "DataParallel's averaging of gradients"
        return outputs

    def is_hooked(self, index: int) -> bool:
        """Whether the gradient of this parameter still goes through the node that averages it."""
        parameter = self._shell.tensors[index]
        return not parameter.requires_grad or _accumulator(parameter) is self._hooked[index]


def _accumulator(parameter: torch.Tensor) -> object:
    with torch.inference_mode(False), torch.enable_grad():
        return torch.autograd.graph.get_gradient_edge(parameter).node if parameter.requires_grad else None


class _Shell(torch.nn.Module):
    def __init__(self, parameters: Sequence[Any], buffers: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.tensors: list[torch.Tensor] = list(parameters)
        self._parameters.update({str(index): each for index, each in enumerate(parameters)})
        self.hold(buffers)

    def hold(self, buffers: Sequence[torch.Tensor]) -> None:
        """A module may have replaced its buffers since the last time."""
        self._buffers = {f"buffer{index}": each for index, each in enumerate(buffers)}

    def forward(self, run: Forward) -> list[torch.Tensor]:
        return run()


class _Channel(distributed.ProcessGroup):
    """The collectives that the wrapper calls, each behind a meeting. They have ended when they return."""

    def __init__(self, group: Group) -> None:
        super().__init__(group.rank, group.size)  # type: ignore[call-arg, arg-type]
        self._group = group
        self.purpose = ""

    def getBackendName(self) -> str:
        return "sharpcheck"

    def allreduce(self, tensors: list[torch.Tensor], options: Any = None) -> Any:  # type: ignore[override]
        with self._meeting(tensors[0]):
            collectives.all_reduce(tensors[0], "Sum")
        return _done(tensors)

    def broadcast(self, tensors: list[torch.Tensor], options: Any) -> Any:  # type: ignore[override]
        with self._meeting(tensors[0]):
            collectives.broadcast(tensors[0], options.rootRank)
        return _done(tensors)

    def allgather(  # type: ignore[override]
        self, gathered: list[list[torch.Tensor]], tensors: list[torch.Tensor], options: Any = None
    ) -> Any:
        with self._meeting(tensors[0]):
            collectives.all_gather(gathered[0], tensors[0])
        return _done(gathered[0])

    def _meeting(self, tensor: torch.Tensor) -> Any:
        return self._group.meeting(f"{self.purpose} ({collectives.describe(tensor)})")


def _done(tensors: list[torch.Tensor]) -> Any:
    future: torch.futures.Future[list[torch.Tensor]] = torch.futures.Future()
    future.set_result(tensors)
    return torch._C._distributed_c10d._create_work_from_future(future)  # type: ignore[attr-defined]
