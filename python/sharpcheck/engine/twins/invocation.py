"""One C# call with its arguments translated, and the convention by which they are handed to PyTorch."""

import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, wraps
from operator import attrgetter
from types import FunctionType
from typing import Any, TypeAlias

import torch

from sharpcheck.engine.twins import spelling
from sharpcheck.engine.twins.argument import Argument
from sharpcheck.engine.twins.dimension_names import HAS_NAMED_TENSORS, NO_NAMED_TENSORS, needs_names
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.registry import Twins, tensors_in
from sharpcheck.engine.twins.twin_globals import TwinGlobals
from sharpcheck.model import events
from sharpcheck.model.content import Content

_WRONG_SIGNATURE = re.compile(
    r"invalid combination of arguments|unexpected keyword|takes (no|\d+|from|at most|exactly) |missing \d+ required"
    r"|multiple values for|positional-only|argument '?\w+'?.* must be "
)

_WITH_SIGNATURE = (type, FunctionType)
_NAME, _VALUE = attrgetter("name"), attrgetter("value")

Function: TypeAlias = Callable[..., Any]
Handed: TypeAlias = tuple[Function, tuple[Any, ...], dict[str, Any]]
"""A call of PyTorch's: the function, and its arguments by position and by name."""
Binding: TypeAlias = tuple[int, tuple[str, ...]]
"""How many arguments go by position, and the names of the rest."""

_bindings: dict[tuple[events.Site, tuple[str, ...]], Binding] = {}


@dataclass(frozen=True, slots=True)
class DifferentDefault:
    name: str
    csharp: bool | int | float
    pytorch: bool | int | float


class Invocation:
    """What a rule of the mapping works from. Rules may edit `arguments` before they `call`."""

    def __init__(self, call: events.Call, twins: Twins, twin_globals: TwinGlobals) -> None:
        self.site, self.modes, self.twins, self.twin_globals = call.site, call.modes, twins, twin_globals
        values = call.arguments
        if call.site.has_receiver:
            self.raw_receiver, values = values[0], values[1:]
            self.receiver: Any = twins.translate(self.raw_receiver)
        else:
            self.raw_receiver = self.receiver = None
        defaults, names_device_in_two, has_numbers = _plan_of(call.site)
        # A module passes its inputs on to the program's code, which has the tensors.
        self.has_numbers = has_numbers and not isinstance(self.receiver, torch.nn.Module)
        """Whether PyTorch gets the numbers that C# has made tensors of. If it refuses them, it gets the tensors."""
        arguments = [
            default if raw is default.raw else _argument(parameter, raw, twins.translate(raw))
            for parameter, default, raw in zip(call.site.parameters, defaults, values)  # noqa: B905
        ]
        if names_device_in_two:
            arguments = _merge_device(arguments)
        if twin_globals.relocates:
            arguments = list(map(twin_globals.relocated, arguments))
        if not HAS_NAMED_TENSORS and needs_names(call.site, arguments):
            raise Unmapped(NO_NAMED_TENSORS)
        self.given = tuple(arguments)
        self.arguments: list[Argument] = arguments
        self.inputs: list[Any] = [self.receiver] + [argument.value for argument in arguments]
        self.content: Content | None = None
        self.settings: dict[str, events.Value] = {}
        self.different_defaults: list[DifferentDefault] = []
        self.handed: Handed | None = None
        """What `call` or `apply` has last handed to PyTorch."""
        self.is_bound = False
        """Whether it was `call`, which gives the arguments as a user of PyTorch would write them."""

    def __getitem__(self, name: str) -> Any:
        return self.find(name).value

    def __contains__(self, name: str) -> bool:
        return True in [argument.is_given for argument in self.arguments if argument.name == name]

    @property
    def values(self) -> list[Any]:
        return [argument.value for argument in self.arguments]

    def devices(self) -> set[torch.device]:
        """Every device on which the call could draw random numbers."""
        named = [each.value for each in self.given if each.name == "device" and isinstance(each.value, torch.device)]
        return {self.twin_globals.default_device, *named, *(tensor.device for tensor in tensors_in(self.inputs))}

    def find(self, name: str) -> Argument:
        for argument in self.arguments:
            if argument.name == name:
                return argument
        raise Unmapped(f"this overload has no parameter {name}")

    def get(self, name: str, default: Any = None) -> Any:
        """The value of an argument, if it was given."""
        return self.find(name).value if name in self else default

    def take(self, name: str) -> Any:
        """Remove an argument. Its value is returned if it was given."""
        value = self.get(name)
        self.drop(name)
        return value

    def shift(self) -> Any:
        """Remove the first argument, and return its value."""
        return self.arguments.pop(0).value

    def drop(self, *names: str) -> None:
        if names:
            self.arguments = [argument for argument in self.arguments if argument.name not in names]

    def rename(self, **names: str) -> None:
        if names:
            self.arguments = [
                replace(each, name=names[each.name]) if each.name in names else each for each in self.arguments
            ]

    def convert(self, name: str, spell: Callable[[Any], Any]) -> None:
        """Change an argument's value, if there is such an argument."""
        self.arguments = [
            replace(argument, value=spell(argument.value)) if argument.name == name else argument
            for argument in self.arguments
        ]

    def gather(self, name: str, *parts: str) -> None:
        """Make one tuple of arguments that C# takes one by one, such as `rows, columns`."""
        found = [argument for argument in self.arguments if argument.name in parts]
        if found:
            whole = Argument(
                name,
                tuple(argument.value for argument in found),
                optional=found[0].optional,
                written=any(argument.written for argument in found),
            )
            self.arguments[self.arguments.index(found[0])] = whole
            self.arguments = [
                argument for argument in self.arguments if argument is whole or argument.name not in parts
            ]

    def apply(self, function: Function, *values: Any) -> Any:
        """As `function(*values)`, but in a way that a recipe can be made of."""
        if self.has_numbers:
            with suppress(Exception):
                return self._hand((_with_numbers(function, tuple(map(self._is_number, values))), values, {}))
            self.has_numbers = False
        return self._hand((function, values, {}))

    def call(self, function: Function, *leading: Any, **extra: Any) -> Any:
        """Call PyTorch with the arguments that the program wrote, and no others.

        Names say more than positions, so as many as possible go by name. Only required ones may go by position.
        """
        if isinstance(function, _WITH_SIGNATURE):
            self._compare_defaults(function)
        given = [each for each in self.arguments if each.written and (not each.optional or each.is_given)]
        if self.has_numbers:
            with suppress(Exception):
                written = [replace(each, value=self._as_written(each.value)) for each in given]
                return self._call_with(written, function, list(map(self._as_written, leading)), extra)
            self.has_numbers = False
        try:
            return self._call_with(given, function, leading, extra)
        except Unmapped:
            # PyTorch may require what C# lets one leave out.
            filled = [argument for argument in self.arguments if argument.is_given or argument.value is not None]
            if len(filled) == len(given):
                raise
            return self._call_with(filled, function, leading, extra)

    def _is_number(self, value: Any) -> bool:
        return any(each.from_number and each.value is value for each in (*self.given, *self.arguments))

    def _as_written(self, value: Any) -> Any:
        return value.item() if self._is_number(value) else value

    def _hand(self, handed: Handed) -> Any:
        function, ordered, named = self.handed = handed
        return function(*ordered, **named)

    def _call_with(
        self, arguments: list[Argument], function: Function, leading: Sequence[Any], extra: dict[str, Any]
    ) -> Any:
        key = (self.site, tuple(map(_NAME, arguments)))
        values = list(map(_VALUE, arguments))
        refusal, self.is_bound = "", True
        for count, names in _ways_to_bind(arguments, _bindings.get(key)):
            named = dict(zip(names, values[count:], strict=True), **extra)
            try:
                result = self._hand((function, (*leading, *values[:count]), named))
            except TypeError as error:
                if not _WRONG_SIGNATURE.search(str(error)):
                    raise
                # The error itself would hold this frame, and so the program's tensors, until Python next collects.
                refusal = str(error).splitlines()[0]
            else:
                _bindings[key] = count, names
                return result
        raise Unmapped(f"PyTorch does not take these arguments: {refusal}")

    def _compare_defaults(self, function: Function) -> None:
        defaults = _plain_defaults(function)
        for argument in self.arguments:
            if argument.default is None or (argument.written and argument.certain) or not defaults:
                continue
            name = next((name for name in spelling.parameter_names(argument.name) if name in defaults), None)
            # A C# float holds about seven digits of the same constant.
            if name is not None and abs(argument.default - defaults[name]) > 1e-6 * abs(defaults[name]):
                self.different_defaults.append(DifferentDefault(name, argument.default, defaults[name]))


