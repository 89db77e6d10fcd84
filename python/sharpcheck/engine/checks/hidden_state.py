"""Compares the plain state that a call leaves where no tensor shows it. The host's HiddenState.cs lists it."""

from contextlib import suppress
from typing import Any

import torch
from torch.autograd.function import FunctionCtx
from torch.utils.hooks import RemovableHandle

from sharpcheck.engine.checks import layer_settings, suspicions, values, vision_draws
from sharpcheck.engine.checks.comparison import Comparison, Draft, Topic
from sharpcheck.engine.mapping.data import Loader
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.twins import spelling
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import tensors_in
from sharpcheck.engine.twins.vision import Drawing
from sharpcheck.model import events
from sharpcheck.model.findings import Code

_RATE_ROUNDING = 1e-9


def check(comparison: Comparison, state: dict[str, events.Value], call: Invocation, result: Any) -> None:
    _check_defaults(comparison, state, call)
    if "handle" in state:
        comparison.add(Draft(Code.SHARING, "the result's handle", str(state["handle"]), "its own"))
    elif "scope" in state:
        comparison.add(Draft(Code.DISPOSED, "the current dispose scope", "disposed", "not needed"))
    elif "steps" in state and isinstance(call.receiver, Drawing):
        vision_draws.check(comparison, state, call)
    elif isinstance(result, torch.nn.Module):
        layer_settings.note(comparison, state, call, result)
    elif isinstance(call.receiver, torch.optim.lr_scheduler.LRScheduler):
        _note_rates(comparison, state.get("last_lr"), call.receiver)
    for name, (subject, pytorch) in _in_pytorch(call, result).items():
        if state.get(name, pytorch) != pytorch:
            comparison.add(Draft(Code.STATE_VALUE, subject, _show(state[name]), _show(pytorch), topic=Topic.SETTING))


def _check_defaults(comparison: Comparison, state: dict[str, events.Value], call: Invocation) -> None:
    """The default dtype and device, and constants such as `torch.float32`."""
    twin_globals = call.twin_globals
    known = {"default_dtype": twin_globals.default_dtype, "CPU": torch.device("cpu"), "META": torch.device("meta")}
    for key, value in state.items():
        name = key.removeprefix("torch.")
        pytorch = known.get(name, vars(torch).get(name)) if name != key else None
        if name == "default_device" and not twin_globals.relocates:
            pytorch = twin_globals.default_device
        with suppress(Unmapped):
            csharp = spelling.choice(value) if isinstance(value, events.Choice) else value
            if isinstance(pytorch, torch.dtype | torch.device) and csharp != pytorch:
                comparison.add(Draft(Code.STATE_VALUE, key, _show(csharp), _show(pytorch), topic=Topic.SETTING))


def _in_pytorch(call: Invocation, result: Any) -> dict[str, tuple[str, Any]]:
    """By the host's name for each: what a finding calls it, and its value."""
    if isinstance(result, Loader):
        loader = result.loader
        settings = {"batch_size": loader.batch_size, "drop_last": loader.drop_last}
        if result.order != "the program's":
            settings["shuffle"] = result.order == "shuffled"
        settings |= {each.name: each.value for each in call.given if each.name in ("disposeBatch", "disposeDataset")}
        return {name: (f"the loader's {name}", value) for name, value in settings.items()}
    if handle := next((each for each in (result, call.receiver) if isinstance(each, RemovableHandle)), None):
        hooks = handle.hooks_dict_ref()
        return {} if hooks is None else {"hooked": ("the hook", "on" if handle.id in hooks else "off")}
    if meaning_of(call.site).applies_function and (
        nodes := [each.grad_fn for each in tensors_in(result) if each.grad_fn]
    ):
        return _of_custom_node(nodes[0], call["vars"]) if isinstance(nodes[0], FunctionCtx) else {}
    return {}


def _of_custom_node(node: Any, inputs: list[Any]) -> dict[str, tuple[str, Any]]:
    state: dict[str, tuple[str, Any]] = {
        "edges": ("the number of inputs that get a grad", len(node.next_functions)),
        "tensor_inputs": ("the list of which inputs are tensors", [isinstance(each, torch.Tensor) for each in inputs]),
    }
    # Unpacking one that has been changed since would throw.
    with suppress(RuntimeError):
        state["saved"] = ("the number of saved tensors", sum(each is not None for each in node.saved_tensors))
    return state


def _note_rates(comparison: Comparison, csharp: events.Value, twin: torch.optim.lr_scheduler.LRScheduler) -> None:
    notes_of(twin).suspicions.clear()
    pytorch = vars(twin).get("_last_lr") if not comparison.errors else None
    for one, other in zip(csharp or (), pytorch or (), strict=False):
        if not values.same_number(one, other, _RATE_ROUNDING):
            texts = map(values.show_number, (one, other))
            suspicions.suspect(comparison, Draft(Code.OPTIMIZER_STATE, "last_lr", *texts, twin=twin, key="last_lr"))


def _show(value: Any) -> str:
    return str(value).removeprefix("torch.")
