"""What a running program does, as plain data. The bridge makes these, and nothing after it touches .NET.

Nobody changes an event. Those that every call makes are not frozen only because that would slow their making.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal, TypeAlias

import torch

from sharpcheck.model.content import Content

# A C# value: None, a number, a string, a torch.device, a slice, Ellipsis, a list, tuple or dict of values, or one of
# the classes below.
Value: TypeAlias = Any


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    type: str
    optional: bool
    omitted: bool | None  # None where the source cannot tell
    default: bool | int | float | None
    by_ref: bool
    from_number: bool = False  # its argument is written as a number, which C# has turned into a tensor


@dataclass(frozen=True, slots=True, eq=False)
class Site:
    """A place where the program calls TorchSharp."""

    line: int
    column: int
    type: str
    name: str
    kind: Literal["static", "virtual", "direct", "new", "base_constructor", "constructed"]
    parameters: tuple[Parameter, ...]
    returns: str
    saved: list[int] = field(default_factory=list)
    """The arguments that are a state dict's entries, where a stored trace names them."""
    zero_is_dtype: bool = False
    """The source has a literal 0 as the last argument, and the compiler has taken it for a dtype."""
    receiver_type: str = ""
    """The class of the module, optimizer or other object that it is called on, where that says more than `type`."""
    file: str = ""
    library: str = ""
    """The assembly that makes the call, if that has no source. The place is then where the program has called that."""

    @property
    def has_receiver(self) -> bool:
        return self.kind in ("virtual", "direct")

    @property
    def argument_names(self) -> list[str]:
        return ["this"] * self.has_receiver + [parameter.name for parameter in self.parameters]

    @property
    def member(self) -> str:
        return f"{self.receiver_type or self.type.removeprefix('TorchSharp.')}.{self.name}".replace("..", ".")

    def line_from(self, other: Site) -> str:
        """This place, as a finding at the other one would name it."""
        return f"line {self.line}" + ("" if self.file == other.file else f" of {self.file}")

    @property
    def title(self) -> str:
        """The call as a user would name it."""
        if self.name == ".ctor":
            return f"new {self.type.rpartition('.')[2]}()"
        if self.type == "Unfollowed.Field":
            return self.name
        if self.name in ("collate", "fetch", "MoveNext"):
            return "the next element" if self.type.endswith("TensorAccessor") else "the next batch"
        if self.name.endswith("TensorItems") or self.member == "Utils.TensorAccessor.get_Item":
            return "indexing"
        if self.name == "op_Implicit" and self.returns in ("Device", "TensorIndex", "Scalar"):
            return f"the conversion to {self.returns}"
        if self.returns == "TensorIndex" and not (self.parameters or self.has_receiver):
            return f"TensorIndex.{self.name}"
        if self.name.startswith("op_"):
            return f"operator {self.name[3:]}"
        is_property = self.name.startswith(("get_", "set_")) and self.has_receiver and self.name != "set_"
        return self.name[4:] if is_property else f"{self.name}()"


class Disposed(enum.Enum):
    """Stands for a tensor that the program can no longer use."""

    TENSOR = enum.auto()


@dataclass(slots=True, eq=False)
class TensorView:
    """A C# tensor. `data` shares its memory, so it shows the values of an event only until the next one."""

    id: int
    storage: int
    data: torch.Tensor
    requires_grad: bool
    is_leaf: bool
    grad: TensorView | None
    is_parameter: bool = False


@dataclass(frozen=True, slots=True)
class Choice:
    """A member of an enum."""

    type: str
    name: str


@dataclass(slots=True, eq=False)
class Numbers:
    """A copy of a C# array of numbers."""

    data: torch.Tensor


@dataclass(frozen=True, slots=True)
class Callback:
    """A delegate. The key is None if its calls cannot be seen."""

    key: str | None


@dataclass(slots=True, eq=False)
class Listing:
    """The items of a lazy sequence."""

    id: int
    items: list[Value]


@dataclass(slots=True, eq=False)
class ObjectView:
    """Any other object. `library` tells TorchSharp's classes, and those derived from them, from the rest."""

    id: int
    type: str
    library: bool
    state: Value


@dataclass(slots=True, eq=False)
class ModuleView:
    """A module. An `own` one gets its parts from the program, in `fields`, and may not have registered them."""

    id: int
    type: str
    own: bool
    complete: bool  # its constructor has had the chance to register them
    overrides: list[str]
    training: bool | None
    parameters: dict[str, TensorView | Disposed]
    buffers: dict[str, TensorView | Disposed]
    transient: list[str]  # the buffers that are not persistent
    children: dict[str, ModuleView]
    fields: dict[str, ModuleView | TensorView]
    only: str | None = None
    """Makes it an excerpt, for a call that is about one part or none: it lists no part with another name."""
    digest: int | None = None
    """Of a live tree's structure: all but its tensors' contents. It is only a shortcut, and is not saved in a trace."""
    tensors: Sequence[TensorView] = ()
    """With a digest, all those of the tree."""


