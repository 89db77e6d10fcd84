"""One program's modules, weights and optimizers, and their names. It keeps none of them alive."""

import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from sharpcheck.features.ports.recording.tape import has_values
from sharpcheck.features.ports.records import Layer, Location, Weight, WeightUpdate

_STATISTICS = ("running_mean", "running_var")
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)


@dataclass(frozen=True)
class _Creation:
    number: int
    kind: str
    place: Location | None


@dataclass
class OptimizerSetup:
    """The places that decide an optimizer's options."""

    made: Location | None
    scheduler_made: Location | None = None
    rate_set: Location | None = None


class ModelInventory:
    def __init__(self) -> None:
        self.weights: dict[int, Weight] = {}
        self.has_changed = False
        self.surveys = 0
        self.optimizers = WeakIdKeyDictionary()
        self._tensors: dict[int, Callable[[], torch.Tensor | None]] = {}
        self._statistics: dict[int, dict[str, int]] = {}
        """The keys, by `Weight.owner` and role."""
        self._keys = WeakIdKeyDictionary()
        self._creations = WeakIdKeyDictionary()
        self._layers = WeakIdKeyDictionary()
        self._numbers = itertools.count(1)
        self._is_stale = False

    def add_module(self, module: nn.Module, kind: str, place: Location | None, *, is_remade: bool = False) -> None:
        """`is_remade` is for the `new` of a C# class, which is seen after its base's constructor."""
        if is_remade or module not in self._creations:
            self._creations[module] = _Creation(next(self._numbers), kind, place)
            self._is_stale = True

    def schedule_of(self, optimizer: object, place: Location | None) -> OptimizerSetup:
        """`place` is taken for where it was made, if it is new."""
        if optimizer not in self.optimizers:
            self.optimizers[optimizer] = OptimizerSetup(place)
            self._is_stale = True
        schedule: OptimizerSetup = self.optimizers[optimizer]
        return schedule

    def updates_of(
        self, optimizer: torch.optim.Optimizer, place: Location | None
    ) -> Iterator[tuple[torch.Tensor, WeightUpdate]]:
        schedule = self.schedule_of(optimizer, place)
        kind = type(optimizer)
        # A program's own class may share a name with one of PyTorch's, and not its formula.
        name = kind.__name__ if kind.__module__.startswith("torch.optim") else f"the program's {kind.__name__}"
        for group in optimizer.param_groups:
            options = {key: plain for key, value in group.items() if (plain := _option(value)) is not None}
            update = WeightUpdate(place, name, options, schedule.made, schedule.scheduler_made, schedule.rate_set)
            yield from ((tensor, update) for tensor in group["params"])

    def find(self, tensor: torch.Tensor) -> Weight | None:
        return self.weights.get(self._keys.get(tensor))

    def add(self, tensor: torch.Tensor, place: Location | None) -> Weight:
        if (weight := self.find(tensor)) is None:
            key = next(self._numbers)
            name = f"tensor@{place.line if place else 0}"
            weight = self.weights[key] = Weight(key, _shape_of(tensor), place, None, name)
            self._keys[tensor], self._tensors[key] = key, weakref.ref(tensor)
            self.has_changed = self._is_stale = True
        return weight

    def tensor(self, key: int) -> torch.Tensor | None:
        return self._tensors[key]() if key in self._tensors else None

    def live(self) -> Iterator[tuple[Weight, torch.Tensor]]:
        for key, weight in list(self.weights.items()):
            if (tensor := self.tensor(key)) is not None and has_values(tensor):
                yield weight, tensor

    def forget_dead(self) -> None:
        for key in [key for key, tensor in self._tensors.items() if tensor() is None]:
            del self._tensors[key]
            if (weight := self.weights.pop(key)).is_statistic:
                self._statistics.pop(weight.owner, None)
            self.has_changed = True

    def layer_of(self, module: nn.Module | None) -> Layer | None:
        if module is None:
            return None
        self.survey()
        layer: Layer | None = self._layers.get(module)
        return layer

    def statistics_beside(self, weight: Weight) -> list[Weight]:
        if weight.layer is None or "Norm" not in weight.layer.kind:
            return []
        return [self.weights[key] for key in self._statistics.get(weight.owner, {}).values() if key in self.weights]

    def survey(self) -> None:
        """Name everything by its path in its outermost module, if anything is new."""
        if not self._is_stale:
            return
        modules = sorted(self._creations, key=lambda module: self._creations[module].number)
        children = {id(child) for module in modules for child in module._modules.values()}
        roots = [module for module in modules if id(module) not in children]
        models = sum(next(root.parameters(), None) is not None for root in roots)
        labels: Counter[str] = Counter()
        named: set[int] = set()
        for root in roots:
            creation = self._creations[root]
            label = f"{creation.kind}@{creation.place.line}" if creation.place else creation.kind
            labels[label] += 1
            label += f"#{labels[label]}" if labels[label] > 1 else ""
            self._walk(root, label, "", creation.place, models > 1, named)
        for optimizer in list(self.optimizers):
            for group in getattr(optimizer, "param_groups", ()):
                for tensor in filter(has_values, group["params"]):
                    weight = self.add(tensor, None)
                    self.has_changed |= not weight.is_held
                    weight.is_held = True
        self._is_stale = False
        self.surveys += 1

    def _walk(
        self, module: nn.Module, root: str, path: str, made: Location | None, show_root: bool, named: set[int]
    ) -> None:
        if id(module) in named:
            return
        named.add(id(module))
        self.add_module(module, type(module).__name__, made)
        creation = self._creations[module]
        is_library = type(module).__module__.startswith("torch.nn.") and not isinstance(module, _CONTAINERS)
        shown = _join(root, path) if show_root else path
        layer = self._layers[module] = Layer(shown or creation.kind, creation.kind, creation.place or made, is_library)
        statistics = [(role, module._buffers.get(role)) for role in _STATISTICS]
        for role, tensor in (*module._parameters.items(), *statistics):
            if tensor is None or id(tensor) in named or not has_values(tensor):
                continue
            named.add(id(tensor))
            is_statistic = role not in module._parameters
            weight = self._statistic(module, role, tensor) if is_statistic else self.add(tensor, layer.made)
            self.has_changed |= (weight.name, weight.shape) != (_join(shown, role), _shape_of(tensor))
            weight.name, weight.path, weight.root = _join(shown, role), _join(path, role), root
            weight.owner, weight.layer, weight.shape = creation.number, layer, _shape_of(tensor)
            weight.rounding = torch.finfo(tensor.dtype).eps if tensor.is_floating_point() else 0.0
            weight.is_statistic = is_statistic
            weight.made = layer.made if is_library or is_statistic else weight.made
        for name, child in module._modules.items():
            if child is not None:
                self._walk(child, root, _join(path, name), layer.made, show_root, named)

    def _statistic(self, module: nn.Module, role: str, tensor: torch.Tensor) -> Weight:
        """A move gives the module another tensor, which is still the same statistic."""
        keys, owner = self._statistics.setdefault(self._creations[module].number, {}), weakref.ref(module)
        weight = self.weights.get(keys.get(role, 0)) or self.add(tensor, None)
        keys[role] = self._keys[tensor] = weight.key
        self._tensors[weight.key] = lambda: None if (held := owner()) is None else held._buffers.get(role)
        return weight


def _option(value: Any) -> Any:
    if isinstance(value, tuple):
        parts = tuple(map(_option, value))
        return None if None in parts else parts
    if isinstance(value, torch.Tensor):
        return value.item() if value.numel() == 1 else None
    return next((kind(value) for kind in (bool, float, int, str) if isinstance(value, kind)), None)


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name


def _shape_of(tensor: torch.Tensor) -> tuple[int, ...]:
    return (*tensor.shape, 2) if tensor.is_complex() else tuple(tensor.shape)
