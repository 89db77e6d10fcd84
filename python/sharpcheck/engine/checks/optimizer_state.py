"""Checks an optimizer's state where PyTorch's twin has none to compare: before the first step, and in a file."""

import inspect
from contextlib import suppress
from typing import Any

import torch

from sharpcheck.engine.checks import suspicions, values
from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.mapping.meanings import is_pybridge, meaning_of
from sharpcheck.engine.twins import optimizer_files, options
from sharpcheck.engine.twins.checkpoints import is_readable
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.model import events
from sharpcheck.model.content import Content
from sharpcheck.model.findings import Code

# PyTorch keeps some of an optimizer's scalars in float32.
SCALAR_ROUNDING = 1e-5
_TRAITS = ("device", "dtype", "shape")


def note_start(comparison: Comparison, view: events.OptimizerView, twin: torch.optim.Optimizer) -> None:
    """TorchSharp makes its state now, and PyTorch in the first step. A difference is only a suspicion."""
    states = {
        id(comparison.twins.tensors.get(parameter.id)): state
        for parameter, state in view.held
        if isinstance(parameter, events.TensorView)
    }
    groups = options.shown_groups(view, twin)
    for group_view, group in groups[-1:] if meaning_of(comparison.site).adds_param_group else groups:
        unset = [name for name, value in group_view.options.items() if value is None]
        found = {name: ("null", str(value)) for name in unset if (value := options.read(group, name)) is not None}
        for key, fill in _first_state(twin, group).items():
            for parameter in group["params"]:
                if sides := _unlike(states.get(id(parameter), {}).get(key, fill), fill, parameter):
                    found[key] = sides
        for subject, sides in found.items():
            suspicions.suspect(comparison, Draft(Code.OPTIMIZER_STATE, subject, *sides, twin=twin, key=subject))


def check_file(comparison: Comparison, view: events.OptimizerView, content: Content | None) -> None:
    """What has been written must be what the optimizer holds, which is compared with its twin after every call."""
    held = [each.data for _, state in view.held for each in state.values() if isinstance(each, events.TensorView)]
    twin = comparison.twins.objects.get(view.id)
    # A parameter that is listed twice is written twice.
    is_listed_once = twin is not None and len(view.held) == sum(len(group["params"]) for group in twin.param_groups)
    if not (optimizer_files.has_known_layout(view.type) and is_listed_once and all(map(is_readable, held))):
        return
    try:
        file = (optimizer_files.unpickle if is_pybridge(comparison.site) else optimizer_files.read)(view.type, content)
    except (Unmapped, ValueError, LookupError, RuntimeError):
        file = None
    if file is None or (len(file.groups), len(file.states)) != (len(view.groups), len(view.held)):
        comparison.add(Draft(Code.STATE_VALUE, "the file", "bytes that cannot be read back", "a state dict"))
        return
    pairs = zip(
        (*file.groups, *file.states),
        (*(group.options for group in view.groups), *(state for _, state in view.held)),
        strict=True,
    )
    for written, own in pairs:
        for key in written.keys() & own.keys():
            if not _is_written_as(own[key], written[key]):
                texts = (_show(side) for side in (written[key], own[key]))
                comparison.add(Draft(Code.STATE_VALUE, f"saved {options.key_of(key)}", *texts))


def _first_state(twin: torch.optim.Optimizer, group: options.Group) -> dict[str, float]:
    """The number that PyTorch fills each part of a parameter's state with."""
    # There is no public way to have the state without a step.
    with suppress(Exception), torch.inference_mode(False):
        parameter = torch.zeros(1, dtype=torch.float64, device="cpu", requires_grad=True)
        parameter.grad = torch.zeros_like(parameter)
        scratch: Any = type(twin)([group | {"params": [parameter]}], **_constructor_options(twin, group))
        lists: list[list[Any]] = [[] for _ in inspect.signature(scratch._init_group).parameters]
        scratch._init_group(scratch.param_groups[0], *lists[1:])
        return {key: float(value) for key, value in scratch.state[parameter].items()}
    return {}


def _constructor_options(twin: torch.optim.Optimizer, group: options.Group) -> options.Group:
    """Adagrad makes its state in its constructor."""
    return {name: group[name] for name in inspect.signature(type(twin)).parameters if name in twin.defaults}


def _unlike(value: events.Value, fill: float, parameter: torch.Tensor) -> tuple[str, str] | None:
    if isinstance(value, events.TensorView):
        for csharp, pytorch in ((getattr(each, trait) for each in (value.data, parameter)) for trait in _TRAITS):
            if csharp != pytorch:
                return str(csharp), str(pytorch)
        if value.data.is_meta or value.data.layout != torch.strided or not value.data.numel():
            return None
        value = values.largest(value.data)
    if not isinstance(value, int | float):
        return "null" if value is None else "disposed", values.show_number(fill)
    is_same = values.same_number(value, fill, SCALAR_ROUNDING)
    return None if is_same else (values.show_number(value), values.show_number(fill))


def _is_written_as(own: events.Value, written: Any) -> bool:
    if not isinstance(own, events.TensorView):
        return own is events.Disposed.TENSOR or (not isinstance(written, torch.Tensor) and repr(own) == repr(written))
    data = own.data
    is_alike = isinstance(written, torch.Tensor) and (written.shape, written.dtype) == (data.shape, data.dtype)
    return is_alike and values.same_bits(written, data.cpu())


def _show(value: Any) -> str:
    if isinstance(value, events.TensorView):
        return "the optimizer's tensor"
    return "other values" if isinstance(value, torch.Tensor) else values.show_number(value)
