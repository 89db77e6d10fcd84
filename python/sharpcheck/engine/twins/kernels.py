"""Shortcuts for the commonest comparisons. A live worker has them in native code, and a replay does without."""

from typing import Any

import torch


class Kernels:
    """Each may give up, and these always do. `view` is the id of a view of the current event, or 0."""

    def agrees(self, view: int, data: torch.Tensor, requires_grad: bool, twin: torch.Tensor, /) -> bool:
        """True if structure and bits are the same. A large pair that neither side has written is not read again."""
        return False

    def is_zero(self, view: int, data: torch.Tensor, /) -> bool:
        return False

    def excess(
        self, data: torch.Tensor, twin: torch.Tensor, before: torch.Tensor | None, relative: float, of_weight: float, /
    ) -> float | None:
        """The most by which an error is beyond `relative` of its element or update, plus `of_weight` of the weight."""
        return None

    def largest(self, tensor: torch.Tensor, /) -> float | None:
        return None

    def median_exceeds(self, tensor: torch.Tensor, bound: float, /) -> bool:
        """Of the magnitudes that are not zero, all of which must be finite."""
        return False

    def overwrite(self, view: int, twin: torch.Tensor, data: torch.Tensor, /) -> bool:
        return False

    def share(self, data: torch.Tensor, twin: torch.Tensor, is_dropped: bool, /) -> bool:
        """Gives the twin the same memory, if the two storages have the same bytes or the twin's were dropped."""
        return False

    def digest(self, tensor: torch.Tensor, /) -> int | None:
        return None

    def drop_values(self, twin: torch.Tensor, /) -> bool:
        """Frees its memory. It then reads as zeros."""
        return False

    def generator_marks(self, addresses: list[int], /) -> bytes | None:
        """Eight bytes for each generator, which change whenever its state does."""
        return None


current = Kernels()


def use(native: Any) -> None:
    global current
    current = native
