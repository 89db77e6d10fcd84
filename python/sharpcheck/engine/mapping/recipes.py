"""Finds out how a rule makes its twin call, so that native code can make the next ones without the rule.

The rule is run again with blanks for its tensors and numbers. A blank refuses to be looked at, so a rule that gets
through does the same whatever they are.
"""

from dataclasses import dataclass, replace
from types import BuiltinMethodType, MethodType
from typing import Any, NoReturn, TypeAlias

import torch

from sharpcheck.engine.mapping import Rule
from sharpcheck.engine.twins.argument import Argument
from sharpcheck.engine.twins.invocation import Function, Handed, Invocation
from sharpcheck.engine.twins.registry import PLAIN_TYPES

_UNCHANGING = PLAIN_TYPES | {torch.dtype, torch.layout, torch.memory_format}

Part: TypeAlias = "int | list[Part] | tuple[Part, ...]"
"""An argument. A number is a place among what is given, or else, inverted, among the constants."""


@dataclass(frozen=True)
class Recipe:
    """It is given the module, if the call is on one, and then the call's tensors and numbers, which are its leaves."""

    function: Function
    parts: tuple[Part, ...]
    names: tuple[str, ...]
    """Of the last parts."""
    constants: tuple[Any, ...]
    leaves: int
    fixed: tuple[int, ...]
    """The leaves that must stay as they are. Whether an optional argument is passed on depends on its value."""


def recipe_of(rule: Rule, made: Invocation) -> Recipe | None:
    """None unless all that the rule has done is to hand its values to one function."""
    if made.handed is None or len(made.given) != len(made.site.parameters):
        return None
    try:
        return _Rehearsal(made).recipe(rule, made.handed)
    except Exception:
        return None


class _Refused(Exception):
    """The rule does more than a recipe can."""


def _refuse(*_: object, **__: object) -> NoReturn:
    raise _Refused


class _BlankTensor(torch.Tensor):
    __torch_function__: Any = classmethod(_refuse)
    __hash__ = _refuse


class _BlankNumber:
    __bool__ = __eq__ = __hash__ = __repr__ = _refuse


# So that `isinstance` says of them what it would say of the numbers.
_BLANK_NUMBERS = {kind: type("_Blank", (_BlankNumber,), {"__class__": kind}) for kind in (int, float)}


class _Rehearsal(Invocation):
    """It has neither twins nor an twin_globals, so a rule that needs those does not get through."""

    def __init__(self, made: Invocation) -> None:
        self.site, self.different_defaults, self.handed, self.has_numbers = made.site, [], None, made.has_numbers
        self._module = made.receiver if isinstance(made.receiver, torch.nn.Module) else None
        self._blanks: list[Any] = [] if self._module is None else [self._module]
        self._originals, self._first_leaf = list(self._blanks), len(self._blanks)
        self._fixed: list[int] = []
        self._constants: list[Any] = []
        self._result = object()
        self.receiver = self._blanked(made.receiver, False) if self._module is None else self._module
        self.arguments = [self._blanked_argument(each) for each in made.given]
        self.given = tuple(self.arguments)
        self._places = {id(blank): place for place, blank in enumerate(self._blanks)}

    def recipe(self, rule: Rule, handed: Handed) -> Recipe:
        if rule.run(self) is not self._result or self.handed is None:
            raise _Refused
        (function, ordered, named), (real_function, real_ordered, real_named) = map(
            self._unbound, (self.handed, handed)
        )
        if function is not real_function or list(named) != list(real_named):
            raise _Refused
        parts = self._part((*ordered, *named.values()), (*real_ordered, *real_named.values()))
        leaves = len(self._blanks) - self._first_leaf
        return Recipe(function, parts, tuple(named), tuple(self._constants), leaves, tuple(self._fixed))

    def _hand(self, handed: Handed) -> Any:
        if self.handed is not None:
            raise _Refused
        self.handed = handed
        return self._result

    def _blanked_argument(self, argument: Argument) -> Argument:
        if argument.type.startswith("TensorIndex"):
            # Its numbers are not leaves.
            return argument
        return replace(argument, value=self._blanked(argument.value, argument.optional), raw=_BlankNumber())

    def _blanked(self, value: Any, keeps_numbers: bool) -> Any:
        kind = type(value)
        if kind is list:
            return [self._blanked(item, keeps_numbers) for item in value]
        if kind in _BLANK_NUMBERS:
            blank = _BLANK_NUMBERS[kind]()
        elif kind is torch.Tensor:
            blank = torch.empty(0).as_subclass(_BlankTensor)
        elif kind in _UNCHANGING:
            return value
        else:
            raise _Refused
        is_fixed = keeps_numbers and kind is not torch.Tensor
        if is_fixed:
            self._fixed.append(len(self._blanks) - self._first_leaf)
        self._blanks.append(blank)
        self._originals.append(value)
        return value if is_fixed else blank

    def _unbound(self, handed: Handed) -> Handed:
        """A recipe must keep no twin alive."""
        function, ordered, named = handed
        if self._module is not None and function is self._module:
            # The call is a plain one, so the module has no hooks.
            function = self._module.forward
        owner = getattr(function, "__self__", None) if isinstance(function, MethodType | BuiltinMethodType) else None
        if isinstance(owner, torch.Tensor):
            return getattr(torch.Tensor, function.__name__), (owner, *ordered), named
        if isinstance(function, MethodType) and owner is self._module:
            return function.__func__, (owner, *ordered), named
        return function, ordered, named

    def _part(self, rehearsed: Any, real: Any) -> Any:
        if (place := self._places.get(id(rehearsed))) is not None and real is self._originals[place]:
            return place
        kind = type(rehearsed)
        if kind is not type(real):
            raise _Refused
        if kind in (list, tuple):
            return kind(self._part(*pair) for pair in zip(rehearsed, real, strict=True))
        if kind not in _UNCHANGING or rehearsed != real:
            raise _Refused
        self._constants.append(real)
        return ~(len(self._constants) - 1)
