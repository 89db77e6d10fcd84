"""One parameter of the model, across its replicas, from one update to the next.

Each replica enters a round with its own backward. So one thread may be a step ahead of another, and weights may be
handed out after a step or just before the next.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.contributions import Contributions
from sharpcheck.features.replicas.members import DeclaredMember, MemberParameter
from sharpcheck.features.replicas.routes import Handlings, Route
from sharpcheck.features.replicas.settings import Changes
from sharpcheck.features.replicas.weights import TrackedWeight
from sharpcheck.model import events


@dataclass(frozen=True)
class GradLineage:
    """Which gradients of one round a tensor was computed from, and how."""

    round: Round
    members: frozenset[DeclaredMember]
    site: events.Site
    """The last call that computed with them."""
    reduced_at: int | None = None
    """The round's revision at which the tensor, or all that it came from, held the one-device gradient."""
    processed: bool = False
    """It has been computed with since then, as in clipping."""
    divided: bool = False
    """It has been divided by the number of devices."""
    rounding: float = 0.0
    mixed_at: events.Site | None = None
    """The last call that added the gradients of several replicas."""
    clipped_at: events.Site | None = None
    """A call that clipped one replica's gradient on its own."""
    is_only_rescaled: bool = False
    """The one-device gradient was only clipped, or scaled by something other than the number of devices."""
    scaled_at: tuple[events.Site, ...] = ()
    """The last calls that multiplied or divided them."""
    route: Route = field(default_factory=dict)
    """Only once they have reached an update."""

    @property
    def is_reduced(self) -> bool:
        return self.reduced_at == self.round.grads.revision


@dataclass
class ReplicaUpdate:
    site: events.Site
    member: DeclaredMember | None
    """None for a master copy."""
    weight: TrackedWeight
    device: torch.device
    lineage: GradLineage | None
    after: torch.Tensor
    grad: torch.Tensor | None = None
    """What an optimizer of TorchSharp's was given. None for an update by hand."""
    optimizer: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    changes: Changes = field(default_factory=dict)
    is_partial: bool = False
    times: int = 1


@dataclass(eq=False)
class Round:
    parameter: ReplicatedParameter
    step: int
    grads: Contributions[DeclaredMember]
    start: torch.Tensor | None = None
    """The weights that its first replica computed with."""
    first: DeclaredMember | None = None
    own_starts: dict[DeclaredMember, torch.Tensor] = field(default_factory=dict)
    """Those of each replica that rounding has taken away from `start`."""
    drift: float = 0.0
    """How far rounding has taken the replicas apart."""
    drift_limit: float = 0.0
    """How far the rounding of all earlier updates could have."""
    reduced: torch.Tensor | None = None
    """The first tensor that was found to hold the one-device gradient."""
    reductions_differ: bool = False
    handlings: Handlings = field(default_factory=Handlings)
    was_read: bool = False
    is_judged: bool = False
    updates: dict[DeclaredMember | None, ReplicaUpdate] = field(default_factory=dict)
    handed_to: set[DeclaredMember] = field(default_factory=set)
    """The replicas that have been given a copy of the updated weights."""
    written: set[DeclaredMember] = field(default_factory=set)
    """Those whose weights have been overwritten with anything."""
    made_at: events.Site | None = None
    """Of what they were overwritten with."""

    @property
    def leading(self) -> ReplicaUpdate:
        return next(iter(self.updates.values()))

    def is_unchanged(self, member: DeclaredMember, weights: torch.Tensor) -> bool:
        if self.start is None:
            return True
        unknown = 0.0 if member in self.grads else self.drift
        return closeness.within(weights, self.own_starts.get(member, self.start), unknown)

    def is_over(self, member: DeclaredMember, weights: torch.Tensor) -> bool:
        is_same = self.is_unchanged(member, weights)
        if member in self.grads:
            return bool(self.updates) or not is_same
        if not self.updates or (self.parameter.previous is None and member not in self.handed_to):
            return False
        # A replica that comes to the old weights only after another has stepped still belongs to that step.
        has_changed = self.start is not None and not torch.equal(self.leading.after, self.start)
        return not (is_same and has_changed)

    def other_updates(self, weight: TrackedWeight) -> list[ReplicaUpdate]:
        return [each for each in self.updates.values() if each.weight is not weight]

    def note_reduced(self, grad: torch.Tensor) -> None:
        if self.reduced is None:
            self.reduced = grad
        self.reductions_differ |= not closeness.within(grad, self.reduced)


@dataclass(eq=False)
class ReplicatedParameter:
    names: dict[DeclaredMember, str]
    round: Round | None = None
    previous: Round | None = None
    may_drift: bool = False
    handed_at: events.Site | None = None
    """The last call that has overwritten a replica's weights during training."""

    @property
    def name(self) -> str:
        return next(iter(self.names.values()))

    @property
    def twin(self) -> torch.Tensor:
        """The first replica's."""
        return self.of(next(iter(self.names))).twin

    def of(self, member: DeclaredMember) -> MemberParameter:
        return member.parameters[self.names[member]]


Places: TypeAlias = dict[TrackedWeight, tuple[ReplicatedParameter, DeclaredMember]]


def places_of(parameters: Iterable[ReplicatedParameter]) -> Places:
    return {each.of(member).weight: (each, member) for each in parameters for member in each.names}
