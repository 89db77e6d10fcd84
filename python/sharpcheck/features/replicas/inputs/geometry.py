"""Where a tensor's elements lie in its storage."""

from collections.abc import Iterator

import numpy
import torch

from sharpcheck.features.replicas.inputs.records import Numbers

_CORNER = 32
_FINEST = 4


def is_plain(twin: torch.Tensor) -> bool:
    """A dense tensor with rows, which is small enough to number its elements in 32 bits."""
    if twin.layout is not torch.strided or twin.is_meta or twin.is_quantized or twin.is_nested or twin.has_names():
        return False
    return twin.numel() > 0 and storage_size(twin) < 2**31


def storage_size(twin: torch.Tensor) -> int:
    return twin.untyped_storage().nbytes() // twin.element_size()


def memory_of(twin: torch.Tensor) -> torch.Tensor:
    return twin.detach().as_strided((storage_size(twin),), (1,), 0)


def like(twin: torch.Tensor, memory: torch.Tensor) -> torch.Tensor:
    """What the twin would be, if this were its storage."""
    return memory.as_strided(twin.shape, twin.stride(), memory.storage_offset() + twin.storage_offset())


def whole_of(twin: torch.Tensor) -> torch.Tensor:
    """All of its storage, in the shape that it was made with."""
    base = twin if twin._base is None else twin._base
    is_whole = base.dim() and base.numel() == storage_size(twin) and all(base.stride())
    return base if is_whole else memory_of(twin)


def rows_of(twin: torch.Tensor) -> int:
    return len(twin) if twin.dim() else 1


def starts(places: torch.Tensor) -> torch.Tensor:
    """The first element of each row."""
    return places.as_strided((rows_of(places),), places.stride()[:1] or (1,))


def spread(places: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """Each row's first element, all over that row."""
    return starts(places).reshape([-1, *[1] * (len(shape) - 1)] if shape else []).expand(shape)


def corner(places: torch.Tensor) -> torch.Tensor:
    """Enough of it to tell it from another."""
    return places[tuple(slice(_CORNER if dim < 2 else 1) for dim in range(places.dim()))]


def axes(places: torch.Tensor, shape: torch.Size, strides: tuple[int, ...]) -> tuple[Numbers, ...]:
    """For each dimension of a tensor of this shape, the indices that these places have."""
    coarse = (slice(None, None, max(1, size // _FINEST) if dim > 1 else 1) for dim, size in enumerate(places.shape))
    offsets = places[tuple(coarse)].numpy().ravel()
    return tuple(
        numpy.unique(offsets // max(stride, 1) % size).astype(numpy.int64)
        for size, stride in zip(shape, strides, strict=True)
    )


def cuts_between(base: torch.Tensor, view: torch.Tensor) -> Iterator[tuple[int, range]]:
    """Each dimension of which the view has only some indices, and those."""
    if view.numel() >= base.numel() or not all(base.stride()):
        return
    sizes, strides = list(view.shape), list(view.stride())
    for dim in range(base.dim()) if view.dim() == base.dim() - 1 else ():
        others = [at for at in range(base.dim()) if at != dim]
        if [base.stride(at) for at in others] == strides:
            sizes.insert(dim, 1)
            strides.insert(dim, base.stride(dim))
            break
    if len(sizes) != base.dim():
        return
    rest = int(view.storage_offset() - base.storage_offset())
    for dim in sorted((each for each in range(base.dim()) if base.size(each) > 1), key=base.stride, reverse=True):
        start, rest = divmod(rest, base.stride(dim))
        step = max(1, strides[dim] // base.stride(dim))
        rows = range(start, start + step * sizes[dim], step)
        if sizes[dim] < base.size(dim) and start >= 0 and rows[-1] < base.size(dim):
            yield dim, rows


def as_range(index: torch.Tensor) -> range | None:
    """If the indices are evenly spaced, and cannot well be so by chance."""
    if index.dim() != 1 or len(index) < 2:
        return None
    first, second = index[:2].tolist()
    if first < 0 or second <= first or (len(index) == 2 and second > first + 1):
        return None
    rows = range(first, first + (second - first) * len(index), second - first)
    return rows if index.tolist() == list(rows) else None
