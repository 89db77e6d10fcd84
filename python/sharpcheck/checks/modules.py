"""Compares a module's tree with its twin's: what is registered, the training modes, and every tensor."""

from dataclasses import replace

import torch

from sharpcheck import events
from sharpcheck.checks import tensors
from sharpcheck.checks.comparison import Comparison, Mismatch
from sharpcheck.findings import Code
from sharpcheck.replay import registration
from sharpcheck.replay.notes import notes_of
from sharpcheck.replay.twins import Twins

_CONTAINERS = ("ModuleList", "ModuleDict", "ParameterList", "ParameterDict")
_FILL_A_CONTAINER = (*_CONTAINERS, ".ctor", "Add", "append", "extend", "Insert", "set_Item")
_READ_A_PART = ("get_weight", "get_bias", "GetEnumerator", "get_Item", "get_Count", "get_SequentialItems")
_KEEP_STRUCTURE = frozenset(("call", "forward", "zero_grad", "parameters", "named_parameters", *_READ_A_PART))


def prepare_module(comparison: Comparison, view: events.ModuleView) -> None:
    """Before a call, take in what the program has done to the module without one."""
    twins = comparison.twins
    if is_ready(comparison.site, view, twins):
        return
    for _, _, parts in registration.walk(view, twins):
        for tensor in (*parts.parameters.values(), *parts.buffers.values()):
            if isinstance(tensor, events.TensorView) and tensor.storage in twins.exposed and tensor.id in twins.tensors:
                twins.tensor(tensor)


def check_module(comparison: Comparison, root: events.ModuleView) -> None:
    twins = comparison.twins
    if not comparison.adopting and is_settled(comparison.site, root, twins):
        return
    _check_tree(comparison, root)
    notes, keeps_structure = notes_of(twins.objects[root.id]), comparison.site.name in _KEEP_STRUCTURE
    # It may be part of other trees, which know nothing of this.
    twins.reshapings += not keeps_structure or notes.settled[0] != root.digest
    notes.settled = (root.digest, twins.reshapings if keeps_structure else -1)


def check_taken_in(comparison: Comparison, event: events.Return) -> None:
    """A container's twin follows its contents, and so would not miss what the call has failed to put there."""
    site = comparison.site
    container, given = (
        (event.arguments[0], event.arguments[1:]) if site.has_receiver else (event.result, event.arguments)
    )
    if site.name not in _FILL_A_CONTAINER or getattr(container, "type", None) not in _CONTAINERS:
        return
    parts = (*container.children.values(), *container.fields.values(), *container.parameters.values())
    held = {(type(part), getattr(part, "id", None)) for part in parts}
    for part in events.views_in(given):
        if isinstance(part, events.ModuleView | events.TensorView) and (type(part), part.id) not in held:
            comparison.add(Mismatch(Code.REGISTRATION, f"what {site.title} is given", "left out", "held"))


def is_as_checked(site: events.Site, root: events.ModuleView, twins: Twins) -> bool:
    """Whether the structure is, on both sides, what the last walk through the tree has found."""
    twin = twins.objects.get(root.id)
    is_known = twin is not None and root.digest is not None and site.name in _KEEP_STRUCTURE
    return is_known and notes_of(twin).settled == (root.digest, twins.reshapings)


def is_ready(site: events.Site, root: events.ModuleView, twins: Twins) -> bool:
    """True only where `prepare_module` would have nothing to do."""
    exposed = twins.exposed
    return is_as_checked(site, root, twins) and (
        not exposed or exposed.isdisjoint([each.storage for each in root.tensors])
    )


def is_settled(site: events.Site, root: events.ModuleView, twins: Twins) -> bool:
    """True only where `check_module` would find nothing and change nothing."""
    if not is_as_checked(site, root, twins):
        return False
    for view in root.tensors:
        twin = twins.tensors.get(view.id)
        if twin is None or (notes := notes_of(twin)).current_id not in (view.id, None):
            return False
        if not tensors.is_settled(view, twin, notes, twins):
            return False
    return True


