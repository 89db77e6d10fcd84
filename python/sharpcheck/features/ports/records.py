"""What is recorded of either program, and what their two processes tell each other. It is plain data."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, field
from typing import Any

import numpy
from numpy.typing import NDArray

from sharpcheck.model.port import Basis

type Array = NDArray[Any]
type Values = dict[int, Array]
"""By the key of a weight."""


@dataclass(frozen=True, slots=True)
class Place:
    file: str
    line: int
    column: int = 1
    title: str = ""
    """In C#, the call as a user would name it."""
    member: str = ""


@dataclass(frozen=True, slots=True)
class Layer:
    """A module."""

    path: str
    kind: str
    made: Place | None
    is_library: bool


class Kind(enum.Enum):
    """What a tensor is computed from."""

    DATA = enum.auto()
    WEIGHT = enum.auto()
    """From weights alone."""
    LEARNED = enum.auto()
    """From weights and data."""
    GRAD = enum.auto()


@dataclass(slots=True, eq=False)
class Node:
    """One result of one call. A tensor from before the step has a node with no inputs."""

    index: int
    op: str
    place: Place | None
    layer: Layer | None
    kind: Kind
    value: Array | None
    weights: tuple[int, ...] = ()
    """Those that it is made of, or that its call brings together with data."""
    inputs: tuple[int, ...] = ()
    tracked: tuple[bool, ...] = ()
    """For each input, whether grads flow back to it."""
    settings: tuple[tuple[str, Any], ...] = ()
    """The arguments that are not tensors. Those that were given by position have no name."""
    is_draw: bool = False
    is_older: bool = False
    """It was made before the step."""
    mode_set: Place | None = None
    """The last `train()` or `eval()` before it."""

    @property
    def is_use(self) -> bool:
        return self.kind is Kind.LEARNED and bool(self.weights)


