"""Remembers how tensors were made from random draws, so that a weight's start can be made again from other draws.

That tells what is random in a start from what is set, loaded or computed. Views share their lineage, as they do memory.
"""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from sharpcheck.features.ports.recording import draws
from sharpcheck.features.ports.recording.calls import TorchCall, tensors_in
from sharpcheck.features.ports.recording.tape import array_of, has_values
from sharpcheck.features.ports.records import TorchDraw

_MOST_STEPS = 1024
_MOST_SPARE_BYTES = 1 << 20
_MOST_HASHED = 1 << 16
_FILLS = ("copy_", "fill_", "zero_", "constant_")

_numbers = itertools.count()


@dataclass(frozen=True)
class _View:
    """A tensor, without its values."""

    memory: int
    size: int
    device: torch.device
    dtype: torch.dtype
    layout: tuple[int, tuple[int, ...], tuple[int, ...]]

    def on(self, memories: Mapping[int, torch.UntypedStorage]) -> torch.Tensor:
        storage = memories[self.memory]
        return torch.empty(0, dtype=self.dtype, device=storage.device).set_(storage, *self.layout)


@dataclass(eq=False)
class LineageCall:
    number: int
    call: TorchCall
    """With a _View for each of its tensors."""
    given: dict[int, torch.UntypedStorage | _View]
    """Copies of the memory that had no lineage. Of that which the call fills, only the size is kept."""
    earlier: set[LineageCall]
    results: Sequence[_View | None] = ()
    draw: TorchDraw | None = None


@dataclass(frozen=True)
class Lineage:
    steps: Sequence[LineageCall]
    view: _View

    @property
    def draws(self) -> tuple[TorchDraw, ...]:
        return tuple(step.draw for step in self.steps if step.draw)

    @property
    def ops(self) -> set[str]:
        """Those that make something of the draws."""
        return {step.call.op.rstrip("_") for step in self.steps if not step.draw}

    def remade(self, sources: Sequence[TorchDraw]) -> torch.Tensor:
        """With these in place of its own draws."""
        replacements = iter(sources)
        memories: dict[int, torch.UntypedStorage] = {}
        for step in self.steps:
            for memory, given in step.given.items():
                if not isinstance(given, _View):
                    memories[memory] = given.clone()
                elif memory not in memories:
                    memories[memory] = torch.zeros(given.size, dtype=torch.uint8, device=given.device).untyped_storage()
            call = step.call.with_each(_View, lambda view: view.on(memories))
            with torch.no_grad():
                result = call.run() if step.draw is None else draws.make_with(call, step.draw, next(replacements))
            for view, tensor in zip(step.results, tensors_in(result), strict=False):
                if view is not None:
                    memories[view.memory] = tensor.untyped_storage()
        return self.view.on(memories)


class Lineages:
    def __init__(self) -> None:
        self._memories = WeakIdKeyDictionary()
        self._steps = WeakIdKeyDictionary()
        self._saved: dict[bytes, Lineage] = {}

    def of(self, tensor: torch.Tensor) -> Lineage | None:
        """None if no draw has gone into it."""
        steps = self._steps.get(tensor.untyped_storage()) if _is_plain(tensor) else None
        return Lineage(sorted(steps, key=lambda step: step.number), self._view_of(tensor)) if steps else None

    def forget(self, *tensors: torch.Tensor) -> None:
        for tensor in filter(_is_plain, tensors):
            self._steps.pop(tensor.untyped_storage(), None)

    def remember_values(self, tensor: torch.Tensor) -> None:
        """For a weight that goes into a state dict. It may come back from a file."""
        if lineage := self.of(tensor):
            self._saved[sampled_digest(tensor)] = lineage

    def of_values(self, tensor: torch.Tensor) -> Lineage | None:
        return self._saved.get(sampled_digest(tensor)) if self._saved else None

    def before(self, call: TorchCall, may_draw: bool) -> LineageCall | None:
        """None if the call has nothing to do with any draw."""
        tensors, written = call.tensors, call.written
        if call.op in ("set_data_", "set_grad_", "grad") or not all(map(_is_plain, tensors)):
            return None
        is_fill = (may_draw and call.op.endswith("_")) or call.op in _FILLS
        filled = [each for each in written if is_fill and each.nbytes == each.untyped_storage().nbytes()]
        filled = [each for each in filled if sum(it.untyped_storage() is each.untyped_storage() for it in tensors) == 1]
        self.forget(*filled)
        filled += tensors[:1] if call.is_only_a_template else []
        read = [each for each in tensors if all(each is not it for it in filled)]
        earlier = set().union(*(self._steps.get(each.untyped_storage(), ()) for each in read))
        fixed = [each for each in read if each.untyped_storage() not in self._steps]
        if not (earlier or may_draw):
            return None
        # A batch may be a view of a whole dataset, which must not be copied for each call.
        is_large = any(each.untyped_storage().nbytes() > 4 * each.nbytes + _MOST_SPARE_BYTES for each in fixed)
        if len(earlier) >= _MOST_STEPS or is_large:
            self.forget(*written)
            return None
        given: dict[int, torch.UntypedStorage | _View] = {}
        views = {id(each): self._view_of(each) for each in tensors}
        given |= {views[id(each)].memory: views[id(each)] for each in filled}
        given |= {views[id(each)].memory: each.untyped_storage().clone() for each in fixed}
        return LineageCall(next(_numbers), call.with_each(torch.Tensor, lambda each: views[id(each)]), given, earlier)

    def after(self, step: LineageCall, call: TorchCall, result: Any, draw: TorchDraw | None) -> None:
        if draw is not None and draw.family not in draws.OF_WEIGHTS:
            self.forget(*call.written)
            return
        if not (draw or step.earlier):
            return
        known = {id(each.untyped_storage()) for each in call.tensors}
        results = [
            each if _is_plain(each) and id(each.untyped_storage()) not in known else None for each in tensors_in(result)
        ]
        step.results = [None if each is None else self._view_of(each) for each in results]
        step.draw, steps, step.earlier = draw, step.earlier | {step}, set()
        for made in (*call.written, *results):
            if made is not None:
                self._steps[made.untyped_storage()] = steps

    def _view_of(self, tensor: torch.Tensor) -> _View:
        storage = tensor.untyped_storage()
        layout = int(tensor.storage_offset()), tuple(tensor.shape), tuple(tensor.stride())
        memory = self._memories.setdefault(storage, next(_numbers))
        return _View(memory, storage.nbytes(), tensor.device, tensor.dtype, layout)


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and has_values(tensor) and not tensor.is_quantized


def sampled_digest(tensor: torch.Tensor) -> bytes:
    """Tells a tensor from others. A change to a few elements of a large one may not show."""
    is_large = tensor.layout is torch.strided and tensor.numel() > _MOST_HASHED
    sample = tensor.detach().reshape(-1)[:: tensor.numel() // _MOST_HASHED | 1] if is_large else tensor
    return hashlib.sha256(array_of(sample).tobytes()).digest()
