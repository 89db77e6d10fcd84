"""Follows which weights a loss was computed from, and whether they came live or through an older copy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import torch

from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.members import DeclaredMember
from sharpcheck.features.replicas.operations import Operation, parameters_in
from sharpcheck.features.replicas.weights import TrackedWeight, WeightTracker
from sharpcheck.model import events


@dataclass(frozen=True)
class WeightCopy:
    """How a tensor that is made of weights alone came by one of them."""

    weight: TrackedWeight
    is_attached: bool
    """Gradients get from the tensor to the weight."""
    version: int | None = None
    """The weight's, when it was copied. None while they share memory."""
    made_at: events.Site | None = None
    epoch: int | None = None

    @property
    def is_stale(self) -> bool:
        return self.version not in (None, self.weight.version)


@dataclass(frozen=True)
class WeightUse:
    """A weight meets data."""

    site: events.Site
    copy: WeightCopy
    was_stale: bool
    was_cached: bool
    """The copy is older than the latest update or declaration."""
    device: torch.device
    inside: DeclaredMember | None
    """The replica whose forward was running, where that was seen."""


_Copies: TypeAlias = dict[tuple[TrackedWeight, bool], WeightCopy]


class Copies:
    def __init__(self, weights: WeightTracker, owner: Callable[[TrackedWeight], DeclaredMember | None]) -> None:
        self._weights, self.owner = weights, owner
        self._copies: dict[int, _Copies] = {}
        self._uses: dict[int, frozenset[WeightUse]] = {}
        self.declared_in = self.epoch = 0
        """It goes up at each declaration and each update."""

    def knows(self, view: events.TensorView) -> bool:
        return view.id in self._copies

    def made_at(self, views: list[events.TensorView]) -> events.Site | None:
        """The first call that computed these from weights."""
        return next((copy.made_at for view in views for copy in self._copies.get(view.id, {}).values()), None)

    def uses_in(self, views: list[events.TensorView]) -> frozenset[WeightUse]:
        found = [self._uses[each.id] for each in views if each.id in self._uses]
        return found[0] if len(found) == 1 else frozenset().union(*found)

    def forget(self, freed: events.Freed) -> None:
        for tensor in freed.tensors:
            self._copies.pop(tensor, None)
            self._uses.pop(tensor, None)

    def follow(self, operation: Operation, inside: DeclaredMember | None, is_declared: bool) -> None:
        """Copies are followed from the start, since a cache is usually made before the declaration."""
        if operation.module is not None and not operation.runs_module:
            return
        changed = [(each, operation.inputs) for each in operation.outputs]
        changed += [
            (each.target, each.sources if each.overwrites else operation.inputs)
            for each in operation.writes
            if self._weights.of(each.target) is None
        ]
        for view, sources in changed:
            copies = [self._copies_in(each) for each in sources]
            self._copies.pop(view.id, None)
            if copies and all(copies) and not operation.runs_module:
                # A penalty on the weights is no cache of them.
                if view.data.dim():
                    self._copies[view.id] = self._copied(copies, view, operation.site)
            elif is_declared and operation.modes.grad and not operation.dataflow.detaches:
                self._note_uses(view, sources, copies, operation, inside)

    def _copies_in(self, view: events.TensorView) -> _Copies:
        weight = self._weights.of(view)
        if weight is None:
            return self._copies.get(view.id, {})
        if weight.id != view.id:
            # A move has put another tensor in its place.
            return {(weight, False): WeightCopy(weight, False, version=-1, epoch=-1)}
        return {(weight, True): WeightCopy(weight, True)}

    def _equals(self, view: events.TensorView) -> list[WeightCopy]:
        """A plain tensor may have a parameter's first values, as the one has that the parameter was made from."""
        if view.requires_grad or self.epoch != self.declared_in or not view.data.dim() or view.data.is_sparse:
            return []
        home = self._weights.home_of(view)
        alike = (each for each in self._weights if (each.shape, each.device) == (view.data.shape, home))
        return [
            WeightCopy(weight, False, epoch=-1)
            for weight in alike
            if self.owner(weight)
            and (twin := weight.twin()) is not None
            and torch.equal(values := closeness.cpu_copy(twin), closeness.cpu_copy(view.data))
            and values.unique().numel() > 1
        ]

    def _copied(self, sources: list[_Copies], view: events.TensorView, site: events.Site) -> _Copies:
        made: _Copies = {}
        for copy in (each for source in sources for each in source.values()):
            weight, is_attached = copy.weight, copy.is_attached and view.requires_grad and not view.is_leaf
            version = weight.version if copy.version is None and view.storage != weight.storage else copy.version
            epoch = self.epoch if copy.epoch is None else copy.epoch
            if (weight, is_attached) not in made:
                made[weight, is_attached] = WeightCopy(weight, is_attached, version, copy.made_at or site, epoch)
        return made

    def _note_uses(
        self,
        view: events.TensorView,
        sources: list[events.TensorView],
        copies: list[_Copies],
        operation: Operation,
        inside: DeclaredMember | None,
    ) -> None:
        used = [each for source in copies for each in source.values()]
        used += (copy for each, known in zip(sources, copies, strict=True) if not known for copy in self._equals(each))
        if operation.module is not None and not operation.module.own:
            used += (each for _, view in parameters_in(operation.module) for each in self._copies_in(view).values())
        uses = self.uses_in([view, *sources] if operation.runs_module else sources)
        for copy in used:
            owner, device = self.owner(copy.weight), self._weights.home_of(view)
            is_own = owner is not None and (owner is inside or (inside is None and device in owner.devices))
            if not (is_own and copy.is_attached and not copy.is_stale):
                was_cached = copy.epoch not in (None, self.epoch)
                timeless = replace(copy, version=None, epoch=None)
                uses |= {WeightUse(operation.site, timeless, copy.is_stale, was_cached, device, inside)}
        if uses:
            self._uses[view.id] = uses
        else:
            self._uses.pop(view.id, None)
