"""One parameter of a wrapped model, and what has been done to it since the ranks last compared it."""

import zlib
from dataclasses import dataclass, field
from typing import TypeAlias

import torch

from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.model import events
from sharpcheck.system import devices

Writes: TypeAlias = list[tuple[events.Site, int]]
"""Each call that has changed a parameter, with the digest that it left."""

# Enough to find the one at fault, in a program that goes on changing weights and never runs another backward.
_MOST_WRITES = 16


@dataclass(eq=False)
class WatchedParameter:
    name: str
    twin: torch.Tensor
    """It has the C# tensor's values after every call."""
    index: int
    writes: Writes = field(default_factory=list)
    unhooked_at: events.Site | None = None

    def __post_init__(self) -> None:
        self._version = self.twin._version
        self._replaced_at = notes_of(self.twin).replaced_at

    def is_written(self) -> bool:
        """Since this was last asked."""
        before, self._version = self._version, self.twin._version
        return before != self._version

    def is_replaced(self) -> bool:
        """TorchSharp's moves make new parameters, which the wrapper knows nothing of."""
        return notes_of(self.twin).replaced_at is not self._replaced_at


def note_write(writes: Writes, site: events.Site, twin: torch.Tensor) -> None:
    if len(writes) < _MOST_WRITES:
        writes.append((site, digest(twin)))


def digest(tensor: torch.Tensor) -> int:
    dense = tensor.detach().to_dense().cpu().resolve_conj().contiguous()
    return zlib.crc32(dense.reshape(-1).view(torch.uint8).numpy().data)


def arithmetic_of(tensor: torch.Tensor) -> str:
    """Where this is the same, the same calls give the same bits."""
    if tensor.is_cuda and devices.installed_count() is None:
        return torch.cuda.get_device_name(tensor.device)
    return f"{tensor.device.type} {torch.backends.cpu.get_cpu_capability()} {torch.get_num_threads()}"
