"""Optimizers and their parameter groups."""

import inspect
from typing import Any

import torch

from sharpcheck.engine.mapping.convention import lookup, made_by, member, nothing
from sharpcheck.engine.mapping.table import Effect, ResultKind, Table
from sharpcheck.engine.twins import options
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.notes import notes_of

rows = Table()

_NAMES = (
    "SGD",
    "ASGD",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "RAdam",
    "Adagrad",
    "Adadelta",
    "RMSProp",
    "Rprop",
    "LBFGS",
)
_GROUPS = " ".join(f"Modules.{name}.ParamGroup" for name in _NAMES)


def _parameters(given: list[Any]) -> list[Any]:
    return [item[1] if isinstance(item, tuple) else item for item in given]


def _pair_options(call: Invocation) -> None:
    for pair, halves in options.PAIRS.items():
        call.gather(pair, *halves)


def class_named(name: str) -> Any:
    return lookup("RMSprop" if name == "RMSProp" else name, torch.optim)


def _make(call: Invocation) -> Any:
    kind = class_named(made_by(call.site))
    _pair_options(call)
    # On a GPU the default is `foreach`, where Nesterov SGD overwrites the grads. The algorithm is the plain loop's.
    plain = {"foreach": False} if "foreach" in inspect.signature(kind).parameters else {}
    return call.call(kind, _parameters(call.shift()), **plain)


rows.add("torch.optim", " ".join(_NAMES), _make)
rows.add(" ".join(f"Modules.{name}" for name in _NAMES), ".ctor", _make)


@rows.row(f"{_GROUPS} Modules.ParamGroup", ".ctor")
def _group(call: Invocation) -> options.Group:
    group = {"params": _parameters(call.shift())} if call.arguments else {}
    if "options" in call:
        return group | _from_options(call.find("options").raw.state)
    _pair_options(call)
    return group | {argument.name: argument.value for argument in call.arguments if argument.is_given}


def _from_options(fields: dict[str, Any]) -> options.Group:
    given = {options.key_of(name): value for name, value in fields.items() if value is not None}
    for pair, halves in options.PAIRS.items():
        found = tuple(given.pop(half) for half in halves if half in given)
        if len(found) == 1:
            raise Unmapped(f"it sets one of {' and '.join(halves)}, which PyTorch takes only together")
        if found:
            given[pair] = found
    return given


# An Options object is read when it is handed to a group.
rows.add(" ".join(f"Modules.{name}.Options" for name in _NAMES) + " Modules.OptimizerOptions", ".ctor", lambda call: {})
rows.add("ParamGroup", "set_Options", lambda call: call.receiver.update(_from_options(call.arguments[0].raw.state)))
rows.add("ParamGroup", "set_Parameters", lambda call: call.receiver.update(params=call.values[0]))
rows.add("ParamGroup", "get_Options", lambda call: call.receiver)
rows.add("ParamGroup", "get_Parameters", nothing, effect=Effect.HOUSEKEEPING)


@rows.row(
    "ParamGroup Optimizer",
    " ".join(f"get_{name} set_{name}" for name in ("LearningRate", "InitialLearningRate", "Momentum", "Betas")),
)
def _option(call: Invocation) -> Any:
    verb, _, name = call.site.name.partition("_")
    twin = call.receiver
    if isinstance(twin, torch.optim.Optimizer):
        # Only LBFGS has a rate of its own, and one group. The other properties are the defaults for new groups.
        twin = twin.param_groups[0] if "Rate" in name else twin.defaults
    if verb == "set":
        return options.write(twin, name, call.values[0])
    if (value := options.read(twin, name)) is None:
        raise Unmapped(f"PyTorch has no {options.key_of(name)} here")
    return value


rows.add("Optimizer", "step", member, effect=Effect.STEP)
rows.add("Optimizer", "zero_grad", member, effect=Effect.ZERO_GRAD)
rows.add("Optimizer", "add_param_group", member)
rows.add("Optimizer", "get_ParamGroups", lambda call: call.receiver.param_groups)
rows.add("Optimizer", "parameters", nothing, effect=Effect.HOUSEKEEPING)
rows.add(
    "Optimizer", "Dispose", lambda call: setattr(notes_of(call.receiver), "disposed", True), effect=Effect.HOUSEKEEPING
)


@rows.row("Optimizer", "to", outcome=ResultKind.UNRELATED)
def _move_state(call: Invocation) -> None:
    """PyTorch has no such method, and its users write this loop. The step count stays on the CPU."""
    for state in call.receiver.state.values():
        for name, value in state.items():
            if isinstance(value, torch.Tensor) and name not in ("step", "mu_product"):
                state[name] = value.to(call["device"])
