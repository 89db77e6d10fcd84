"""What is recorded of either program. It is plain data."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import numpy
from numpy.typing import NDArray

from sharpcheck.model.events import Site
from sharpcheck.model.port import Basis

Array: TypeAlias = NDArray[Any]
Values: TypeAlias = dict[int, Array]
"""By the key of a weight."""
MOST_PRINTED = 1 << 18


@dataclass(frozen=True, slots=True)
class Location:
    file: str
    line: int
    column: int = 1
    title: str = ""
    """In C#, the call as a user would name it."""
    member: str = ""


@dataclass(frozen=True, eq=False)
class _NamedSite(Site):
    """A place as the log takes it. It need not be a TorchSharp call: System.Random draws too."""

    title: str = ""
    member: str = ""


@cache
def location_of(site: Site) -> Location:
    return Location(site.file, site.line, site.column, site.title, site.member)


def site_of(place: Location) -> Site:
    return _NamedSite(
        place.line, place.column, "", "", "static", (), "", [], False, "", place.file, place.title, place.member
    )


@dataclass(frozen=True, slots=True)
class Layer:
    """A module."""

    path: str
    kind: str
    made: Location | None
    is_library: bool


class NodeKind(enum.Enum):
    """What a tensor is computed from."""

    DATA = enum.auto()
    WEIGHT = enum.auto()
    """From weights alone."""
    ACTIVATION = enum.auto()
    """From weights and data."""
    GRAD = enum.auto()


@dataclass(slots=True, eq=False)
class Node:
    """One result of one call. A tensor from before the step has a node with no inputs."""

    index: int
    op: str
    place: Location | None
    layer: Layer | None
    kind: NodeKind
    value: Array | None
    weights: tuple[int, ...] = ()
    """Those that it is made of, or that its call brings together with data."""
    inputs: tuple[int, ...] = ()
    tracked: tuple[bool, ...] = ()
    """For each input, whether gradients flow back to it."""
    settings: tuple[tuple[str, Any], ...] = ()
    """The arguments that are not tensors. Those that were given by position have no name."""
    is_draw: bool = False
    is_older: bool = False
    """It was made before the step."""
    mode_set: Location | None = None
    """The last `train()` or `eval()` before it."""

    @property
    def is_use(self) -> bool:
        return self.kind is NodeKind.ACTIVATION and bool(self.weights)