@dataclass(slots=True, eq=False)
class GroupView:
    id: int
    options_id: int
    options: dict[str, Value]


@dataclass(slots=True, eq=False)
class OptimizerView:
    id: int
    type: str
    groups: list[GroupView]
    held: list[tuple[TensorView | Disposed, dict[str, Value]]]
    first_group: int | None = None
    """Makes it an excerpt: it lists the groups from this one on, and only the parameters that the call has added."""


@dataclass(frozen=True, slots=True)
class Thrown:
    id: int
    type: str
    message: str


@dataclass(frozen=True, slots=True)
class Modes:
    """The autograd modes of the thread that made an event."""

    grad: bool
    inference: bool


@dataclass(slots=True, eq=False)
class Call:
    """The program is about to call TorchSharp. The receiver, if any, is the first argument."""

    id: int
    thread: int
    parent: int | None
    site: Site
    arguments: list[Value]
    modes: Modes

    def as_written(self) -> Call:
        """`x.sum(0)` binds to the overload that takes a dtype. The twin is given the dimension that was written."""
        if not self.site.zero_is_dtype:
            return self
        return replace(self, site=_with_dimension(self.site), arguments=[*self.arguments[:-1], 0])


@cache
def _with_dimension(site: Site) -> Site:
    dimension = Parameter("dim", "Int64", optional=False, omitted=False, default=None, by_ref=False)
    return replace(site, parameters=(*site.parameters[:-1], dimension))


@dataclass(slots=True, eq=False)
class Return:
    """The call has ended. `arguments` shows them as it left them."""

    call: int
    thread: int
    result: Value
    error: Thrown | None
    arguments: list[Value]
    content: Content | None  # what it has saved or loaded
    reread: bool  # TorchSharp enumerated a lazy argument again, and got other items
    leaves: list[TensorView]  # after a call that may change grads: at least the tensors whose grads it has changed
    modes: Modes
    settings: dict[str, Value] | None = None  # plain state that no tensor shows, such as a new layer's stride
    all_leaves: Callable[[], list[TensorView]] | None = None  # until the next event, if `leaves` may lack some


@dataclass(frozen=True, slots=True, eq=False)
class Enter:
    """TorchSharp is calling the program back, from inside a call."""

    call: int
    thread: int
    callback: str
    receiver: int | None
    arguments: list[Value]
    optimizer: OptimizerView | None


@dataclass(frozen=True, slots=True, eq=False)
class Exit:
    call: int
    thread: int
    result: Value
    error: Thrown | None


@dataclass(slots=True, eq=False)
class Plumbing:
    """A call with no twin has ended: one that builds an argument, reads elements, manages memory or steps a loader."""

    site: Site
    arguments: list[Value]
    result: Value
    error: Thrown | None


@dataclass(frozen=True, slots=True, eq=False)
class Freed:
    tensors: list[int]
    storages: list[int]
    objects: list[int]


@dataclass(frozen=True, slots=True, eq=False)
class Stack:
    """The methods, lines and files that led to the latest event. It is sent only after one that gave a new finding."""

    frames: list[tuple[str, int | None, str | None]]


Event: TypeAlias = Call | Return | Enter | Exit | Plumbing | Freed | Stack


@dataclass(frozen=True)
class Uncaught:
    id: int
    type: str
    message: str
    file: str | None
    line: int | None
    column: int | None


@dataclass(frozen=True)
class Ending:
    exit_code: int
    exception: Uncaught | None
    stopped_after: int | None = None
    """The steps after which it was stopped on purpose."""


View: TypeAlias = TensorView | ModuleView | OptimizerView | ObjectView | Disposed

_WHOLE_VIEWS = frozenset((TensorView, ModuleView, OptimizerView, Disposed))


def views_in(value: Value) -> list[View]:
    """The tensors and objects in a value, without going into modules or optimizers."""
    found: list[View] = []
    _add_views((value,), found)
    return found


def tensor_views_in(value: Value) -> list[TensorView]:
    return [view for view in views_in(value) if isinstance(view, TensorView)]


def modules_in(root: ModuleView, *, fields: bool = False, prefix: str = "") -> Iterator[tuple[str, ModuleView]]:
    """A tree's modules, parents first, each with the prefix of its tensors' paths. `fields` adds unregistered ones."""
    yield prefix, root
    parts = root.children | root.fields if fields else root.children
    for name, part in parts.items():
        if isinstance(part, ModuleView):
            yield from modules_in(part, fields=fields, prefix=f"{prefix}{name}.")


def _add_views(values: Iterable[Value], found: list[View]) -> None:
    for value in values:
        kind = type(value)
        if kind in _WHOLE_VIEWS:
            found.append(value)
        elif kind is list or kind is tuple:
            _add_views(value, found)
        elif kind is dict:
            _add_views(value.values(), found)
        elif kind is Listing:
            _add_views(value.items, found)
        elif kind is ObjectView:
            found += (value, value.state) if isinstance(value.state, OptimizerView) else (value,)
