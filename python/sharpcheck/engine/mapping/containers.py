"""Sequential, and the lists and dictionaries of modules and parameters."""

from typing import Any

from torch import nn

from sharpcheck.engine.mapping.convention import lookup, nothing
from sharpcheck.engine.mapping.table import ResultKind, Table
from sharpcheck.engine.twins.invocation import Invocation

rows = Table()

_COLLECTIONS = ("ModuleList", "ModuleDict", "ParameterList", "ParameterDict")
_OWNERS = " ".join(f"Modules.{name}" for name in _COLLECTIONS)


def _sequential(call: Invocation) -> nn.Sequential:
    parts = call.values[0] if call.arguments else []
    if not (parts and isinstance(parts[0], tuple)):
        return nn.Sequential(*parts)
    # Written directly, since a C# name may be one that nn.Module uses itself, such as `double`.
    twin = nn.Sequential()
    twin._modules.update(parts)
    return twin


rows.add("torch.nn", "Sequential", _sequential)
rows.add("Modules.Sequential", ".ctor", _sequential)


@rows.row("Modules.Sequential", "append")
def _append(call: Invocation) -> Any:
    if "name" not in call:
        return call.receiver.append(call["module"])
    call.receiver._modules[call["name"]] = call["module"]
    return call.receiver


@rows.row("Modules.Sequential", "get_SequentialItems")
def _part(call: Invocation) -> Any:
    index = call.values[0]
    return call.receiver[slice(*index) if isinstance(index, tuple) else index]


@rows.row(_OWNERS, "get_Item")
def _item(call: Invocation) -> Any:
    key, twin = call.values[0], call.receiver
    is_position = isinstance(key, int) and isinstance(twin, nn.ModuleDict | nn.ParameterDict)
    if isinstance(twin, nn.ParameterDict):
        # Its own indexing gives any attribute, such as `__class__`.
        twin = twin._parameters
    return list(twin.items())[key] if is_position else twin[key]


rows.add("torch.nn", " ".join(_COLLECTIONS), lambda call: lookup(call.site.name, nn)(*call.values))
rows.add(_OWNERS, ".ctor", lambda call: lookup(call.site.type.rpartition(".")[2], nn)(*call.values))
rows.add(f"{_OWNERS} Modules.Sequential", "get_Count", lambda call: len(call.receiver))

# These are operations on a C# list, whose contents the twin follows. What is compared is the registry that they leave.
rows.add(
    _OWNERS,
    "Add append extend Insert Remove RemoveAt Clear clear set_Item Contains ContainsKey IndexOf TryGetValue CopyTo "
    "GetEnumerator items keys values get_Keys get_Values get_IsReadOnly",
    nothing,
    outcome=ResultKind.UNRELATED,
)
