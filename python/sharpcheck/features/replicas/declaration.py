"""What declarations of replicas and of shards have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from sharpcheck.engine.checks.log import Log
from sharpcheck.features.replicas import drafts, placement
from sharpcheck.features.replicas.backward import BackwardPass
from sharpcheck.features.replicas.drafts import DeviceDraft
from sharpcheck.features.replicas.flows import Flow
from sharpcheck.features.replicas.members import DeclaredMember, MemberParameter
from sharpcheck.features.replicas.operations import Operation, Write
from sharpcheck.features.replicas.steps import SteppedParameter
from sharpcheck.features.replicas.updates import Judgement
from sharpcheck.features.replicas.weights import TrackedWeight
from sharpcheck.model import events
from sharpcheck.model.findings import Code


class Declaration(ABC):
    """It gives at most one error about its training, since every later step would be wrong because of the first."""

    noun: str

    def __init__(self, site: events.Site, members: list[DeclaredMember], summed: bool, log: Log) -> None:
        self.site, self.members, self.summed, self._log = site, members, summed, log
        self.is_active = True
        self.step = 1
        self._placements: dict[DeclaredMember, list[int]] = {}
        self._is_crowded = False
        self._too_small: events.Site | None = None
        self._has_measured = False
        self._report(placement.shared(members, self.noun, by_storage=False))

    @property
    def parameters(self) -> list[MemberParameter]:
        return [each for member in self.members for each in member.parameters.values()]

    @abstractmethod
    def before_backward(self, backward: BackwardPass) -> None: ...

    @abstractmethod
    def after_backward(self, backward: BackwardPass) -> None: ...

    @abstractmethod
    def after_step(self, stepped: SteppedParameter) -> None: ...

    @abstractmethod
    def after_write(self, operation: Operation, write: Write, weight: TrackedWeight, flow: Flow) -> None:
        """The program has written to some parameter. `flow` has the gradients that went into it."""

    @abstractmethod
    def finish(self, is_complete: bool) -> None:
        """An incomplete run may have ended in the middle of a step."""

    def _check_placement(self, ready: Iterable[DeclaredMember]) -> None:
        """A member is checked from when it first computes, since it may be moved only just before."""
        placements = {member: [each.weight.storage for each in member.parameters.values()] for member in ready}
        if all(self._placements.get(member) == own for member, own in placements.items()):
            return
        self._placements |= placements
        placed = [each for each in self.members if each in self._placements]
        self._report(placement.shared(placed, self.noun, by_storage=True))
        if self.is_active and not self._is_crowded:
            self._report(placement.crowded(placed, self.noun))

    def _report(self, found: Iterable[DeviceDraft]) -> None:
        found = list(found)
        if not found or not self.is_active:
            return
        drafts.report(self._log, found)
        if found[0].code is Code.REPLICA_DEVICE:
            self._is_crowded = True
        else:
            self.give_up(f"these {self.noun}s are not checked after their first error")

    def _note_unchecked(self, judgement: Judgement) -> None:
        for site, reason in judgement.unchecked[:1] if self.is_active else ():
            self._log.list_unchecked(site, reason, essential=True)
        self._too_small = self._too_small or judgement.too_small
        self._has_measured |= judgement.has_measured

    def _note_small_updates(self) -> None:
        """At the end, since one update that is large enough shows what the loop does."""
        if self.is_active and self._too_small and not self._has_measured:
            reason = "its changes are too close to the rounding of the weights to show whether they are right"
            self._log.list_unchecked(self._too_small, reason, essential=True)

    def _note_unfinished_step(self) -> None:
        self.give_up(f"the run ended before all {self.noun}s had the last update")

    def give_up(self, reason: str) -> None:
        if self.is_active:
            self._log.list_unchecked(self.site, reason, essential=True)
        self.is_active = False
