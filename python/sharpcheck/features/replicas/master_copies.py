"""A parameter outside the declaration that is updated with the replicas' gradients is a master copy."""

from collections.abc import Callable

import torch

from sharpcheck.features.replicas.flows import Flow
from sharpcheck.features.replicas.members import DeclaredMember
from sharpcheck.features.replicas.rounds import ReplicatedParameter
from sharpcheck.features.replicas.weights import TrackedWeight


class MasterCopies:
    def __init__(self, first: DeclaredMember, owner: Callable[[TrackedWeight], DeclaredMember | None]) -> None:
        self._first, self._owner = first, owner
        self._known: dict[TrackedWeight, ReplicatedParameter] = {}

    def find(self, weight: TrackedWeight, flow: Flow, before: torch.Tensor | None) -> ReplicatedParameter | None:
        """What this weight is the master copy of, given the gradients that went into it and the values that it had."""
        if weight in self._known or self._owner(weight) is not None:
            return self._known.get(weight)

        def likeness(parameter: ReplicatedParameter) -> tuple[bool, bool]:
            start = parameter.round.start if parameter.round else None
            is_equal = before is not None and start is not None and torch.equal(before, start)
            return is_equal, parameter.name == weight.name

        first = self._first
        if alike := [each for each in flow if first in each.names and each.of(first).twin.shape == weight.shape]:
            self._known[weight] = max(alike, key=likeness)
        return self._known.get(weight)
