"""Knows how a script can name each tensor and object of the run."""

import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import torch

from sharpcheck.engine.twins import spelling
from sharpcheck.engine.twins.dimension_names import has_names
from sharpcheck.features.repro import stand_ins
from sharpcheck.features.repro.script import (
    KEYWORDS,
    Argument,
    Array,
    Device,
    Phrase,
    Place,
    Step,
    StepKind,
    TensorFacts,
    Value,
    Variable,
)
from sharpcheck.model import events

LONGEST_ARRAY = 1024

_ELEMENTS = {dtype: name for name, dtype in spelling.NUMBER_TYPES.items()}
_REAL_TYPES = ("Bool", "Byte", "Int8", "Int16", "Int32", "Int64", "Float16", "BFloat16", "Float32", "Float64")
_SCALAR_TYPES = {
    spelling.choice(events.Choice("ScalarType", name)): name
    for name in (*_REAL_TYPES, "ComplexFloat32", "ComplexFloat64")
}
# The tensors that TorchSharp's layers have as properties.
_PROPERTIES = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
_WITH_PROPERTIES = ("Linear", "Bilinear", "Conv", "Embedding", "BatchNorm", "InstanceNorm", "LayerNorm", "GroupNorm")

View = events.TensorView | events.ModuleView | events.OptimizerView | events.ObjectView | events.Listing
Way: TypeAlias = Callable[[], Variable]
"""Adds the steps that reach something, such as `layer.weight`. It holds no view, which would keep memory alive."""


class Unwritable(Exception):
    """A script cannot say it."""


@dataclass(frozen=True)
class _Saved:
    """The key of a tensor as a state dict has it, which in PyTorch is another object."""

    tensor: int


def key_of(view: View) -> Hashable:
    """Tensors and objects are numbered apart."""
    return (view.id,) if isinstance(view, events.TensorView) else view.id


def facts_of(view: events.TensorView) -> TensorFacts | None:
    data = view.data
    if data.dtype not in _SCALAR_TYPES or data.layout is not torch.strided or data.is_meta or has_names(data):
        return None
    least, most = map(float, data.aminmax()) if data.numel() and not data.is_complex() else (-1.0, 1.0)
    most = most if math.isfinite(most) else 1.0
    return TensorFacts(tuple(data.shape), _SCALAR_TYPES[data.dtype], str(data.device), view.requires_grad, least, most)


def variable_for(value: events.Value, declared: str, name: str | None, hint: str) -> Variable:
    facts = facts_of(value) if isinstance(value, events.TensorView) else None
    return Variable(declared, name, hint, facts, isinstance(value, events.ModuleView))


