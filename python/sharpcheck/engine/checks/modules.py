"""Compares a module's tree with its twin's: what is registered, the training modes, and every tensor."""

from dataclasses import replace
from itertools import accumulate

import torch

from sharpcheck.engine.checks import registrations, tensors
from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.mapping.meanings import CONTAINERS, meaning_of
from sharpcheck.engine.twins import registration
from sharpcheck.engine.twins.notes import Cause, hand_over, notes_of
from sharpcheck.engine.twins.registry import Twins, modules_in
from sharpcheck.model import events
from sharpcheck.model.findings import Code


def prepare_module(comparison: Comparison, view: events.ModuleView) -> None:
    """Before a call, take in what the program has done to the module without one."""
    twins = comparison.twins
    if is_ready(comparison.site, view, twins):
        return
    for _, _, parts in registration.walk(view, twins):
        for tensor in (*parts.parameters.values(), *parts.buffers.values()):
            if isinstance(tensor, events.TensorView):
                twins.take_written(tensor)


def check_module(comparison: Comparison, root: events.ModuleView) -> None:
    twins = comparison.twins
    if not comparison.adopting and is_settled(comparison.site, root, twins):
        return
    _check_tree(comparison, root)
    notes, keeps_structure = notes_of(twins.objects[root.id]), meaning_of(comparison.site).keeps_structure
    # It may be part of other trees, which know nothing of this.
    twins.reshapings += not keeps_structure or notes.settled.get(root.only, (None,))[0] != root.digest
    notes.settled[root.only] = (root.digest, twins.reshapings if keeps_structure else -1)


def check_taken_in(comparison: Comparison, event: events.Return) -> None:
    """A container's twin follows its contents, and so would not miss what the call has failed to put there."""
    site = comparison.site
    container, given = (
        (event.arguments[0], event.arguments[1:]) if site.has_receiver else (event.result, event.arguments)
    )
    if not meaning_of(site).fills_container or getattr(container, "type", None) not in CONTAINERS:
        return
    parts = (*container.children.values(), *container.fields.values(), *container.parameters.values())
    held = {(type(part), getattr(part, "id", None)) for part in parts}
    for part in events.views_in(given):
        if isinstance(part, events.ModuleView | events.TensorView) and (type(part), part.id) not in held:
            comparison.add(Draft(Code.REGISTRATION, f"what {site.title} is given", "left out", "held"))


def follow_moved_fields(comparison: Comparison, before: events.Value, after: events.Value) -> None:
    """An override of `_to` is not followed. A tensor that it puts in a field has a twin if it is the old one, moved."""
    if not (isinstance(before, events.ModuleView) and isinstance(after, events.ModuleView)):
        return
    known = comparison.twins.tensors
    for name, view in after.fields.items():
        old = known.get(getattr(before.fields.get(name), "id", 0))
        if isinstance(view, events.TensorView) and view.id not in known and old is not None:
            moved = old.to(view.data.device, view.data.dtype)
            if tensors.difference(name, tensors.Role.STATE, view, moved) is None:
                known[view.id] = moved
    for name, child in (*after.children.items(), *after.fields.items()):
        follow_moved_fields(comparison, before.children.get(name) or before.fields.get(name), child)


def is_as_checked(site: events.Site, root: events.ModuleView, twins: Twins) -> bool:
    """Whether the structure is, on both sides, what the last walk through the tree has found."""
    twin = twins.objects.get(root.id)
    is_known = twin is not None and root.digest is not None and meaning_of(site).keeps_structure
    return is_known and notes_of(twin).settled.get(root.only) == (root.digest, twins.reshapings)


def is_ready(site: events.Site, root: events.ModuleView, twins: Twins) -> bool:
    """True only where `prepare_module` would have nothing to do."""
    exposed = twins.exposed
    return is_as_checked(site, root, twins) and (
        not exposed or exposed.isdisjoint([each.storage for view in root.tensors for each in (view, view.grad) if each])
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
    own_modes: set[str] = set()
    registered: set[int] = set()
    unregistered: dict[str, Cause] = {}
    for path, view, parts in registration.walk(root, comparison.twins):
        twin = comparison.twins.objects[view.id]
        registered.update(child.id for child in view.children.values())
        if view.id in registered and view.type in CONTAINERS:
            # Registering a container registers its contents, whatever it says of itself.
            view = replace(view, complete=True)
        notes_of(twin).assigned_at = notes_of(twin).assigned_at or comparison.site
        name = _name(twin, path.removesuffix(".")) or view.type
        if "train" in view.overrides or "eval" in view.overrides:
            own_modes.add(path)
        prefixes = list(accumulate(path.split(".")[:-1], "{}{}.".format, initial=""))
        cause = next((unregistered[each] for each in prefixes if each in unregistered), None)
        _check_mode(comparison, name, view, twin, not own_modes.isdisjoint(prefixes), cause)
        unregistered |= {f"{path}{each.subject}.": each for each in registrations.check(comparison, path, view, parts)}
        for key, tensor in (*parts.parameters.items(), *parts.buffers.items()):
            tensor_twin = registration.tensor_named(twin, key)
            if isinstance(tensor, events.TensorView) and tensor_twin is not None:
                tensors.claim(comparison, tensor, tensor_twin)
                _note_placement(comparison, tensor, tensor_twin)
                tensors.check_state(comparison, _name(tensor_twin, path + key), tensor, tensor_twin)
                if (successor := comparison.twins.tensors[tensor.id]).device != tensor_twin.device:
                    _replace(comparison.twins, tensor_twin, successor)


def _replace(twins: Twins, old: torch.Tensor, new: torch.Tensor) -> None:
    """A twin cannot follow a misplaced tensor between XLA and the CPU, and would differ again at every call."""
    if isinstance(old, torch.nn.Parameter) and not isinstance(new, torch.nn.Parameter):
        return
    hand_over([(old, new)])
    for holder in twins.objects.values():
        for module in modules_in(holder) if isinstance(holder, torch.nn.Module) else ():
            for name in [name for name, each in (module._parameters | module._buffers).items() if each is old]:
                setattr(module, name, new)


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
    comparison: Comparison,
    name: str,
    view: events.ModuleView,
    twin: torch.nn.Module,
    is_programs_choice: bool,
    unregistered: Cause | None,
) -> None:
    if view.training is None or view.training == twin.training:
        comparison.settle(twin, "mode")
    elif comparison.adopting or is_programs_choice:
        # An override of train() would set the same modes in PyTorch.
        twin.training = view.training
        comparison.settle(twin, "mode")
    else:
        modes = ["train" if training else "eval" for training in (view.training, twin.training)]
        cause = unregistered and replace(unregistered, code=Code.TRAINING_MODE)
        comparison.warn(Draft(Code.TRAINING_MODE, name, *modes, twin=twin, expected=twin.training), "mode", cause)