def _check_tree(comparison: Comparison, root: events.ModuleView) -> None:
    own_modes: list[str] = []
    registered: set[int] = set()
    for path, view, parts in registration.walk(root, comparison.twins):
        twin = comparison.twins.objects[view.id]
        registered.update(child.id for child in view.children.values())
        if view.id in registered and view.type in _CONTAINERS:
            # Registering a container registers its contents, whatever it says of itself.
            view = replace(view, complete=True)
        name = _name(twin, path.removesuffix(".")) or view.type
        if "train" in view.overrides or "eval" in view.overrides:
            own_modes.append(path)
        _check_mode(comparison, name, view, twin, is_programs_choice=path.startswith(tuple(own_modes)))
        _check_registration(comparison, path, view, parts, twin)
        for key, tensor in (*parts.parameters.items(), *parts.buffers.items()):
            tensor_twin = registration.tensor_named(twin, key)
            if isinstance(tensor, events.TensorView) and tensor_twin is not None:
                tensors.claim(comparison, tensor, tensor_twin)
                _note_placement(comparison, tensor, tensor_twin)
                tensors.check_state(comparison, _name(tensor_twin, path + key), tensor, tensor_twin)


def _name(twin: object, path: str) -> str:
    """A call on a submodule knows a shorter path than a call on the whole model did."""
    notes = notes_of(twin)
    if not notes.name or path.count(".") > notes.name.count("."):
        notes.name = path
    return notes.name


def _note_placement(comparison: Comparison, view: events.TensorView, twin: torch.Tensor) -> None:
    notes = notes_of(twin)
    if notes.last_seen.get("device") != view.data.device:
        if "device" in notes.last_seen or notes.placed_at is None:
            notes.placed_at = comparison.site
        notes.last_seen["device"] = view.data.device


def _check_mode(
    comparison: Comparison, name: str, view: events.ModuleView, twin: torch.nn.Module, is_programs_choice: bool
) -> None:
    if view.training is None or view.training == twin.training:
        comparison.settle(twin, "mode")
    elif comparison.adopting or is_programs_choice:
        # An override of train() would set the same modes in PyTorch.
        twin.training = view.training
        comparison.settle(twin, "mode")
    else:
        modes = ["train" if training else "eval" for training in (view.training, twin.training)]
        comparison.warn(Mismatch(Code.TRAINING_MODE, name, *modes, twin=twin), "mode")


def _check_registration(
    comparison: Comparison, path: str, view: events.ModuleView, parts: registration.Parts, twin: torch.nn.Module
) -> None:
    def warn(name: str, csharp: str, pytorch: str) -> None:
        mismatch = Mismatch(Code.REGISTRATION, path + name, csharp, pytorch, twin=twin)
        mismatch.at = notes_of(twin).last_seen.get(f"passed over {name}")
        comparison.warn(mismatch, f"registers {name}")

    if view.own:
        if comparison.site.name == "RegisterComponents" and not path:
            # The constructor may yet register them itself.
            notes_of(twin).last_seen.update({f"passed over {name}": comparison.site for name in parts.unregistered})
        for name in parts.implicit_buffers if view.complete else ():
            # The twin keeps it as a buffer, since that is what the TorchSharp idiom means.
            if f"implicit {name}" not in notes_of(twin).last_seen:
                notes_of(twin).last_seen[f"implicit {name}"] = True
                comparison.add(Mismatch(Code.REGISTRATION, path + name, "a buffer", "a plain attribute"))
        for name, state in parts.unregistered.items() if view.complete else ():
            warn(name, state, "registered")
            part = twin._modules.get(name) or registration.tensor_named(twin, name)
            for each in (*part.modules(), *part.parameters()) if isinstance(part, torch.nn.Module) else (part,):
                notes_of(each).cause = notes_of(each).cause or notes_of(twin).cause
        return
    for name in twin._modules if isinstance(twin, torch.nn.Sequential) else ():
        if name not in parts.children:
            warn(name, "not registered", "registered")
    listed = {*parts.parameters, *parts.buffers}
    for name, tensor in (*twin._parameters.items(), *twin._buffers.items()):
        if tensor is not None and name not in listed:
            warn(name, "not registered", "registered")
    for name in listed:
        if registration.tensor_named(twin, name) is None:
            warn(name, "registered", "not registered")
