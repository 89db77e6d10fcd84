"""Knows every parameter of the program, and which call last gave it values."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch.utils.weak import WeakIdKeyDictionary

from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.engine.twins.twin_globals import TwinGlobals
from sharpcheck.features.replicas.operations import Operation, parameters_in
from sharpcheck.features.replicas.settings import Settings
from sharpcheck.model import events


@dataclass(eq=False)
class TrackedWeight:
    """It stays the same through a move, in which TorchSharp replaces the tensor."""

    id: int
    storage: int
    shape: torch.Size
    device: torch.device
    twin: weakref.ref[torch.Tensor]
    written_at: events.Site
    name: str = ""
    version: int = 0
    moved_at: events.Site | None = None
    """The call that has moved it since it was last written."""
    optimizer_at: events.Site | None = None

    def note_write(self, site: events.Site) -> None:
        self.written_at, self.moved_at = site, None
        self.version += 1


class WeightTracker:
    def __init__(self, twins: Twins, twin_globals: TwinGlobals) -> None:
        self.twins, self.home_of = twins, twin_globals.home_of
        self._by_twin = WeakIdKeyDictionary()
        self._by_id: dict[int, TrackedWeight] = {}
        self._by_storage: dict[int, list[TrackedWeight]] = {}
        self.writes = 0
        self.settings = Settings(twins)

    def __iter__(self) -> Iterator[TrackedWeight]:
        return iter(dict.fromkeys(self._by_id.values()))

    def of(self, view: events.TensorView) -> TrackedWeight | None:
        return self._by_id.get(view.id)

    def under(self, view: events.TensorView) -> list[TrackedWeight]:
        """The parameters that a write to this tensor can change."""
        if (weight := self.of(view)) is not None:
            return [weight]
        return [each for each in self._by_storage.get(view.storage, ()) if each.storage == view.storage]

    def register(self, view: events.TensorView, site: events.Site) -> TrackedWeight:
        twin = self.twins.tensors[view.id]
        weight: TrackedWeight | None = self._by_id.get(view.id) or self._by_twin.get(twin)
        if weight is None:
            weight = TrackedWeight(view.id, view.storage, view.data.shape, self.home_of(view), weakref.ref(twin), site)
        self._by_id[view.id] = self._by_twin[twin] = weight
        if notes_of(twin).current_id in (None, view.id):
            if weight.storage != view.storage or weight.device != self.home_of(view):
                weight.moved_at = site
            weight.id, weight.storage, weight.twin = view.id, view.storage, weakref.ref(twin)
            weight.device, weight.name = self.home_of(view), notes_of(twin).name or weight.name
            if weight not in (sharing := self._by_storage.setdefault(view.storage, [])):
                sharing.append(weight)
        return weight

    def follow(self, operation: Operation) -> None:
        site, result = operation.site, operation.result
        self.settings.follow(operation)
        module = result if isinstance(result, events.ModuleView) else operation.module
        if module is not None and not operation.runs_module:
            for _, view in parameters_in(module):
                self._meet(view, site)
        for view in (*operation.inputs, *([result] if isinstance(result, events.TensorView) else ())):
            if view.is_parameter and (view.id not in self._by_id or view is result):
                self._meet(view, site)
        written = [weight for write in operation.writes for weight in self.under(write.target)]
        first = operation.arguments[0] if operation.arguments else None
        if isinstance(result, events.OptimizerView):
            for weight in self._weights_of(result, site):
                weight.optimizer_at = site
        elif operation.meaning.is_step and isinstance(first, events.OptimizerView):
            written += self._weights_of(first, site)
        elif operation.dataflow.swaps_storage and written:
            self._meet(operation.inputs[0], site)
        for weight in written:
            weight.note_write(site)
            self.writes += 1

    def forget(self, freed: events.Freed) -> None:
        self.settings.forget(freed)
        for tensor in freed.tensors:
            self._by_id.pop(tensor, None)
        for storage in freed.storages:
            self._by_storage.pop(storage, None)

    def _meet(self, view: events.TensorView, site: events.Site) -> TrackedWeight | None:
        """To give a tensor a twin here would hide that no replayed call has made it."""
        return self.register(view, site) if view.id in self.twins.tensors else None

    def _weights_of(self, optimizer: events.OptimizerView, site: events.Site) -> list[TrackedWeight]:
        return [weight for view in parameters_of(optimizer) if (weight := self.of(view) or self._meet(view, site))]


def parameters_of(optimizer: events.OptimizerView) -> list[events.TensorView]:
    return events.tensor_views_in([view for view, _ in optimizer.held])
