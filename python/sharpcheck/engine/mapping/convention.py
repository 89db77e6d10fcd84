"""Building blocks for rows: most of TorchSharp has a namesake at the same place in PyTorch."""

import dis
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from types import GetSetDescriptorType
from typing import Any, TypeAlias

from sharpcheck.engine.mapping.table import Run
from sharpcheck.engine.twins import spelling
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.model.events import Site

Resolve: TypeAlias = Callable[[Site, type], Any]
"""Finds a member's counterpart, given the class of the receiver's twin. It raises Unmapped if there is none."""


@dataclass(frozen=True)
class Convention:
    """A row for many names. Finding the counterpart is a step of its own, so that coverage can ask without a call."""

    resolve: Resolve
    apply: Callable[[Invocation, Any], Any]

    def __call__(self, call: Invocation) -> Any:
        return self.apply(call, self.resolve(call.site, type(call.receiver)))


def resolved_by(resolve: Resolve) -> Callable[[Callable[[Invocation, Any], Any]], Convention]:
    return lambda apply: Convention(resolve, apply)


def lookup(name: str, *places: Any) -> Any:
    for place in places:
        if not name.startswith("_") and hasattr(place, name):
            return getattr(place, name)
    raise Unmapped("PyTorch has nothing of that name")


def made_by(site: Site) -> str:
    """The name of the class that a constructor or a factory makes."""
    return site.type.rpartition(".")[2] if site.name == ".ctor" else site.name


def namesake_in(*places: Any) -> Convention:
    """A static call goes to the first of these that has its name."""
    return Convention(lambda site, _: lookup(site.name, *places), Invocation.call)


def same_as(function: Callable[..., Any], drop: str = "", **renames: str) -> Run:
    """The call goes to this function, with its receiver first, and some parameters renamed or dropped."""

    def run(call: Invocation) -> Any:
        call.drop(*drop.split())
        call.rename(**renames)
        return call.call(function, *_receiver(call))

    return run


def positional(function: Callable[..., Any]) -> Run:
    """The call goes to this function with its receiver and all its arguments in order."""
    return lambda call: call.apply(function, *_receiver(call), *call.values)


def spread(function: Callable[..., Any]) -> Run:
    """PyTorch takes one by one what C# takes as one sequence."""
    return lambda call: function(*_receiver(call), *(call.values[0] or [None]))


def nothing(call: Invocation) -> None:
    return None


def attribute_name(site: Site, kind: type) -> str:
    """What PyTorch calls a method or a property of its class `kind`."""
    known = attributes_of(kind)
    if site.name in known:
        return site.name
    is_accessor = (site.name[:4], len(site.parameters)) in (("get_", 0), ("set_", 1))
    for name in (site.name[4:], *spelling.parameter_names(site.name[4:])) if is_accessor else ():
        if name in known:
            return name
    raise Unmapped("PyTorch has nothing of that name")


@resolved_by(attribute_name)
def member(call: Invocation, name: str) -> Any:
    """A method or a property of the receiver's twin. Either side may have one for the other."""
    if call.site.name.startswith("set_") and name != call.site.name:
        return setattr(call.receiver, name, call.values[0])
    if not call.arguments and isinstance(getattr(type(call.receiver), name, None), GetSetDescriptorType):
        return call.apply(getattr, call.receiver, name)
    found = getattr(call.receiver, name)
    return call.call(found) if call.arguments or _is_method(found) else found


@cache
def attributes_of(kind: type) -> frozenset[str]:
    """The public names that a class has, and those that its constructors assign or register."""
    names = set(dir(kind)).union(*map(attributes_of, kind.__bases__), vars(kind).get("__annotations__", ()))
    if (code := getattr(vars(kind).get("__init__"), "__code__", None)) is not None:
        steps = [step for step in dis.get_instructions(code) if isinstance(step.argval, str)]
        names.update(step.argval for step in steps if step.opname == "STORE_ATTR")
        names.update(step.argval for before, step in pairwise(steps) if before.argval.startswith("register_"))
    return frozenset(name for name in names if not name.startswith("_"))


def _receiver(call: Invocation) -> list[Any]:
    return [call.receiver] if call.site.has_receiver else []


def _is_method(found: Any) -> bool:
    return callable(found) and hasattr(found, "__self__")
