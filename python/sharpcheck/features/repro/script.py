"""A run as straight-line code, in which each variable is assigned once. Both programs are printed from it."""

from __future__ import annotations

import enum
import keyword
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

# None, a number, a string, a slice, Ellipsis, a list, tuple or dict of values, or one of the classes below.
Value: TypeAlias = Any
Script: TypeAlias = tuple["Step", ...]
"""Its last step is the one that the rest is there for."""
Place: TypeAlias = tuple[str, int, int, str]
"""A file, line, column and member. All the rounds of a loop have their steps at the same places."""

NO_GRAD, INFERENCE, DISPOSE_SCOPE = "no_grad", "inference_mode", "NewDisposeScope"
BINARY_OPERATORS = {
    "op_Addition": "+",
    "op_Subtraction": "-",
    "op_Multiply": "*",
    "op_Division": "/",
    "op_Modulus": "%",
    "op_BitwiseAnd": "&",
    "op_BitwiseOr": "|",
    "op_ExclusiveOr": "^",
    "op_Equality": "==",
    "op_Inequality": "!=",
    "op_LessThan": "<",
    "op_LessThanOrEqual": "<=",
    "op_GreaterThan": ">",
    "op_GreaterThanOrEqual": ">=",
}
UNARY_OPERATORS = {"op_UnaryNegation": "-", "op_OnesComplement": "~"}
CSHARP_KEYWORDS = (
    "base",
    "checked",
    "default",
    "event",
    "in",
    "object",
    "operator",
    "out",
    "params",
    "ref",
    "string",
    "this",
)
KEYWORDS = frozenset((*keyword.kwlist, *CSHARP_KEYWORDS))
"""Python's, and those of C#'s that people use as names."""
_HOLE = re.compile(r"«(\d+)»")


@dataclass(frozen=True)
class TensorFacts:
    """Enough to make up a tensor that can stand in for it."""

    shape: tuple[int, ...]
    dtype: str
    """As ScalarType names it."""
    device: str
    requires_grad: bool
    least: float
    most: float


@dataclass(eq=False)
class Variable:
    type: str
    """Its C# type."""
    name: str | None = None
    """What the user called it."""
    hint: str = "result"
    """What to call it otherwise, if it needs a name."""
    facts: TensorFacts | None = None
    is_module: bool = False


@dataclass(frozen=True)
class Device:
    name: str


@dataclass(frozen=True)
class Array:
    """Of numbers, in nested lists."""

    element: str
    items: list[Any]


@dataclass(frozen=True)
class File:
    """A checkpoint. Each language adds its own suffix."""

    stem: str


