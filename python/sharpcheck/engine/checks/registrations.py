"""Compares what one module has registered with what PyTorch would have, where assigning a field registers it."""

import torch

from sharpcheck.engine.checks.comparison import Comparison, Draft, Topic
from sharpcheck.engine.mapping.meanings import CONTAINERS, meaning_of
from sharpcheck.engine.twins import registration
from sharpcheck.engine.twins.notes import Cause, notes_of
from sharpcheck.engine.twins.registry import tensors_in
from sharpcheck.model import events
from sharpcheck.model.findings import Code

_NOT_REGISTERED = "not registered"


def check(comparison: Comparison, path: str, view: events.ModuleView, parts: registration.Parts) -> list[Cause]:
    """Returns a cause for each part that only PyTorch has registered."""
    twin = comparison.twins.objects[view.id]
    if not view.own:
        _check_layer(comparison, path, parts, twin, view.only)
        return []
    notes, site = notes_of(twin), comparison.site
    only_key = None if view.only is None else f"registers {view.only}"
    keys = registration.names_shown(notes.causes, only_key)
    for name in [key.removeprefix("registers ") for key in keys if key.startswith("registers ")]:
        if name not in parts.unregistered and (cause := notes.causes[f"registers {name}"]).part is not None:
            comparison.settle(twin, f"registers {name}")
            _retag(cause.part, cause, None)
    if meaning_of(site).registers_fields and not path:
        # The constructor may yet register them itself.
        notes.last_seen.update({f"passed over {name}": site for name in parts.unregistered}, registered=True)
    if view.complete:
        _check_implicit_buffers(comparison, path, parts, twin)
    # A parent calls RegisterComponents for a child that has not.
    may_be_registered = (
        meaning_of(site).assembles_module and view.type not in CONTAINERS and "registered" not in notes.last_seen
    )
    for name, state in parts.unregistered.items():
        key = f"registers {name}"
        if key in notes.standing:
            continue
        at = notes.last_seen.get(f"passed over {name}")
        if view.complete and may_be_registered:
            at = notes.last_seen.setdefault(f"passed over {name}", site)
        part = twin._modules[name] if name in twin._modules else registration.tensor_named(twin, name)
        whole_name = f"{notes.name}.{name}" if notes.name and not path else path + name
        note = _explanation(whole_name, state, part, site, has_tried=view.complete)
        cause = Cause(Code.REGISTRATION, (at or site) if view.complete else None, name, part, (note,))
        if view.complete and not may_be_registered:
            draft = Draft(Code.REGISTRATION, path + name, state, "registered", twin=twin, at=at, notes=(note,))
            draft.topic, draft.expected = None if state == _NOT_REGISTERED else Topic.STALE_REGISTRATION, True
            comparison.warn(draft, key, cause)
            _retag(part, None, cause)
        else:
            notes.causes[key] = cause
    causes = (notes.causes[key] for key in registration.names_shown(notes.causes, only_key))
    return [cause for cause in causes if cause.code is Code.REGISTRATION and cause.part is not None]


def _retag(part: object, old: Cause | None, new: Cause | None) -> None:
    """Some of its parameters may be mislisted for a reason further down."""
    for tensor in tensors_in(part):
        if notes_of(tensor).mislisted is old:
            notes_of(tensor).mislisted = new


def _explanation(name: str, state: str, part: object, site: events.Site, has_tried: bool) -> str:
    assigned = None if part is None else notes_of(part).assigned_at
    if assigned is None and isinstance(part, torch.nn.Parameter):
        assigned = notes_of(part).placed_at
    subject = name if assigned is None else f"{name}, assigned at {assigned.line_from(site)},"
    if not has_tried:
        return f"The field {subject} is not registered until RegisterComponents() has been called."
    held = "" if state == _NOT_REGISTERED else f": the module still holds {state}"
    return f"The field {subject} is not registered{held}."


def _check_implicit_buffers(
    comparison: Comparison, path: str, parts: registration.Parts, twin: torch.nn.Module
) -> None:
    """The twin keeps them as buffers, since that is what the TorchSharp idiom means."""
    for name in parts.implicit_buffers:
        if f"implicit {name}" not in notes_of(twin).last_seen:
            notes_of(twin).last_seen[f"implicit {name}"] = True
            comparison.add(Draft(Code.REGISTRATION, path + name, "a buffer", "a plain attribute", expected=False))


def _check_layer(
    comparison: Comparison, path: str, parts: registration.Parts, twin: torch.nn.Module, only: str | None
) -> None:
    """For one of TorchSharp's own classes."""

    def warn(name: str, expected: bool) -> None:
        texts = ("registered" if side else _NOT_REGISTERED for side in (not expected, expected))
        cause = Cause(Code.REGISTRATION, comparison.site, name, registration.tensor_named(twin, name))
        comparison.warn(
            Draft(Code.REGISTRATION, path + name, *texts, twin=twin, expected=expected), f"registers {name}", cause
        )

    for name in registration.names_shown(twin._modules, only) if isinstance(twin, torch.nn.Sequential) else ():
        if name not in parts.children:
            warn(name, expected=True)
    listed = {*parts.parameters, *parts.buffers}
    for name, tensor in (*twin._parameters.items(), *twin._buffers.items()):
        if tensor is not None and name not in listed and only in (None, name):
            warn(name, expected=True)
    for name in listed:
        if registration.tensor_named(twin, name) is None:
            warn(name, expected=False)
