"""Backward, custom functions and grad modes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from sharpcheck.engine.mapping.convention import member, nothing
from sharpcheck.engine.mapping.table import Effect, ResultKind, Table, always
from sharpcheck.engine.twins.coroutine import call_program
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.registry import tensors_in
from sharpcheck.engine.twins.twin_globals import ModeScope
from sharpcheck.model.events import Modes

rows = Table()


def _may_call_back(call: Invocation) -> bool:
    return call.twins.has_custom_functions


@rows.row("torch.Tensor torch.autograd", "backward", effect=Effect.BACKWARD, calls_back=_may_call_back)
@rows.row("torch.autograd", "grad", effect=Effect.BACKWARD, calls_back=_may_call_back)
def _backward(call: Invocation) -> Any:
    call.rename(grad_tensor="grad_tensors")
    function = getattr(torch.autograd, call.site.name)
    # Each device has one autograd thread. If the twin paused on it, the C# backward would wait for ever.
    with torch.autograd.set_multithreading_enabled(False):
        return call.call(function, call.receiver if call.site.has_receiver else call.shift())


@rows.row("torch.autograd.functional", "jacobian", calls_back=always)
def _jacobian(call: Invocation) -> Any:
    function, inputs = call.values
    takes_many = isinstance(inputs, list)

    def adapted(*tensors: torch.Tensor) -> Any:
        outputs = function(list(tensors)) if takes_many else function(*tensors)
        return tuple(outputs) if isinstance(outputs, list) else outputs

    with torch.autograd.set_multithreading_enabled(False):
        found = torch.autograd.functional.jacobian(adapted, tuple(inputs) if takes_many else inputs)
    # C# lists the blocks row by row.
    return found if isinstance(found, torch.Tensor) else tensors_in(found)


class _SingleOutput(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        return call_program("forward", (ctx, list(inputs)))

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return tuple(call_program("backward", (ctx, grads[0])))


class _ManyOutputs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        return tuple(call_program("forward", (ctx, list(inputs))))

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return tuple(call_program("backward", (ctx, list(grads))))


_FUNCTIONS = "torch.autograd.SingleTensorFunction torch.autograd.MultiTensorFunction"
_CONTEXT = "torch.autograd.AutogradContext"


@rows.row(_FUNCTIONS, "apply", calls_back=always)
def _apply(call: Invocation) -> Any:
    call.twins.has_custom_functions = True
    function: Any = _SingleOutput if call.site.type.endswith("SingleTensorFunction") else _ManyOutputs
    return function.apply(*call["vars"])


rows.add(_FUNCTIONS, ".ctor", nothing, effect=Effect.HOUSEKEEPING)
rows.add(
    _CONTEXT,
    "save_for_backward mark_dirty mark_non_differentiable",
    lambda call: getattr(call.receiver, call.site.name)(*call["tensors"]),
)
rows.add(_CONTEXT, "get_saved_variables", lambda call: call.receiver.saved_tensors)
rows.add(_CONTEXT, "set_materialize_grads", member)
rows.add(_CONTEXT, "save_data get_data", nothing, effect=Effect.HOUSEKEEPING)


_SCOPES: dict[str, Callable[..., AbstractContextManager[Any]]] = {
    "no_grad": torch.no_grad,
    "enable_grad": lambda enabled: torch.set_grad_enabled(enabled),
    "set_grad_enabled": torch.set_grad_enabled,
    "inference_mode": torch.inference_mode,
}


@rows.row("torch", " ".join(_SCOPES), effect=Effect.SET_MODES)
def _open_scope(call: Invocation) -> ModeScope:
    call.twin_globals.mode_scopes += 1
    with _SCOPES[call.site.name](*call.values):
        return ModeScope(Modes(torch.is_grad_enabled(), torch.is_inference_mode_enabled()), call.modes)


@rows.row("ModeScope", "Dispose", effect=Effect.SET_MODES, outcome=ResultKind.UNRELATED)
def _close_scope(call: Invocation) -> ModeScope:
    call.twin_globals.mode_scopes -= 1
    return ModeScope(call.receiver.after, call.receiver.after)
