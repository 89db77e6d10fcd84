"""What the port's process and the original's send each other, once for each step."""

import enum
from dataclasses import dataclass, field

from sharpcheck.features.ports.records import Array, Link, Location, RecordedStep, TorchDraw
from sharpcheck.model.report import Problem


@dataclass(frozen=True)
class UncertainDraw:
    """A draw of the original's that may not have been given the numbers that the port drew for it."""

    place: Location | None
    of_a_number: bool
    """A single number can reach the data in any way. Many enter as a tensor or as an index."""


class StartCause(enum.Enum):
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
class DifferentStart:
    link: Link
    gap: StartCause
    port: Array
    original: Array
    is_changed_later: bool
    """The original has changed it since it was given the port's."""


@dataclass(frozen=True, eq=False)
class StepRequest:
    """The port's step, without its nodes. The original then runs its own."""

    step: RecordedStep
    follow: bool
    """Whether the two still agree, and the original is to take the port's weights."""
    largest_grad: float


@dataclass(eq=False)
class StepReply:
    """The original's answer. It sends its nodes only if it is asked for them."""

    step: RecordedStep = field(default_factory=RecordedStep)
    links: list[Link] | None = None
    """All of them, if they have changed."""
    starts: dict[Link, DifferentStart] = field(default_factory=dict)
    redrawn: tuple[Location | None, Location | None] | None = None
    """The first draw that was replaced: where the port makes it, and where the original does."""
    redrawn_on_host: tuple[Location | None, Location | None] | None = None
    """The same, where either draws without torch."""
    uncertain: UncertainDraw | None = None
    uncertain_start: UncertainDraw | None = None
    shared_draw: TorchDraw | None = None
    """The second of two draws that the loss depends on, for which the port has only one."""
    shuffles_alone: str = ""
    """The program that has a shuffling loader whose order the other did not take."""
    map_error: str | None = None
    has_ended: bool = False
    failure: Problem | None = None
    fault: str | None = None
    """The traceback of an error of sharpcheck's."""


@dataclass(frozen=True)
class OrderWanted:
    """The original shuffles by hand, and waits for the rows of a whole epoch of the port's loader."""

    size: int


@dataclass(frozen=True)
class StartWanted:
    """The original waits for the StartValue of a large weight of the port's."""

    key: int


NODES = "nodes"
"""Asks the original for the nodes of its last step."""
