"""Does for a module's twin what assigning to an attribute does in PyTorch. C# makes no call there."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from sharpcheck.engine.twins import graph, scripts
from sharpcheck.engine.twins.coroutine import call_program
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.model import events


class ProgramModule(torch.nn.Module):
    """The twin of a module class that the program defines."""


class UnmappedModule(torch.nn.Module):
    """Holds the tensors of a layer that has no twin, so that moves and optimizers are still checked."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self._kind = kind

    def forward(self, *arguments: Any) -> Any:
        raise Unmapped(f"the {self._kind} that it uses was made by a call that was not replayed")


@dataclass(frozen=True)
class Parts:
    """A module's parts as PyTorch would have them, and the names under which TorchSharp has others."""

    parameters: dict[str, events.TensorView | events.Disposed]
    buffers: dict[str, events.TensorView | events.Disposed]
    children: dict[str, events.ModuleView]
    unregistered: dict[str, str]
    """For each such name, what TorchSharp has."""
    implicit_buffers: tuple[str, ...] = ()
    """The tensor fields that TorchSharp has made buffers unasked."""


def module_twin(view: events.ModuleView, twins: Twins) -> torch.nn.Module:
    twin: torch.nn.Module | None = twins.objects.get(view.id)
    if twin is None:
        part = scripts.part_shown(view, twins.objects, twins.tensors) if view.type == "ScriptModule" else None
        twin = twins.objects[view.id] = UnmappedModule(view.type) if part is None else part
    return twin


def follow_fields(view: events.ModuleView, twin: torch.nn.Module, twins: Twins) -> Parts:
    """Bring the twin's registry up to date with the C# module's own, and with its fields."""
    if not view.own and not isinstance(twin, UnmappedModule):
        return Parts(view.parameters, view.buffers, view.children, {})
    if "forward" in view.overrides and "forward" not in vars(twin):
        receiver = view.id
        vars(twin)["forward"] = lambda *arguments: call_program("forward", arguments, receiver)
    # Only a call of register_buffer gives the twin a buffer before it is seen here.
    last_seen = notes_of(twin).last_seen
    unasked = [name for name in view.buffers if name not in twin._buffers and name in view.fields]
    last_seen["implicit buffers"] = (*last_seen.get("implicit buffers", ()), *unasked)
    parts = replace(_parts(view), implicit_buffers=last_seen["implicit buffers"])
    # The registries are written directly, since a C# field may have any name, such as `type` or `training`.
    _replace(twin._modules, {name: module_twin(child, twins) for name, child in parts.children.items()}, view.only)
    _replace(twin._parameters, dict(_tensors(parts.parameters, twin._parameters, twin, twins)), view.only)
    _replace(twin._buffers, dict(_tensors(parts.buffers, twin._buffers, twin, twins)), view.only)
    transient = twin._non_persistent_buffers_set
    transient.difference_update(list(names_shown(transient, view.only)))
    transient.update(view.transient)
    if isinstance(twin, torch.nn.ParameterList):
        twin._size = len(twin._parameters)
    elif isinstance(twin, torch.nn.ParameterDict):
        _replace(twin._keys, dict.fromkeys(names_shown(twin._parameters, view.only)), view.only)
    return parts


def walk(view: events.ModuleView, twins: Twins, path: str = "") -> Iterator[tuple[str, events.ModuleView, Parts]]:
    """Each module of a tree, with its path as a prefix for names. Each twin is up to date when it is reached."""
    twin = module_twin(view, twins)
    parts = follow_fields(view, twin, twins)
    yield path, view, parts
    for name, child in parts.children.items():
        if child.id not in twins.objects and (made := twin._modules.get(name)) is not None:
            twins.objects[child.id] = made
        yield from walk(child, twins, f"{path}{name}.")


def names_shown(names: Collection[str], only: str | None) -> Collection[str]:
    """Those of a twin's names that a view has a say in. See `ModuleView.only`."""
    return names if only is None else [only] * (only in names)


def tensor_named(
    twin: torch.nn.Module, name: str, registries: tuple[str, ...] = ("_parameters", "_buffers")
) -> torch.Tensor | None:
    """A layer that lives in native code lists its children's tensors as its own, under dotted names."""
    for registry in registries:
        own: torch.Tensor | None = vars(twin)[registry].get(name)
        if own is not None:
            return own
    head, _, rest = name.partition(".")
    child = twin._modules.get(head)
    return tensor_named(child, rest, registries) if child is not None and rest else None


def _parts(view: events.ModuleView) -> Parts:
    parameters, buffers, children = dict(view.parameters), dict(view.buffers), dict(view.children)
    unregistered = {}
    modules, tensors = _registered_ids(view) if view.fields else (set(), set())
    for name, value in view.fields.items():
        if value.id in (modules if isinstance(value, events.ModuleView) else tensors):
            continue
        if isinstance(value, events.ModuleView):
            unregistered[name] = "an older module" if name in children else "not registered"
            children[name] = value
        elif value.is_parameter:
            unregistered[name] = "an older parameter" if name in parameters else "not registered"
            parameters[name] = value
        elif name in buffers:
            unregistered[name] = "an older tensor"
            buffers[name] = value
    return Parts(parameters, buffers, children, unregistered)


def _registered_ids(view: events.ModuleView) -> tuple[set[int], set[int]]:
    """A field may be a second way to reach something that is registered further down."""
    modules = {view.id}
    tensors = {
        each.id for each in (*view.parameters.values(), *view.buffers.values()) if isinstance(each, events.TensorView)
    }
    for child in view.children.values():
        below = _registered_ids(child)
        modules |= below[0]
        tensors |= below[1]
    return modules, tensors


def _tensors(
    wanted: dict[str, events.TensorView | events.Disposed], present: dict[str, Any], twin: torch.nn.Module, twins: Twins
) -> Iterator[tuple[str, torch.Tensor]]:
    last_seen = notes_of(twin).last_seen
    for name, view in wanted.items():
        tensor = present.get(name)
        if isinstance(view, events.TensorView):
            # A known tensor in a new place was assigned. An unknown one is TorchSharp's replacement for the old one.
            if view.id in twins.tensors and (tensor is None or last_seen.get(name) != view.id):
                tensor = twins.tensors[view.id]
            elif tensor is None:
                # A module that has no twin is accounted for where it is made and used.
                is_expected = isinstance(twin, UnmappedModule)
                tensor = twins.adopt(view, graph.TaintedLeaves(unknown=True)) if is_expected else twins.tensor(view)
            last_seen[name] = view.id
        if tensor is not None:
            yield name, tensor


def _replace(registry: dict[str, Any], entries: dict[str, Any], only: str | None) -> None:
    # A paused twin call may be iterating over it.
    if (shown := list(names_shown(registry, only))) != list(entries):
        for name in shown:
            del registry[name]
    registry.update(entries)
