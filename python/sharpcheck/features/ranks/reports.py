"""What a rank tells the others about its training. It does so only where the program itself makes the ranks meet."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

from sharpcheck.features.ranks.watched import Writes
from sharpcheck.features.replicas.contributions import GradSum
from sharpcheck.features.replicas.inputs.records import Cut, Pass
from sharpcheck.features.replicas.losses import LossScale
from sharpcheck.features.replicas.routes import Route
from sharpcheck.features.replicas.settings import Setting
from sharpcheck.model import events

Key: TypeAlias = tuple[str, tuple[int, ...], int]
"""Names a parameter on all ranks: its name, its shape, and how many like it came before."""


@dataclass(frozen=True)
class Added:
    """What one or more backwards have added to a gradient."""

    grads: GradSum
    earlier: torch.Tensor | None
    was_cleared: bool


@dataclass(frozen=True)
class Weights:
    values: torch.Tensor
    writes: Writes
    """Since the ranks last had equal ones."""
    setting: Setting
    """Of the latest step."""
    site: events.Site
    """Where they were used."""
    step: int


@dataclass(frozen=True)
class Averaging:
    """A rank has stepped alone, and has then been given other weights."""

    before: torch.Tensor
    after: torch.Tensor
    site: events.Site
    cause: events.Site
    step: int


@dataclass
class ParameterReport:
    """Each field is set only if it is news."""

    first: Weights | None = None
    """Those that its first backward was computed from."""
    latest: Weights | None = None
    added: list[Added] = field(default_factory=list)
    """To a gradient that has not been used yet."""
    adjusted: torch.Tensor | None = None
    """The gradient, once weight decay or a mask has been applied to it."""
    averaging: Averaging | None = None
    ends: list[Weights] = field(default_factory=list)
    """As the last update left them, and as the program did."""
    is_updated: bool = False
    lines: Route = field(default_factory=dict)
    """Those that its gradient has passed in this step."""


@dataclass(frozen=True)
class SentGrad:
    """One parameter's GradLineage, in a tensor that a collective has sent."""

    key: Key
    ranks: frozenset[int]
    is_reduced: bool
    rest: dict[str, Any]


@dataclass(frozen=True)
class SentPass:
    key: Key
    """Of the first parameter that the backward has reached."""
    step: int
    inputs: Pass
    was_cleared: bool


@dataclass(frozen=True)
class InputsReport:
    passes: list[SentPass]
    used: list[Cut]
    is_following: bool


@dataclass(frozen=True)
class RowGrads:
    ids: torch.Tensor
    """One line for each row, which may be the sum of several of the table's."""
    grads: torch.Tensor
    loss: LossScale


@dataclass
class TableReport:
    shard: torch.Tensor | None = None
    """If it has changed."""
    grads: list[RowGrads] = field(default_factory=list)
    updated_at: events.Site | None = None
    has_failed: bool = False


@dataclass
class RankReport:
    parameters: dict[Key, ParameterReport]
    sent: list[SentGrad]
    inputs: InputsReport
    tables: list[TableReport]
    arithmetic: str
    has_failed: bool