@dataclass(slots=True, eq=False)
class Weight:
    """A parameter, or a layer's running statistic."""

    key: int
    shape: tuple[int, ...]
    made: Place | None
    initialised: Place | None = None
    name: str = ""
    path: str = ""
    """Within its outermost module, which is `root`. Empty if no module holds it."""
    root: str = ""
    owner: int = 0
    """Equal for the weights of one module."""
    layer: Layer | None = None
    is_statistic: bool = False
    rounding: float = 0.0
    """The epsilon of its type."""
    is_held: bool = False
    """By an optimizer."""
    first_use: float = math.inf
    first_op: str = ""
    first_input: tuple[int, ...] = ()
    """Equal for layers that are first given the same tensor."""
    is_fed: bool = False
    """It has met data or had a grad, so its initialisation is over."""

    @property
    def role(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def in_library(self) -> bool:
        return self.layer is not None and self.layer.is_library


@dataclass(frozen=True, slots=True)
class Link:
    """Weights that stand for each other. Those of one side are joined along their first dimension."""

    port: tuple[int, ...]
    original: tuple[int, ...]
    by: Basis
    transposed: bool = False
    is_guess: bool = False
    """Another layer of this shape is given the same input, and no name tells the two apart."""

    def of_port(self, values: Values) -> Array | None:
        return _joined(self.port, values)

    def of_original(self, values: Values, shape: tuple[int, ...]) -> Array | None:
        """Laid out as the port's, which have this shape."""
        joined = _joined(self.original, values)
        return None if joined is None else (joined.T if self.transposed else joined).reshape(shape)

    def for_original(self, value: Array, shapes: list[tuple[int, ...]]) -> Values:
        flat = (value.T if self.transposed else value).reshape(-1)
        parts = numpy.split(flat, numpy.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return {key: part.reshape(shape) for key, part, shape in zip(self.original, parts, shapes, strict=True)}


def _joined(keys: tuple[int, ...], values: Values) -> Array | None:
    if not all(key in values for key in keys):
        return None
    return values[keys[0]] if len(keys) == 1 else numpy.concatenate([values[key] for key in keys])


@dataclass(frozen=True, slots=True)
class Update:
    """How a weight was stepped."""

    place: Place | None
    optimizer: str = ""
    """Empty for an update that is written by hand."""
    options: dict[str, Any] = field(default_factory=dict)
    made: Place | None = None
    scheduler_made: Place | None = None
    rate_set: Place | None = None


@dataclass(frozen=True, slots=True)
class Backward:
    place: Place | None
    node: int | None
    loss: float


@dataclass(slots=True, eq=False)
class Draw:
    """A call that took numbers from a generator."""

    family: str
    op: str
    size: int
    device: str
    state: bytes
    """The generator's, before the call."""
    in_training: bool
    """Grads are on, and the model is not in eval mode."""
    summary: float | None
    """Of the tensor that it was given."""
    place: Place | None
    order: list[int] | None = None
    """The result, if that is a permutation."""
    dtype: str = ""
    node: int | None = None
    is_traced: bool = False
    """It reaches the model as a tensor."""
    feeds_loss: bool = False
    source: Draw | None = None
    """In the original, the port's draw whose numbers it got."""


@dataclass(slots=True, eq=False)
class HostDraws:
    """What one call in the port's source has drawn without torch."""

    source: int
    kind: str
    is_added_to: bool
    """The source adds something to each draw."""
    place: Place
    in_training: bool
    rows: Array
    """Of each draw: its number in the run, the two ends of its range, and its value.

    A normal one has the two uniform numbers that it was made of, in place of a range.
    """


@dataclass(frozen=True)
class Doubt:
    """A draw of the original's that may not have been given the numbers that the port drew for it."""

    place: Place | None
    of_a_number: bool
    """A single number can reach the data in any way. Many enter as a tensor or as an index."""


@dataclass(frozen=True, eq=False)
class Start:
    """A weight's value when it is first used."""

    value: Array
    fixed: Array
    """The elements that no seed changes."""
    sample: Array
    """Of the others, from many seeds."""
    draws: tuple[Draw, ...] = ()
    is_affine: bool = False
    """Its draws are only scaled, shifted and moved."""
    unseen: Array | None = None
    """The elements that the calls which were seen do not explain."""

    @property
    def is_unseen(self) -> Array:
        return numpy.zeros(self.value.shape, bool) if self.unseen is None else self.unseen


class Gap(enum.Enum):
    """Why a weight starts from other values in the two programs."""

    SEED = enum.auto()
    DISTRIBUTION = enum.auto()
    SET = enum.auto()
    """The original sets or loads it. Only this is not replaced."""
    SET_IN_PORT = enum.auto()
    COPY = enum.auto()
    """It is a copy of another weight in only one of them."""
    UNKNOWN = enum.auto()
    """Each computes it from draws of its own kind."""


@dataclass(frozen=True, eq=False)
class OtherStart:
    link: Link
    gap: Gap
    port: Array
    original: Array
    is_changed_later: bool
    """The original has changed it since it was given the port's."""


@dataclass(eq=False)
class Stretch:
    """A program's run from the end of one step to the end of the next. The last one has no step."""

    nodes: list[Node] = field(default_factory=list)
    weights: dict[int, Weight] | None = None
    """All of them, if anything has changed since the last stretch."""
    starts: dict[int, Start] = field(default_factory=dict)
    """Of the weights that are used for the first time."""
    writes: dict[int, Place | None] = field(default_factory=dict)
    """Where weights were changed since the last step."""
    draws: list[Draw] = field(default_factory=list)
    has_lost_draws: bool = False
    batches: list[tuple[list[int], Place]] = field(default_factory=list)
    """The rows that shuffling loaders chose."""
    host_draws: list[HostDraws] = field(default_factory=list)
    arrays: list[Array] = field(default_factory=list)
    """The C# arrays that became tensors, once the port has drawn without torch."""
    backwards: list[Backward] = field(default_factory=list)
    uncleared: set[int] = field(default_factory=set)
    """The weights that had a grad before the first backward."""
    raw_grads: Values = field(default_factory=dict)
    """As the last backward left them."""
    grad_edits: dict[Place | None, None] = field(default_factory=dict)
    """What changed them after that."""
    custom_backward: Place | None = None
    """A call that the program's own code made during a backward."""
    cleared: dict[int, Place | None] = field(default_factory=dict)
    """Where each grad was last cleared."""
    grads: Values = field(default_factory=dict)
    """As the step used them."""
    before: Values = field(default_factory=dict)
    after: Values = field(default_factory=dict)
    updates: dict[int, Update] = field(default_factory=dict)
    has_closure: bool = False
    has_side_passes: bool = False
    """Whether weights were used for something that no loss depends on."""
    uses: dict[tuple[int, bool], int] = field(default_factory=dict)
    """How often each weight was used, with grads and without."""
    fine_settings: set[tuple[str, Any]] = field(default_factory=set)
    rounding: float = 0.0
    """The epsilon of the coarsest type that the model computed in."""

    @property
    def bytes(self) -> int:
        values = (node.value for node in self.nodes), self.before.values(), self.after.values(), self.grads.values()
        return sum(each.nbytes for some in values for each in some if each is not None)

    @property
    def loss(self) -> float | None:
        return sum(each.loss for each in self.backwards) if self.backwards else None


@dataclass(frozen=True, eq=False)
class Brief:
    """The port's stretch, without its nodes. The original then runs its own."""

    stretch: Stretch
    follow: bool
    """Whether the two still agree, and the original is to take the port's weights."""


@dataclass(frozen=True)
class Failure:
    message: str
    place: Place | None = None


@dataclass(eq=False)
class Account:
    """The original's answer. It sends its nodes only if it is asked for them."""

    stretch: Stretch = field(default_factory=Stretch)
    links: list[Link] | None = None
    """All of them, if they have changed."""
    starts: dict[Link, OtherStart] = field(default_factory=dict)
    redrawn: tuple[Place | None, Place | None] | None = None
    """The first draw that was replaced: where the port makes it, and where the original does."""
    redrawn_on_host: tuple[Place | None, Place | None] | None = None
    """The same, where either draws without torch."""
    doubt: Doubt | None = None
    doubt_of_starts: Doubt | None = None
    shared_draw: Draw | None = None
    """The second of two draws that the loss depends on, for which the port has only one."""
    shuffles_alone: str = ""
    """The program that has a shuffling loader whose order the other did not take."""
    map_error: str | None = None
    has_ended: bool = False
    failure: Failure | None = None
    fault: str | None = None
    """The traceback of an error of sharpcheck's."""


@dataclass(frozen=True)
class OrderWanted:
    """The original shuffles by hand, and waits for the rows of a whole epoch of the port's loader."""

    size: int


NODES = "nodes"
"""Asks the original for the nodes of its last stretch."""