class Bindings:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        """Where steps go now."""
        self.place: Place = ("", 0, 0, "")
        self._known = ChainMap[Hashable, Variable | Way]()
        self._listings: dict[Hashable, tuple[tuple[Hashable, ...], Variable]] = {}

    def open_scope(self) -> None:
        """What is bound from here on is forgotten at `close_scope`."""
        self._known = self._known.new_child()

    def close_scope(self) -> None:
        self._known = self._known.parents

    def variable(self, view: View) -> Variable | None:
        found = self._known.get(key_of(view))
        return found if isinstance(found, Variable) else None

    def knows(self, view: View) -> bool:
        return key_of(view) in self._known

    def bind(self, value: events.Value, variable: Variable, is_state_dict: bool = False) -> None:
        if isinstance(value, View):
            self._known[key_of(value)] = variable
        if isinstance(value, list | dict | events.Listing) and (keys := _keys_in(value)):
            self._known[type(value) is dict, keys] = variable
            if isinstance(value, events.Listing):
                self._listings[keys[0]] = (keys, variable)
        items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        for index, item in items:
            if isinstance(item, events.TensorView):
                way = partial(self.item, variable, index, facts_of(item))
                self._known.setdefault(key_of(item), way)
                if is_state_dict:
                    self._known[_Saved(item.id)] = way

    def learn_parts(self, value: events.Value) -> None:
        """A layer's tensors and an optimizer's groups can be reached through their owner."""
        for view in events.views_in(value):
            if isinstance(view, events.ModuleView):
                for tensor, way in self.ways_into(view):
                    if not self.knows(tensor):
                        self._known[key_of(tensor)] = partial(way, facts_of(tensor))
            elif isinstance(view, events.OptimizerView) and (optimizer := self.variable(view)):
                for index, group in enumerate(view.groups, view.first_group or 0):
                    self._known.setdefault(group.id, partial(self._group, optimizer, index))

    def value(self, raw: events.Value, is_saved: bool = False) -> Value:
        """Raises Unwritable."""
        match raw:
            case events.TensorView() if is_saved and _Saved(raw.id) in self._known:
                return self._reach(_Saved(raw.id))
            case events.TensorView() if not self.knows(raw):
                return self._made_up(raw)
            case events.Listing() if not self.knows(raw):
                return self.value(raw.items)
            case events.ModuleView() | events.OptimizerView() | events.ObjectView() if not self.knows(raw):
                raise Unwritable(f"it uses a {raw.type} that was not made by calls of TorchSharp alone")
            case _ if isinstance(raw, View):
                return self._reach(key_of(raw))
            case list() | dict() if (key := (type(raw) is dict, _keys_in(raw))) in self._known:
                return self._reach(key)
            case list():
                return self._joined(raw) or [self.value(item) for item in raw]
            case tuple():
                return tuple(map(self.value, raw))
            case dict():
                return {key: self.value(item) for key, item in raw.items()}
            case events.Numbers() if raw.data.numel() <= LONGEST_ARRAY and raw.data.dtype in _ELEMENTS:
                return Array(_ELEMENTS[raw.data.dtype], raw.data.tolist())
            case events.Numbers():
                raise Unwritable(f"it is given an array of {raw.data.numel()} numbers")
            case torch.device():
                return Device(str(raw))
            case events.Disposed():
                raise Unwritable("it is given a tensor that has been disposed")
            case events.Callback():
                raise Unwritable("it is given a function of the program's")
        return raw

    def item(self, owner: Variable, index: Value, facts: TensorFacts | None = None) -> Variable:
        result = Variable("Tensor", None, "entry" if isinstance(index, str) else "part", facts)
        return self._read(owner, "get_Item", [Argument("key", "Int32", index)], result, f"«0»[{index!a}]")

    def _group(self, optimizer: Variable, index: int) -> Variable:
        result = Variable("ILearningRateController", hint="group")
        self.steps.append(Step.of_code("get_group", *group_at(index), (optimizer,), result))
        return result

    def _part(self, owner: Variable, kind: str, name: str, is_property: bool, facts: TensorFacts | None) -> Variable:
        result = Variable(kind, None, name.rpartition(".")[2], facts)
        if is_property:
            return self._read(owner, f"get_{name}", [], result, f"«0».{name}")
        getter = "get_parameter" if kind == "Parameter" else "get_buffer"
        return self._read(owner, getter, [Argument("name", "String", name)], result, attribute(getter, name))

    def ways_into(
        self, view: events.ModuleView, owner: Variable | None = None, path: str = ""
    ) -> Iterator[tuple[events.TensorView, Callable[[TensorFacts | None], Variable]]]:
        """Each tensor of a module's tree, and how to get it from the nearest module that has a variable."""
        if (own := self.variable(view)) is not None:
            owner, path = own, ""
        for kind, tensors in (("Parameter", view.parameters), ("Tensor", view.buffers)):
            for name, tensor in tensors.items():
                if owner and isinstance(tensor, events.TensorView):
                    is_usual = not view.own and name in _PROPERTIES and view.type.startswith(_WITH_PROPERTIES)
                    yield tensor, partial(self._part, owner, kind, path + name, is_usual and not path)
        for name, child in (view.children | view.fields).items():
            if isinstance(child, events.ModuleView):
                yield from self.ways_into(child, owner, f"{path}{name}.")

    def _read(self, owner: Variable, name: str, arguments: list[Argument], result: Variable, python: str) -> Variable:
        phrase, place = Phrase(python, (owner,)), (*self.place[:3], f"{name} {python}")
        self.steps.append(Step(StepKind.METHOD, "", name, owner, tuple(arguments), (result,), place, python=phrase))
        return result

    def _made_up(self, view: events.TensorView) -> Variable:
        variable = variable_for(view, "Tensor", None, "x")
        if variable.facts is None:
            raise Unwritable("it is given a tensor of a kind that cannot be made up")
        self.steps.append(stand_ins.made_up(variable, self.place))
        self._known[key_of(view)] = variable
        return variable

    def _joined(self, items: list[events.Value]) -> Variable | None:
        """The program may have put several modules' parameters together."""
        keys, parts = _keys_in(items), []
        while keys and (listing := self._listings.get(keys[0])) and keys[: len(listing[0])] == listing[0]:
            parts.append(listing[1])
            keys = keys[len(listing[0]) :]
        if keys or not parts:
            return None
        whole = parts[0]
        for index, part in enumerate(parts[1:]):
            first, whole = whole, Variable(whole.type, hint="parameters")
            python, place = Phrase("[*«0», *«1»]", (first, part)), (*self.place[:3], f"Concat {index}")
            arguments = (Argument("second", "", part),)
            self.steps.append(Step(StepKind.METHOD, "", "Concat", first, arguments, (whole,), place, python=python))
        return whole

    def _reach(self, key: Hashable) -> Variable:
        found = self._known[key]
        return found if isinstance(found, Variable) else found()


def group_at(index: int) -> tuple[str, str]:
    """How C# and Python get an optimizer's group."""
    return f"«0».ParamGroups.{f'ElementAt({index})' if index else 'First()'}", f"«0».param_groups[{index}]"


def attribute(getter: str, name: str) -> str:
    """How Python gets a module's parameter or buffer."""
    is_plain = all(part.isidentifier() and part not in KEYWORDS for part in name.split("."))
    return f"«0».{name}" if is_plain else f"«0».{getter}({name!a})"


def _keys_in(collection: events.Value) -> tuple[Hashable, ...]:
    """One for each item, with its name if it has one. Empty unless all are tensors or objects."""
    items = collection.items if isinstance(collection, events.Listing) else collection
    keys: list[Hashable] = []
    for item in items.items() if isinstance(items, dict) else items:
        *name, view = item if isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str) else (item,)
        if not isinstance(view, View):
            return ()
        keys.append((*name, key_of(view)))
    return tuple(keys)