@dataclass(frozen=True, eq=False)
class LookupTable:
    """A function of a number, as far as the run has shown it."""

    results: dict[Any, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Closure:
    """An optimizer's closure."""

    body: Script
    result: Variable
    counter: Variable | None = None
    """It adds one to this at each call."""


@dataclass(frozen=True)
class Phrase:
    """Code with holes, «0» and so on, for the values."""

    text: str
    values: tuple[Value, ...] = ()

    def filled(self, spell: Callable[[Value], str]) -> str:
        return _HOLE.sub(lambda hole: spell(self.values[int(hole[1])]), self.text)


@dataclass(frozen=True)
class Argument:
    name: str
    type: str
    value: Value
    optional: bool = False


@dataclass(frozen=True)
class Definition:
    """A module class of the program's, which is no more than its constructor."""

    this: Variable
    parameters: tuple[Variable, ...]
    body: Script
    fields: dict[str, list[Variable]]
    """With all that is ever assigned to each."""
    has_forward: bool


class StepKind(enum.Enum):
    STATIC = enum.auto()
    METHOD = enum.auto()
    NEW = enum.auto()
    OBJECT = enum.auto()
    """It makes a module of the program's own class, which is `owner`."""
    FIELD = enum.auto()
    """It assigns to a field of such a module."""
    PHRASE = enum.auto()
    """Its C# is given as text."""


@dataclass(frozen=True)
class Step:
    kind: StepKind
    owner: str
    """The C# class, without `TorchSharp.`."""
    name: str
    receiver: Variable | None = None
    arguments: tuple[Argument, ...] = ()
    results: tuple[Variable, ...] = ()
    """Several are the parts of a tuple."""
    place: Place = ("", 0, 0, "")
    key: object = field(default_factory=object)
    """It stays the same when the step is changed."""
    has_effect: bool = False
    draws: bool = False
    is_pinned: bool = False
    """It stays though nothing uses it: for the numbers that it draws, or because the finding is about it."""
    follows: object = None
    """The key of a step without which it makes no sense, such as the save before a load."""
    blocks: tuple[str, ...] = ()
    in_constructor: bool = False
    python: Phrase | None = None
    """Only the last recording has it."""
    obstacle: str = "PyTorch does not repeat it"
    """Why it has no Python, if it has none."""
    unpacking: str = ""
    """How Python nests the parts of the tuple, such as `«0», («1», «2»)`."""
    csharp: Phrase | None = None
    definition: Definition | None = None

    @staticmethod
    def of_code(name: str, csharp: str, python: str, values: tuple[Value, ...], *results: Variable) -> Step:
        sides = Phrase(csharp, values), Phrase(python, values)
        return Step(StepKind.PHRASE, "", name, results=results, csharp=sides[0], python=sides[1])

    @cached_property
    def operands(self) -> tuple[Variable, ...]:
        """Once for each mention."""
        phrased = self.csharp.values if self.csharp else ()
        return tuple(variables_in([self.receiver, [argument.value for argument in self.arguments], phrased]))

    @property
    def only_reads(self) -> bool:
        return self.name.startswith("get_") and not self.has_effect

    @property
    def closures(self) -> list[Closure]:
        return [argument.value for argument in self.arguments if isinstance(argument.value, Closure)]

    def with_arguments(self, value_for: Callable[[Argument], Value]) -> Step:
        return replace(self, arguments=tuple(replace(each, value=value_for(each)) for each in self.arguments))

    def with_closures(self, change: Callable[[Closure], Closure]) -> Step:
        if not self.closures:
            return self
        return self.with_arguments(lambda each: change(each.value) if isinstance(each.value, Closure) else each.value)

    def with_values(self, change: Callable[[Value], Value]) -> Step:
        """`change` is given each value that is not a collection, in closures too."""

        def changed(phrase: Phrase | None) -> Phrase | None:
            return phrase and replace(phrase, values=_changed(phrase.values, change))

        return replace(
            self,
            receiver=self.receiver and change(self.receiver),
            arguments=tuple(replace(each, value=_changed(each.value, change)) for each in self.arguments),
            python=changed(self.python),
            csharp=changed(self.csharp),
        )

    def with_variables(self, others: dict[Variable, Variable]) -> Step:
        if others.keys().isdisjoint(self.operands):
            return self
        return self.with_values(lambda value: others.get(value, value) if isinstance(value, Variable) else value)


def _changed(value: Value, change: Callable[[Value], Value]) -> Value:
    if isinstance(value, list | tuple):
        return type(value)(_changed(item, change) for item in value)
    if isinstance(value, dict):
        return {key: _changed(item, change) for key, item in value.items()}
    if isinstance(value, Closure):
        return replace(value, body=tuple(step.with_values(change) for step in value.body), result=change(value.result))
    return change(value)


def leaves_of(value: Value) -> Iterator[Value]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves_of(item)
    else:
        yield value


def variables_in(value: Value) -> Iterator[Variable]:
    """For a closure, those that it captures."""
    for leaf in leaves_of(value):
        if isinstance(leaf, Variable):
            yield leaf
        elif isinstance(leaf, Closure):
            own = {result for step in leaf.body for result in step.results}
            used = [*(operand for step in leaf.body for operand in step.operands), leaf.result, leaf.counter]
            yield from (each for each in used if each is not None and each not in own)


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """With those of closures and constructors."""
    for step in steps:
        for closure in step.closures:
            yield from all_steps(closure.body)
        if step.definition:
            yield from all_steps(step.definition.body)
        yield step


def gpus_in(steps: Iterable[Step]) -> list[int]:
    """The index of the GPU at each mention of one."""
    found = []
    for step in all_steps(steps):
        values = list(leaves_of([argument.value for argument in step.arguments]))
        named = [value.name for value in values if isinstance(value, Device) and value.name.startswith("cuda")]
        found += [int(name.partition(":")[2] or 0) for name in named]
        if step.name == "cuda" and not named:
            found.append(max([0, *(value for value in values if type(value) is int)]))
    return found