@cache
def _with_numbers(function: Function, are_numbers: tuple[bool, ...]) -> Function:
    """It takes the tensors that C# has made of numbers, so that a recipe can be made of it."""

    @wraps(function)
    def call(*values: Any) -> Any:
        return function(*(each.item() if is_one else each for each, is_one in zip(values, are_numbers, strict=True)))

    return call


def _argument(parameter: events.Parameter, raw: events.Value, value: Any) -> Argument:
    if parameter.type == "PackedSequence" and value is not None:
        value = torch.nn.utils.rnn.PackedSequence(*value)
    if not parameter.optional:
        return Argument(
            parameter.name, value, parameter.type, False, True, parameter.default, raw, True, parameter.from_number
        )
    could_be_default = parameter.default is None or value == parameter.default
    is_absent = parameter.default == -1 and value == -1 and parameter.name in spelling.ABSENT_IF_MINUS_ONE
    written = not ((parameter.omitted and could_be_default) or is_absent)
    certain = parameter.omitted is not None or not could_be_default
    return Argument(
        parameter.name, value, parameter.type, True, written, parameter.default, raw, certain, parameter.from_number
    )


def _ways_to_bind(arguments: list[Argument], last_used: Binding | None) -> Iterator[Binding]:
    if last_used is not None:
        yield last_used
    required = len(list(itertools.takewhile(lambda argument: not argument.optional, arguments)))
    for count in range(required + 1):
        for names in itertools.product(*(spelling.parameter_names(argument.name) for argument in arguments[count:])):
            if len(set(names)) == len(names):
                yield count, names


@cache
def _plain_defaults(function: Any) -> dict[str, bool | int | float]:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}
    return {name: each.default for name, each in parameters.items() if isinstance(each.default, bool | int | float)}


@cache
def _plan_of(site: events.Site) -> tuple[list[Argument], bool, bool]:
    """The default arguments, whether a device is named by type and index, and whether a tensor is by a number."""
    types = [parameter.type for parameter in site.parameters]
    in_two = "DeviceType" in types and types[types.index("DeviceType") + 1 :][:1] == ["Int32"]
    defaults = [_argument(each, each.default, each.default) for each in site.parameters]
    return defaults, in_two, any(each.from_number for each in site.parameters)


def _merge_device(arguments: list[Argument]) -> list[Argument]:
    types = [argument.type for argument in arguments]
    at = types.index("DeviceType")
    kind, index = arguments[at].value, arguments[at + 1].value
    device = Argument("device", torch.device(kind if index < 0 else f"{kind}:{index}"), "Device")
    return [*arguments[:at], device, *arguments[at + 2 :]]
