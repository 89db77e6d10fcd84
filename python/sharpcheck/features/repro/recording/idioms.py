"""The calls that Python says with syntax, or that the twin repeats in a way that no person would write."""

from collections.abc import Callable
from typing import TypeAlias

import torch

from sharpcheck.engine.mapping.modules import move_target
from sharpcheck.engine.twins import options, spelling
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.vision import Transform
from sharpcheck.features.repro.recording.bindings import Unwritable, attribute
from sharpcheck.features.repro.recording.expressions import PythonExpressionWriter
from sharpcheck.features.repro.script import BINARY_OPERATORS, UNARY_OPERATORS, File, Step
from sharpcheck.model.events import Numbers

Idiom: TypeAlias = Callable[[Invocation, PythonExpressionWriter, Step], str]

_FAMILIES = (
    (torch.Tensor, "Tensor"),
    (torch.nn.Sequential | torch.nn.ModuleList | torch.nn.ParameterList, "list"),
    (torch.nn.ModuleDict | torch.nn.ParameterDict, "dict"),
    (torch.nn.Module, "Module"),
    (torch.optim.Optimizer, "Optimizer"),
    (dict, "group"),
    (Transform, "Transform"),
)
_idioms: dict[tuple[str, str], Idiom] = {}


def find(call: Invocation) -> Idiom | None:
    owner = call.site.type.removeprefix("TorchSharp.")
    owners = [owner, *(family for kind, family in _FAMILIES if isinstance(call.receiver, kind))]
    owners += ["Modules.*.ParamGroup"] if owner.endswith(".ParamGroup") else []
    return next(
        (found for name in (call.site.name, "*") for each in owners if (found := _idioms.get((each, name)))), None
    )


def _idiom(owners: str, names: str) -> Callable[[Idiom], Idiom]:
    def register(idiom: Idiom) -> Idiom:
        _idioms.update({(owner, name): idiom for owner in owners.split() for name in names.split()})
        return idiom

    return register


