"""Building blocks for rows: most of TorchSharp has a namesake at the same place in PyTorch."""

from collections.abc import Callable
from typing import Any

from sharpcheck.replay.errors import Unmapped
from sharpcheck.replay.invocation import Invocation
from sharpcheck.replay.mapping.table import Run


def lookup(name: str, *places: Any) -> Any:
    for place in places:
        if not name.startswith("_") and hasattr(place, name):
            return getattr(place, name)
    raise Unmapped("PyTorch has nothing of that name")


def namesake_in(*places: Any) -> Run:
    """A static call goes to the first of these that has its name."""
    return lambda call: call.call(lookup(call.site.name, *places))


def same_as(function: Callable[..., Any], drop: str = "", **renames: str) -> Run:
    """The call goes to this function, with its receiver first, and some parameters renamed or dropped."""

    def run(call: Invocation) -> Any:
        call.drop(*drop.split())
        call.rename(**renames)
        return call.call(function, *([call.receiver] if call.site.has_receiver else []))

    return run


def positional(function: Callable[..., Any]) -> Run:
    """The call goes to this function with its receiver and all its arguments in order."""
    return lambda call: function(*([call.receiver] if call.site.has_receiver else []), *call.values)


def member(call: Invocation) -> Any:
    """A method or a property of the receiver's twin. Either side may have one for the other."""
    name, twin = call.site.name, call.receiver
    if not hasattr(twin, name):
        if name.startswith("set_") and len(call.arguments) == 1:
            lookup(name[4:], twin)
            return setattr(twin, name[4:], call.values[0])
        if name.startswith("get_") and not call.arguments:
            name = name[4:]
    found = lookup(name, twin)
    return call.call(found) if call.arguments or _is_method(found) else found


def nothing(call: Invocation) -> None:
    return None


def _is_method(found: Any) -> bool:
    return callable(found) and hasattr(found, "__self__")
