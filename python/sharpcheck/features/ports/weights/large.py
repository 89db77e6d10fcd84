"""A large weight's start is sent as a digest. Its values follow only if the original cannot arrive at the same."""

import hashlib
import math
from collections.abc import Sequence
from typing import TypeAlias

import torch

from sharpcheck.features.ports.recording.lineage import Lineage
from sharpcheck.features.ports.recording.tape import array_of
from sharpcheck.features.ports.records import Array, LargeStart, Link

OwnWeights: TypeAlias = dict[int, tuple[torch.Tensor, Lineage | None]]

_FEWEST_ELEMENTS = 1 << 18
_HEAD = 4096
_PART = 1 << 20


def is_large(tensor: torch.Tensor) -> bool:
    return tensor.numel() >= _FEWEST_ELEMENTS and tensor.layout is torch.strided and tensor.is_floating_point()


def digest_of(tensor: torch.Tensor) -> bytes:
    if not is_large(tensor):
        return hashlib.sha256(array_of(tensor).tobytes()).digest()
    digest = hashlib.sha256()
    # From copies, since numpy would ask to write to the tensor, and so end its sharing of memory.
    for part in tensor.detach().reshape(-1).split(_PART):
        digest.update(part.to("cpu", copy=True).view(torch.uint8).numpy().data)
    return digest.digest()


def head_of(values: torch.Tensor) -> Array:
    return array_of(values.detach().reshape(-1)[:_HEAD])


def summary_of(tensor: torch.Tensor, lineage: Lineage | None) -> LargeStart:
    dtype, draws = str(tensor.dtype).removeprefix("torch."), lineage.draws if lineage else ()
    return LargeStart(digest_of(tensor), tuple(tensor.shape), dtype, head_of(tensor), draws)


def are_the_ports(link: Link, own: Sequence[torch.Tensor], port: Sequence[LargeStart]) -> bool:
    """Whether the original's tensors, laid out and rounded as the port's, have their digests."""
    joined = own[0].detach() if len(own) == 1 else torch.cat([each.detach() for each in own])
    parts = (joined.T if link.transposed else joined).reshape(-1).split([math.prod(each.shape) for each in port])
    rounded = ((part.to(getattr(torch, start.dtype)), start) for part, start in zip(parts, port, strict=True))
    return all((head_of(part) == start.head).all() and digest_of(part) == start.digest for part, start in rounded)
