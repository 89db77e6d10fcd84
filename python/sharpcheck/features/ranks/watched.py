"""One parameter of a wrapped model, and what has been done to it since the ranks last compared it."""

import zlib
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.model import events
from sharpcheck.system import devices

PackedSite: TypeAlias = list[Any]
"""A site, as it is sent to the other ranks."""

# Enough to find the one at fault, in a program that goes on changing weights and never runs another backward.
_MOST_WRITES = 16


@dataclass(eq=False)
class WatchedParameter:
    name: str
    twin: torch.Tensor
    """It has the C# tensor's values after every call."""
    index: int
    writes: list[tuple[PackedSite, int]] = field(default_factory=list)
    """Each call that changed it, with the digest that it left."""
    unhooked_at: PackedSite | None = None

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

    def note_write(self, site: events.Site) -> None:
        if len(self.writes) < _MOST_WRITES:
            self.writes.append((pack_site(site), digest(self.twin)))


def digest(tensor: torch.Tensor) -> int:
    dense = tensor.detach().to_dense().cpu().resolve_conj().contiguous()
    return zlib.crc32(dense.reshape(-1).view(torch.uint8).numpy().data)


def arithmetic_of(tensor: torch.Tensor) -> str:
    """Where this is the same, the same calls give the same bits."""
    if tensor.is_cuda and devices.installed_count() is None:
        return torch.cuda.get_device_name(tensor.device)
    return f"{tensor.device.type} {torch.backends.cpu.get_cpu_capability()} {torch.get_num_threads()}"


def pack_site(site: events.Site) -> PackedSite:
    return [site.line, site.column, site.type, site.name, site.kind, site.receiver_type, site.file]


def unpack_site(fields: PackedSite) -> events.Site:
    line, column, owner, name, kind, receiver_type, file = fields
    return events.Site(line, column, owner, name, kind, (), "", [], False, receiver_type, file)
