"""TorchScript. The twin is made from the same bytes or source, which are code, so a replay makes none."""

import io
import warnings
from typing import Any, NoReturn

import torch

from sharpcheck.engine.mapping.convention import Convention, member, nothing
from sharpcheck.engine.mapping.modules import runs_program_code
from sharpcheck.engine.mapping.persistence import Saved
from sharpcheck.engine.mapping.table import Effect, Table
from sharpcheck.engine.twins import scripts
from sharpcheck.engine.twins.checkpoints import present
from sharpcheck.engine.twins.errors import NotComputed, Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.scripts import Scripted

rows = Table()

_CPU = torch.device("cpu")


def _allow_code(call: Invocation) -> None:
    if not call.twin_globals.is_trusted:
        raise Unmapped("TorchScript is code, which a replay never runs")
    call.twins.has_scripts = True


def _opened(call: Invocation, device: torch.device) -> Any:
    _allow_code(call)
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.load(io.BytesIO(present(call.content).read()), device)


@rows.row("torch.jit", "load", needs_content=True)
def _load(call: Invocation) -> Scripted:
    if (device := call.get("map_location")) is None:
        index = call["device_index"]
        device = torch.device(call["device_type"], index) if index >= 0 else torch.device(call["device_type"])
        device = call.twin_globals.stand_in(device)
    twin = Scripted(_opened(call, torch.device(device)))
    # Labelled GPUs are unknown to the loader.
    return twin.to(device)


@rows.row("torch.jit", "save", effect=Effect.SAVE, needs_content=True)
def _save(call: Invocation) -> Saved:
    _allow_code(call)
    held = _twin(call["module"]).script.state_dict()
    try:
        return Saved(_opened(call, _CPU).state_dict(), held)
    except RuntimeError:
        return Saved(None, held)


@rows.row("torch.jit", "compile")
def _compile(call: Invocation) -> Any:
    _allow_code(call)
    try:
        return _compiled(call["script"], torch)
    except RuntimeError:
        # In libtorch's compiler, `torch` names every operator, and not only those that Python's module has.
        return _compiled(call["script"], torch.ops.aten)


def _compiled(source: str, torch_means: object) -> Any:
    unit: Any = torch._C.CompilationUnit()
    unit.define(source, {"torch": torch_means}.get)
    return unit


def _twin(module: object) -> Scripted:
    if not isinstance(module, Scripted):
        raise Unmapped("the ScriptModule that it uses was made by a call that was not replayed")
    return module


def _inputs(call: Invocation, function: Any) -> list[Any]:
    """A `params` array holds the arguments. An array of tensors may also be the one argument."""
    given = [each for each in call.arguments if each.name != "name"]
    if len(given) != 1 or not given[0].type.endswith("[]") or given[0].value is None:
        return [each.value for each in given]
    takes_list = any(isinstance(each.type, torch.ListType) for each in function.schema.arguments[1:2])
    is_one_list = takes_list and given[0].type != "Object[]" and call.site.name != "invoke"
    return [given[0].value] if is_one_list else given[0].value


@rows.row("Script", "call forward", calls_back=runs_program_code)
def _forward(call: Invocation) -> Any:
    twin = call.receiver
    if call.twins.has_lost_script_mode:
        raise Unmapped("the program has set the mode of a script's submodule that has no tensors to be known by")
    inputs = _inputs(call, _function(twin.script, "forward"))
    return twin(*inputs) if call.site.name == "call" else twin.forward(*inputs)


def _function(owner: Any, name: str) -> Any:
    found = owner._c._has_method(name) and owner._c._get_method(name)
    if not found:
        raise RuntimeError(f"the script has no method {name}")
    return found


@rows.row("torch.jit.ScriptModule", "invoke")
def _invoke_method(call: Invocation) -> Any:
    method = _function(_twin(call.receiver).script, call["name"])
    return scripts.run(method, _inputs(call, method))


@rows.row("torch.jit.CompilationUnit", "invoke")
def _invoke_function(call: Invocation) -> Any:
    if not isinstance(call.receiver, torch._C.CompilationUnit):
        raise Unmapped("the CompilationUnit that it uses was made by a call that was not replayed")
    if (function := call.receiver.find_function(call["name"])) is None:
        raise RuntimeError(f"the script has no function {call['name']}")
    return scripts.run(function, _inputs(call, function))


@rows.row("torch.jit.ScriptModule", "GetNumberOfInputs GetNumberOfOutputs")
def _count(call: Invocation) -> int:
    schema = _function(_twin(call.receiver).script, "forward").schema
    return len(schema.arguments) - 1 if call.site.name.endswith("Inputs") else len(schema.returns)


@rows.row("torch.jit.ScriptModule", "set_attribute")
def _set_attribute(call: Invocation) -> None:
    twin = _twin(call.receiver)
    twin.script._c.setattr(call["name"], call["buffer"])


def _gives_input(*_: object) -> NoReturn:
    raise NotComputed("a script's attributes are taken as input")


rows.add("torch.jit.ScriptModule", "named_attributes", Convention(_gives_input, _gives_input))
# A submodule gets its twin when it is first used.
rows.add("Script", "children named_children modules named_modules", nothing, effect=Effect.HOUSEKEEPING)
rows.add("torch.jit.HookableScriptModule.HookRemover", "remove", member)
rows.add("torch.jit.CompilationUnit", "Dispose", nothing, effect=Effect.HOUSEKEEPING)
