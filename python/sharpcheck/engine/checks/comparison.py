"""What is gathered while the two sides of one call are compared."""

import enum
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal

import torch

from sharpcheck.engine.checks.values import Tolerance
from sharpcheck.engine.twins import graph
from sharpcheck.engine.twins.notes import Cause, notes_of
from sharpcheck.engine.twins.registry import Twins, tensors_in
from sharpcheck.model.events import Site
from sharpcheck.model.findings import Code, OriginalPlace, Severity


class Topic(enum.Enum):
    """What a draft is about, where its code covers several things."""

    DEVICE = enum.auto()
    REQUIRES_GRAD = enum.auto()
    IS_LEAF = enum.auto()
    LENGTH = enum.auto()
    IN_STATE_DICT = enum.auto()
    STALE_REGISTRATION = enum.auto()
    SEEDING = enum.auto()
    SETTING = enum.auto()


@dataclass(eq=False)
class Draft:
    """One thing that differs, before it is part of a finding. Those of one call make one finding, led by the first."""

    code: Code
    subject: str
    torchsharp: str
    pytorch: str
    _: KW_ONLY
    rule: str = "must be equal"
    twin: Any = None
    """The twin that it is about. A warning tags that twin, and an error looks there for its cause."""
    values: tuple[torch.Tensor | None, torch.Tensor | None] | None = None
    cause: Site | None = None
    at: Site | None = None
    """Where to report it, if that is an earlier call."""
    notes: tuple[str, ...] = ()
    message: str = ""
    """The finding's first line, where the usual one for its code does not fit."""
    step: int | None = None
    """Where it is not the current one."""
    module: str | None = None
    """The path of the module that an observer's finding is in."""
    original: OriginalPlace | None = None
    """Set if the other side is a port's Python original, and not the twins."""
    fault: Literal["port", "torchsharp", "data"] | None = None

    # The texts above are for people. Code reads these.
    topic: Topic | None = None
    expected: Any = None
    """PyTorch's side as a value, where that is a flag or a count."""
    of_grad: bool = False
    """It is about the twin's gradient, and not the twin itself."""
    result_path: tuple[int | str, ...] | None = None
    """If it is about the call's result: the indices that lead to the item, and none for the whole."""
    argument: int | None = None
    """The position of the argument that it is about."""
    key: str = ""
    """The name of the option, the piece of optimizer state or the saved tensor that it is about."""
    group: int = 0
    """For an optimizer's option, the index of the parameter group."""
    parameter: torch.Tensor | None = None
    """For an optimizer's state, the twin of the parameter."""
    device: torch.device | None = None
    """For a random generator."""
    party: str = ""
    """Whose doing it has been shown to be, where that is not TorchSharp's."""


@dataclass(eq=False)
class Comparison:
    twins: Twins
    site: Site
    inputs: list[Any] = field(default_factory=list)
    """The twins that the call was given."""
    drafts: list[Draft] = field(default_factory=list)
    suspected: list[Draft] = field(default_factory=list)
    adopting: bool = False
    """The twin takes the C# state, and nothing is reported: the call was not replayed, or has already differed."""
    taken: list[Draft] = field(default_factory=list)
    """What the twins have taken from C# with no finding. trust.py accounts for it."""
    compared: set[int] = field(default_factory=set)
    explains: Callable[[Draft, torch.Tensor, Tolerance, torch.Tensor | None], bool] | None = None
    """`Blame.explains`, while the twin's call is being compared."""

    _added: set[tuple[Code, str]] = field(default_factory=set)

    @cached_property
    def upstream(self) -> graph.TaintedLeaves:
        return graph.upstream_of(tensors_in(self.inputs))

    @property
    def errors(self) -> list[Draft]:
        return [draft for draft in self.drafts if draft.code.severity is Severity.ERROR]

    def add(self, draft: Draft) -> None:
        """The first draft about a subject is kept: the reference is checked before the twins are."""
        if (draft.code, draft.subject) in self._added and any(
            (each.code, each.subject) == (draft.code, draft.subject) for each in self.drafts
        ):
            return
        self._added.add((draft.code, draft.subject))
        if not self.adopting:
            self.drafts.append(draft)
        elif draft.code.severity is Severity.ERROR:
            self.taken.append(draft)

    def warn(self, draft: Draft, key: str, cause: Cause | None = None) -> None:
        """The twin keeps PyTorch's state, so the difference stands, and is not reported again while it does."""
        notes = notes_of(draft.twin)
        if key in notes.standing:
            return
        notes.standing.add(key)
        if isinstance(draft.twin, torch.Tensor):
            notes.cause = notes.cause or self.site
        else:
            notes.causes[key] = cause or Cause(draft.code, draft.at or self.site, draft.subject)
        self.add(draft)

    def settle(self, twin: object, key: str) -> None:
        notes = notes_of(twin)
        notes.standing.discard(key)
        notes.causes.pop(key, None)


def snapshot(tensor: torch.Tensor | None) -> torch.Tensor | None:
    return None if tensor is None or tensor.is_meta else tensor.detach().to("cpu", copy=True)
