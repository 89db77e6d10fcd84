"""Collects the passes of one process's replicas, and hands each step that has led to an update to the audit."""

from collections.abc import Collection, Iterable, Sequence

from sharpcheck.engine.checks.log import Log
from sharpcheck.features.replicas.backward import BackwardPass
from sharpcheck.features.replicas.inputs.audit import Audit
from sharpcheck.features.replicas.inputs.passes import PassTracker
from sharpcheck.features.replicas.inputs.records import Pass
from sharpcheck.features.replicas.inputs.samples import split_at
from sharpcheck.features.replicas.members import DeclaredMember
from sharpcheck.model.events import Site


class StepInputs:
    def __init__(self, tracker: PassTracker, audit: Audit, all_audits: Iterable[Audit], log: Log) -> None:
        self._tracker, self.audit, self._all_audits, self._log = tracker, audit, all_audits, log
        self._steps: dict[int, dict[DeclaredMember, list[Pass]]] = {}
        self.updated: set[int] = set()
        self.last_step = 0

    def add(
        self, step: int, backward: BackwardPass, members: Sequence[DeclaredMember], cleared: Collection[DeclaredMember]
    ) -> None:
        """The earlier passes of a replica whose gradients were cleared do not count."""
        self.last_step = step
        used, passes = self._tracker.take_used(), self._steps.setdefault(step, {})
        for audit in self._all_audits:
            audit.note_used(used)
        for member, own in self._tracker.passes(backward, members).items():
            passes[member] = [*([] if member in cleared else passes.get(member, [])), own]
        # The step before is still open, since one thread may be ahead of another.
        self.close(before=step - 1)

    def split_at(self, step: int | None) -> Site | None:
        return split_at(self._named(self._steps.get(step or 0, {})))

    def close(self, before: float = float("inf")) -> None:
        for step in [each for each in self._steps if each < before]:
            passes = self._named(self._steps.pop(step))
            for draft in self.audit.add_step(step, passes) if step in self.updated else ():
                self._log.report([draft])
            self.updated.discard(step)

    @staticmethod
    def _named(passes: dict[DeclaredMember, list[Pass]]) -> dict[str, list[Pass]]:
        return {str(member): passes[member] for member in sorted(passes, key=lambda each: each.index)}