@dataclass(slots=True, eq=False)
class Weight:
    """A parameter, or a layer's running statistic."""

    key: int
    shape: tuple[int, ...]
    made: Location | None
    initialised: Location | None = None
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
    is_random: bool = False
    """A draw went into it, as of its first use."""
    is_held: bool = False
    """By an optimizer."""
    first_use: float = math.inf
    first_op: str = ""
    first_input: tuple[int, ...] = ()
    """Equal for layers that are first given the same tensor."""
    is_fed: bool = False
    """It has met data or had a gradient, so its initialisation is over."""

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

    def is_in(self, port: Mapping[int, object], original: Mapping[int, object]) -> bool:
        return port.keys() >= set(self.port) and original.keys() >= set(self.original)

    def of_port(self, values: Values) -> Array | None:
        return _joined(self.port, values) if all(key in values for key in self.port) else None

    def of_original(self, values: Values, shape: tuple[int, ...]) -> Array:
        """Laid out as the port's, which have this shape."""
        joined = _joined(self.original, values)
        joined = joined.T if self.transposed else joined
        return joined if joined.shape == shape else joined.reshape(shape)

    def for_original(self, value: Array, shapes: list[tuple[int, ...]]) -> Values:
        flat = (value.T if self.transposed else value).reshape(-1)
        parts = numpy.split(flat, numpy.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return {key: part.reshape(shape) for key, part, shape in zip(self.original, parts, shapes, strict=True)}


def kept_once(value: Array, known: Array | None) -> Array:
    """Most of a step's arrays equal another, and none is ever changed."""
    return known if known is not None and known.dtype == value.dtype and numpy.array_equal(known, value) else value


def _joined(keys: tuple[int, ...], values: Values) -> Array:
    return values[keys[0]] if len(keys) == 1 else numpy.concatenate([values[key] for key in keys])


@dataclass(frozen=True, slots=True)
class WeightUpdate:
    """How a weight was stepped."""

    place: Location | None
    optimizer: str = ""
    """Empty for an update that is written by hand."""
    options: dict[str, Any] = field(default_factory=dict)
    made: Location | None = None
    scheduler_made: Location | None = None
    rate_set: Location | None = None


@dataclass(frozen=True, slots=True)
class RecordedBackward:
    place: Location | None
    node: int | None
    loss: float


@dataclass(frozen=True, slots=True, eq=False)
class Readout:
    """A tensor whose elements the program has taken, to print them or to go on in plain code."""

    place: Location | None
    node: int
    value: Array


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """What a sampler chose from one row of chances."""

    profile: Array
    """The row's largest chances."""
    places: Array
    chances: Array


@dataclass(slots=True, eq=False)
class TorchDraw:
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
    place: Location | None
    order: list[int] | None = None
    """The result, if that is a permutation."""
    dtype: str = ""
    node: int | None = None
    is_traced: bool = False
    """It reaches the model as a tensor."""
    feeds_loss: bool = False
    source: TorchDraw | None = None
    """In the original, the port's draw whose numbers it got."""
    samples: Sequence[Sample] = ()


@dataclass(slots=True, eq=False)
class HostDraws:
    """What one call in the port's source has drawn without torch."""

    source: int
    kind: str
    is_added_to: bool
    """The source adds something to each draw."""
    place: Location
    in_training: bool
    rows: Array
    """Of each draw: its number in the run, the two ends of its range, and its value.

    A normal one has the two uniform numbers that it was made of, in place of a range.
    """


@dataclass(frozen=True, eq=False)
class StartValue:
    """A weight's value when it is first used."""

    value: Array
    fixed: Array
    """The elements that no seed changes."""
    sample: Array
    """Of the others, from many seeds."""
    draws: tuple[TorchDraw, ...] = ()
    is_affine: bool = False
    """Its draws are only scaled, shifted and moved."""
    unseen: Array | None = None
    """The elements that the calls which were seen do not explain."""

    @property
    def is_unseen(self) -> Array:
        return numpy.zeros(self.value.shape, bool) if self.unseen is None else self.unseen


@dataclass(frozen=True, eq=False)
class LargeStart:
    """Stands for a StartValue, which the original can ask for."""

    digest: bytes
    shape: tuple[int, ...]
    dtype: str
    head: Array
    """Its first elements."""
    draws: tuple[TorchDraw, ...]


@dataclass(eq=False)
class RecordedStep:
    """A program's run from the end of one step to the end of the next. The last one has no step."""

    nodes: list[Node] = field(default_factory=list)
    is_tape_full: bool = False
    """Of its later calls, only the decisions and what is read out have nodes."""
    readouts: list[Readout] = field(default_factory=list)
    has_lost_readouts: bool = False
    printed: str = ""
    weights: dict[int, Weight] | None = None
    """All of them, if anything has changed since the last step."""
    starts: dict[int, StartValue | LargeStart] = field(default_factory=dict)
    """Of the weights that are used for the first time."""
    writes: dict[int, Location | None] = field(default_factory=dict)
    """Where weights were changed since the last step."""
    draws: list[TorchDraw] = field(default_factory=list)
    has_lost_draws: bool = False
    picks: list[Sample] = field(default_factory=list)
    """What `argmax` chose, in half precision."""
    batches: list[tuple[list[int], Location]] = field(default_factory=list)
    """The rows that shuffling loaders chose."""
    host_draws: list[HostDraws] = field(default_factory=list)
    arrays: list[Array] = field(default_factory=list)
    """The C# arrays that became tensors, once the port has drawn without torch."""
    backwards: list[RecordedBackward] = field(default_factory=list)
    uncleared: set[int] = field(default_factory=set)
    """The weights that had a gradient before the first backward."""
    raw_grads: Values = field(default_factory=dict)
    """As the last backward left them."""
    grad_edits: dict[Location | None, None] = field(default_factory=dict)
    """What changed them after that."""
    custom_backward: Location | None = None
    """A call that the program's own code made during a backward."""
    cleared: dict[int, Location | None] = field(default_factory=dict)
    """Where each gradient was last cleared."""
    grads: Values = field(default_factory=dict)
    """As the step used them."""
    before: Values = field(default_factory=dict)
    after: Values = field(default_factory=dict)
    updates: dict[int, WeightUpdate] = field(default_factory=dict)
    has_closure: bool = False
    has_side_passes: bool = False
    """Whether weights were used for something that no loss depends on."""
    uses: dict[tuple[int, bool], int] = field(default_factory=dict)
    """How often each weight was used, with gradients and without."""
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
