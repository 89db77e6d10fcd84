"""What every module can do: be called, be moved, hold hooks, and list its parts."""

from typing import Any

import torch
from torch import nn

from sharpcheck.engine.mapping.convention import member, nothing
from sharpcheck.engine.mapping.table import Effect, ResultKind, Table, never
from sharpcheck.engine.twins.checkpoints import Checkpoint, shapes_in
from sharpcheck.engine.twins.errors import NotComputed
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.loads import Load
from sharpcheck.engine.twins.notes import hand_over, notes_of
from sharpcheck.engine.twins.registration import ProgramModule, tensor_named
from sharpcheck.engine.twins.registry import modules_in, tensors_in
from sharpcheck.engine.twins.scripts import Scripted, take_buffers

rows = Table()

rows.add("torch.nn.Module Loss WeightedLoss Modules.ParameterLessModule", ".ctor", lambda call: ProgramModule())
rows.add("Module", "RegisterComponents", nothing)


def runs_program_code(call: Invocation) -> bool:
    return any(
        module._forward_hooks
        or module._forward_pre_hooks
        or "forward" in vars(module)
        or vars(module).get("distance_function")
        for module in modules_in(call.receiver)
    )


@rows.row("Module", "call forward", calls_back=runs_program_code)
def _forward(call: Invocation) -> Any:
    twin = call.receiver
    if call.site.name == "call":
        function = twin
    elif call.site.kind == "direct":
        function = type(twin).forward.__get__(twin)
    else:
        function = twin.forward
    if "forward" in vars(twin) or len(call.arguments) == 1:
        return call.apply(function, *call.values)
    values = call.values
    while not call.arguments[len(values) - 1].written:
        values.pop()
    if isinstance(twin, nn.MultiheadAttention):
        # The C# overload is positional in an order of its own.
        names = ("key_padding_mask", "need_weights", "attn_mask")
        named = zip(names, call.arguments[3:], strict=False)
        return function(*values[:3], **{name: argument.value for name, argument in named if argument.written})
    return call.apply(function, *values)


def move_target(call: Invocation) -> tuple[torch.device | None, torch.dtype | None]:
    """The device and the dtype that a move asks for."""
    name, arguments = call.site.name, [argument.value for argument in call.arguments if argument.name != "module"]
    if name == "cpu":
        return torch.device("cpu"), None
    if name == "cuda":
        return call.twin_globals.stand_in(torch.device("cuda" if arguments[0] < 0 else f"cuda:{arguments[0]}")), None
    if name not in ("to", "_to"):
        return None, {"byte": torch.uint8, "char": torch.int8}.get(name) or getattr(torch, name)
    if isinstance(arguments[0], torch.Tensor):
        return arguments[0].device, arguments[0].dtype
    device = next((torch.device(each) for each in arguments if isinstance(each, str | torch.device)), None)
    return device, next((each for each in arguments if isinstance(each, torch.dtype)), None)


def _move(call: Invocation) -> Any:
    device, dtype = move_target(call)
    module = call.receiver if call.site.has_receiver else call["module"]
    before = {name: (each, each.grad) for name, each in module.named_parameters(remove_duplicate=False)}
    # On a GPU, a recurrent layer copies its converted weights into one block.
    flattened = tensors_in([each for each in modules_in(module) if isinstance(each, nn.RNNBase)])
    try:
        with call.twins.dropped.as_they_are_written(tensors_in(module), flattened):
            module.to(device=device, dtype=dtype)
    except TypeError as error:
        # This is how PyTorch refuses an integer dtype.
        raise ValueError(str(error)) from error
    # A move to or from XLA makes new objects.
    after = {name: (each, each.grad) for name, each in module.named_parameters(remove_duplicate=False)}
    hand_over([pair for name in before for pair in zip(before[name], after[name], strict=True)])
    return module


rows.add(
    "ModuleExtensionMethods",
    "to cpu cuda bool byte char short int long half bfloat16 float double cfloat cdouble",
    _move,
    effect=Effect.MOVE,
)
rows.add("Module", "_to", _move, effect=Effect.MOVE)
rows.add("Module", "zero_grad", member, effect=Effect.ZERO_GRAD)


@rows.row("Module", "train eval", outcome=ResultKind.UNRELATED)
def _set_mode(call: Invocation) -> None:
    twin = call.receiver
    if call.raw_receiver.type == "ScriptModule" and not isinstance(twin, Scripted):
        call.twins.has_lost_script_mode = True
        raise NotComputed("the ScriptModule that it uses has no twin")
    getattr(twin, call.site.name)(*call.values)


@rows.row("Module", "Dispose", effect=Effect.HOUSEKEEPING)
def _dispose(call: Invocation) -> None:
    for module in call.receiver.modules():
        notes_of(module).disposed = True


@rows.row("Module", "register_forward_hook register_forward_pre_hook", calls_back=never)
def _hook(call: Invocation) -> Any:
    hook, only_module = call["hook"], call.find("hook").type.startswith("Action")

    def adapted(module: nn.Module, inputs: tuple[Any, ...], *output: Any) -> Any:
        return hook(module) if only_module else hook(module, *inputs, *output)

    return getattr(call.receiver, call.site.name)(adapted)


rows.add("torch.nn.HookableModule.HookRemover", "remove", member)


@rows.row("Module", "register_buffer register_parameter register_module add_module")
def _register(call: Invocation) -> None:
    # A C# name may be one that nn.Module uses itself, such as `type`. The twin's registry takes those from C#'s.
    if not hasattr(nn.Module, call["name"]) and call["name"] != "training":
        member(call)


@rows.row("Module", "parameters named_parameters buffers named_buffers children named_children modules named_modules")
def _listing(call: Invocation) -> list[Any]:
    if "buffers" in call.site.name:
        take_buffers(call.receiver)
    persistent_only = call.take("include_nonpersistent") is False
    if not persistent_only:
        return list(member(call))
    saved = call.receiver.state_dict().keys()
    named = [(name, buffer) for name, buffer in call.call(call.receiver.named_buffers) if name in saved]
    return named if call.site.name.startswith("named") else [buffer for _, buffer in named]


@rows.row("Module", "get_buffer get_parameter has_buffer has_parameter")
def _part(call: Invocation) -> Any:
    verb, _, kind = call.site.name.partition("_")
    found = tensor_named(call.receiver, call.values[0], (f"_{kind}s",))
    return found if verb == "get" else found is not None


@rows.row("Module", "state_dict")
def _state_dict(call: Invocation) -> Any:
    prefix = call.take("prefix")
    take_buffers(call.receiver)
    return call.receiver.state_dict(destination=call.take("destination"), prefix=f"{prefix}." if prefix else "")


@rows.row("Module", "load_state_dict")
def _load_state_dict(call: Invocation) -> Any:
    skipped = call.take("skip") or []
    kept = {name: tensor for name, tensor in call.receiver.state_dict().items() if name in skipped}
    source = {name: tensor for name, tensor in call.shift().items() if name not in skipped}
    with call.twins.dropped.as_they_are_written(tensors_in(call.receiver), tensors_in(source | kept)):
        keys = tuple(call.call(call.receiver.load_state_dict, source | kept))
    call.twins.last_load = Load("the state dict", call.receiver, Checkpoint(shapes_in(source), source.get), skipped)
    return keys