def _form(owners: str, names: str, text: str) -> None:
    """In the text, {self} is the receiver, {all} the arguments, {0} the first of them, and {name} the member."""

    def idiom(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
        values = [say(argument.value) for argument in call.given if argument.is_given]
        return text.format(*values, self=say(call.receiver), all=", ".join(values), name=call.site.name)

    _idiom(owners, names)(idiom)


for _name, _sign in BINARY_OPERATORS.items():
    _form("torch.Tensor", _name, f"{{0}} {_sign} {{1}}")
for _name, _sign in UNARY_OPERATORS.items():
    _form("torch.Tensor", _name, f"{_sign}{{0}}")
_form("torch torch.random", "manual_seed", "torch.manual_seed({0})")
_form("torch", "set_default_dtype set_default_device", "torch.{name}({0})")
_form("torch", "get_default_device", "torch.{name}()")
_form("torch.nn", "ParameterList ModuleList", "nn.{name}({all})")
_form("Tensor", "ToScalar", "{self}.item()")
_form("Tensor", "get_device_type", "{self}.device.type")
_form("list", "extend", "{self}.extend({0})")
_form("list", "Insert", "{self}.insert({all})")
_form("list", "RemoveAt", "del {self}[{0}]")
_form("list dict", "get_Item get_SequentialItems", "{self}[{0}]")
_form("list dict", "set_Item", "{self}[{0}] = {1}")
_form("list dict", "get_Count", "len({self})")
_form("dict", "Clear clear", "{self}.clear()")
_form("Transform", "call", "{self}({all})")
_form("Module", "train", "{self}.train({all})")
_form("Optimizer", "state_dict step", "{self}.{name}({all})")
_form("Optimizer", "get_ParamGroups", "{self}.param_groups")
_form("Modules.DataLoader", "collate", "next(iter({self}))")


@_idiom("TensorExtensionMethods", "ToSingle ToDouble ToInt32 ToInt64 ToBoolean")
@_idiom("torch.Tensor", "op_Explicit")
def _number(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    kind = {"Single": "float", "Double": "float", "Boolean": "bool"}.get(call.site.returns, "int")
    return f"{kind}({say(call.given[0].value)})"


@_idiom("Tensor", "get_TensorItems set_TensorItems index")
def _indexing(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    def index(each: object) -> str:
        if not isinstance(each, slice):
            return say(each)
        ends = ["" if end is None else str(end) for end in (each.start, each.stop, each.step)]
        return ":".join(ends).removesuffix(":")

    indices = [argument.value for argument in call.given]
    assigned = f" = {say(indices.pop())}" if call.site.name.startswith("set_") else ""
    indices = indices[0] if len(indices) == 1 and isinstance(indices[0], list) else indices
    return f"{say(call.receiver)}[{', '.join(map(index, indices))}]{assigned}"


@_idiom("torch", "tensor as_tensor from_array")
@_idiom("TensorExtensionMethods", "ToTensor")
@_idiom("torch.Tensor", "op_Implicit")
def _from_data(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    data, *rest = (argument for argument in call.given if argument.is_given)
    named = {each.name: each.value for each in rest if each.name in ("dtype", "device", "requires_grad")}
    if isinstance(data.value, torch.Tensor):
        return f"torch.as_tensor({say.listed([data.value], named)})"
    own = data.raw.data.dtype if isinstance(data.raw, Numbers) else spelling.NUMBER_TYPES.get(data.type)
    values = torch.tensor(data.value, dtype=own, device="cpu")
    if sizes := [each.value for each in rest if each.type.startswith(("Int64", "ReadOnlySpan"))]:
        shape = torch.Size(sizes[0] if isinstance(sizes[0], list) else sizes)
        values = values.flatten()[: shape.numel()].reshape(shape)
    # A C# number carries its type.
    if values.dtype not in (call.twin_globals.default_dtype, torch.int64, torch.bool):
        named = {"dtype": values.dtype} | named
    return f"torch.tensor({say.listed([values.tolist()], named)})"


@_idiom("Tensor", "backward")
def _backward(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    named = {argument.name: argument.value for argument in call.given if argument.is_given}
    return f"{say(call.receiver)}.backward({say.listed(named.pop('grad_tensors', ()), named)})"


@_idiom("torch.Generator", ".ctor")
def _generator(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    return f"torch.Generator({say(call['device']) if 'device' in call else ''}).manual_seed({call['seed']})"


@_idiom("Module", "call forward")
def _forward(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    values = [argument.value for argument in call.given if argument.written]
    named = {}
    if isinstance(call.receiver, torch.nn.MultiheadAttention):
        values, named = values[:3], {each.name: each.value for each in call.given[3:] if each.written}
    return f"{say(call.receiver)}({say.listed(values, named)})"


@_idiom("ModuleExtensionMethods", "*")
def _move(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    module, name = say(call["module"]), call.site.name
    if name in ("cpu", "half", "float", "double", "bfloat16"):
        return f"{module}.{name}()"
    return f"{module}.to({say.listed(each for each in move_target(call) if each is not None)})"


@_idiom("torch.nn", "Sequential")
@_idiom("Modules.Sequential", ".ctor")
def _sequential(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    parts = call.given[0].value if call.given else []
    if parts and isinstance(parts[0], tuple):
        return f"nn.Sequential(OrderedDict({say(parts)}))"
    return f"nn.Sequential({say.listed(parts)})"


@_idiom("Modules.Sequential", "append")
def _append(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    return f"{say(call.receiver)}.{'add_module' if 'name' in call else 'append'}({say.listed(call.values)})"


@_idiom("list", "append Add")
def _lengthen(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    """C#'s `append` takes any number."""
    items = call.values[0] if isinstance(call.values[0], list) else call.values
    return f"{say(call.receiver)}.{f'append({say(items[0])})' if len(items) == 1 else f'extend({say(items)})'}"


@_idiom("torch.nn", "ModuleDict ParameterDict")
def _dictionary(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    return f"nn.{call.site.name}({say(dict(call.values[0]) if call.values else {})})"


@_idiom("dict", "Add")
def _add(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    key, item = call.values if len(call.values) == 2 else call.values[0]
    return f"{say(call.receiver)}[{say(key)}] = {say(item)}"


@_idiom("Module", "get_buffer get_parameter")
def _part(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    return attribute(call.site.name, call.values[0]).replace("«0»", say(call.receiver))


@_idiom("Module", "register_buffer register_parameter register_module add_module")
def _register(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    name, part, *rest = call.given
    named = {each.name: each.value for each in rest if each.is_given}
    return f"{say(call.receiver)}.{call.site.name}({say.listed([name.value, part.value], named)})"


@_idiom("Module", "state_dict")
def _state_dict(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    prefix = next((each.value for each in call.given if each.name == "prefix"), None)
    argument = f"prefix={say(prefix + '.')}" if prefix else ""
    return f"{say(call.receiver)}.state_dict({argument})"


@_idiom("Module Optimizer", "load load_state_dict")
def _load(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    given = {argument.name: argument.value for argument in call.given[1:] if argument.is_given}
    if given.pop("skip", None):
        raise Unwritable("PyTorch cannot skip entries as it loads")
    source = step.arguments[0].value
    state = f"torch.load({say.hole(source)})" if isinstance(source, File) else say.hole(source)
    return f"{say(call.receiver)}.load_state_dict({state}{'' if given.get('strict', True) else ', strict=False'})"


@_idiom("Module Optimizer", "save save_state_dict")
def _save(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    return f"torch.save({say(call.receiver)}.state_dict(), {say.hole(step.arguments[0].value)})"


@_idiom("Optimizer", "to")
def _move_state(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    moved = f"{{name: value.to({say(call['device'])}) for name, value in state.items() if name != 'step'}}"
    return f"for state in {say(call.receiver)}.state.values(): state.update({moved})"


@_idiom("Modules.*.ParamGroup", ".ctor")
def _group(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    if "options" in call:
        raise Unwritable("the fields of its Options object are not recorded")
    given = {argument.name: argument.value for argument in call.arguments if argument.is_given}
    return say({"params": call.given[0].value} | given if call.given else {})


@_idiom("group Optimizer", " ".join(f"get_{name} set_{name}" for name in ("LearningRate", "Momentum", "Betas")))
def _option(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    verb, _, name = call.site.name.partition("_")
    group = say(call.receiver) + ("" if isinstance(call.receiver, dict) else ".param_groups[0]")
    return f"{group}[{options.key_of(name)!a}]" + (f" = {say(call.values[0])}" if verb == "set" else "")


@_idiom("torch.utils.data", "TensorDataset")
def _dataset(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    return f"torch.utils.data.TensorDataset({say.listed(call['tensors'])})"


@_idiom("torch.utils.data", "DataLoader")
@_idiom("Modules.DataLoader Modules.IterableDataLoader", ".ctor")
def _loader(call: Invocation, say: PythonExpressionWriter, step: Step) -> str:
    if "device" in call:
        raise Unwritable("PyTorch's DataLoader takes no device")
    named = {"batch_size": call["batchSize"]} | {name: call[name] for name in ("shuffle", "drop_last") if name in call}
    return f"torch.utils.data.DataLoader({say.listed([call['dataset']], named)})"
