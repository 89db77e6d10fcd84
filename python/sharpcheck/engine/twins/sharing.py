"""Lets a large twin share the memory of its C# tensor, so that a frozen model is held once.

This is libtorch's copy-on-write. A side that writes gets its own copy first, so the write is seen as any other is.
A load, a save or a move touches a whole model, one side before the other. For that long the twins keep only digests.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from sharpcheck.engine.twins import kernels
from sharpcheck.model.events import TensorView

FEWEST_BYTES = 1 << 19

is_shared: Callable[[torch.Tensor], bool] = torch._C._is_cow_tensor  # type: ignore[attr-defined]


def is_large(tensor: torch.Tensor) -> bool:
    """Never a vector: some kernels write running statistics without saying so."""
    return tensor.layout is torch.strided and tensor.nbytes >= FEWEST_BYTES and tensor.dim() > 1


def copy_of(twin: torch.Tensor) -> torch.Tensor:
    """Of one that is shared, it takes no memory until either is written."""
    return torch._lazy_clone(twin.detach()) if _is_shared(twin) else twin.detach().clone()


def may_be_weight(result: TensorView, given: Iterable[TensorView]) -> bool:
    """Whether a call has made it of nothing, or of shared tensors alone. An activation is not worth sharing."""
    if not is_large(result.data) or not result.is_leaf:
        return False
    return all(each.storage != result.storage and (each.data.numel() <= 1 or _is_shared(each.data)) for each in given)


def _is_shared(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and is_shared(tensor)


class Dropped:
    """The twins that have given up their values for the call that is under way."""

    def __init__(self) -> None:
        self.digests: dict[int, int] = {}
        """By storage."""
        self.partners: dict[int, torch.Tensor] = {}
        """Once the C# call has ended, the tensor whose values each has taken."""

    def drop_shared(self, twins: Iterable[torch.Tensor]) -> None:
        for twin in _shared_in(twins):
            self._drop(twin)

    def as_they_are_written(
        self, twins: Iterable[torch.Tensor], read: Iterable[torch.Tensor]
    ) -> AbstractContextManager[Any]:
        """For a twin's call that overwrites or converts each of these, and may go on to read the others."""
        watched = {storage_of(each) for each in _shared_in(twins)}
        if watched:
            watched.difference_update(map(storage_of, filter(_is_plain, read)))
        return _AfterWrites(watched, self._drop) if watched else nullcontext()

    def share_again(self, twin: torch.Tensor) -> None:
        """After the twin's own load has written it."""
        if self.partners and _is_plain(twin) and (data := self.partners.get(storage_of(twin))) is not None:
            del self.partners[storage_of(twin)]
            kernels.current.share(data, twin, False)

    def _drop(self, twin: torch.Tensor) -> None:
        is_whole = twin.nbytes == twin.untyped_storage().nbytes()
        if is_whole and (digest := kernels.current.digest(twin)) is not None and kernels.current.drop_values(twin):
            self.digests[storage_of(twin)] = digest


class _AfterWrites(TorchFunctionMode):
    def __init__(self, watched: set[int], drop: Callable[[torch.Tensor], None]) -> None:
        super().__init__()
        self._watched, self._drop = watched, drop

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        is_written = function is torch.Tensor.copy_ or (function is torch.Tensor.to and result is not args[0])
        if is_written and _is_plain(args[0]) and storage_of(args[0]) in self._watched:
            with torch._C.DisableTorchFunction():
                self._drop(result)
        return result


def storage_of(tensor: torch.Tensor) -> int:
    return int(torch._C._storage_address(tensor))  # type: ignore[attr-defined]


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided


def _shared_in(twins: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    return (each for each in twins if is_large(each) and is_shared(each))
