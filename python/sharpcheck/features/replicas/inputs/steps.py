"""Collects the passes of one process's replicas, and hands each step that has led to an update to the audit."""

from collections.abc import Collection, Iterable, Mapping

from sharpcheck.engine.checks.log import Log
from sharpcheck.features.replicas.inputs.audit import Audit
from sharpcheck.features.replicas.inputs.passes import PassTracker
from sharpcheck.features.replicas.inputs.records import Pass
from sharpcheck.features.replicas.inputs.samples import split_at
from sharpcheck.model.events import Site


class StepInputs:
    def __init__(self, tracker: PassTracker, audit: Audit, all_audits: Iterable[Audit], log: Log) -> None:
        self.tracker, self.audit, self._all_audits, self._log = tracker, audit, all_audits, log
        self._steps: dict[int, dict[str, list[Pass]]] = {}
        self.updated: set[int] = set()
        self.last_step = 0

    def add(self, step: int, found: Mapping[str, Pass], cleared: Collection[str]) -> None:
        """By device. The earlier passes of one whose gradients were cleared do not count."""
        self.last_step = step
        used, passes = self.tracker.take_used(), self._steps.setdefault(step, {})
        for audit in self._all_audits:
            audit.note_used(used)
        for name, own in found.items():
            passes[name] = [*([] if name in cleared else passes.get(name, [])), own]
        # The step before is still open, since one thread may be ahead of another.
        self.close(before=step - 1)

    def split_at(self, step: int | None) -> Site | None:
        return split_at(_in_order(self._steps.get(step or 0, {})))

    def close(self, before: float = float("inf")) -> None:
        for step in [each for each in self._steps if each < before]:
            passes = _in_order(self._steps.pop(step))
            for draft in self.audit.add_step(step, passes) if step in self.updated else ():
                self._log.report([draft])
            self.updated.discard(step)


def _in_order(passes: dict[str, list[Pass]]) -> dict[str, list[Pass]]:
    """Threads come in any order."""
    return {name: passes[name] for name in sorted(passes, key=lambda each: (len(each), each))}
