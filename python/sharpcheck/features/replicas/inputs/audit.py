"""Holds what went into the replicas' losses to what would go into one model's."""

from collections.abc import Iterable
from dataclasses import replace

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.features.replicas.inputs.records import Cut
from sharpcheck.features.replicas.inputs.samples import Labels, SharedSamples, Step
from sharpcheck.features.replicas.inputs.state import Buffers, unlike_modes
from sharpcheck.features.replicas.inputs.unused import UnusedSamples
from sharpcheck.model.findings import Code

# A long run may be killed before it ends.
_STEPS_TO_BE_SURE = 16


class Audit:
    """Each draft that it gives is one finding."""

    def __init__(self, same_batch: bool = False, noun: str = "replica") -> None:
        self._same_batch, self._noun = same_batch, noun
        self._shared, self._labels = SharedSamples(noun), Labels()
        self._unused, self._buffers = UnusedSamples(), Buffers()
        self._steps = 0
        self._reported: set[Code] = set()

    def note_used(self, cuts: Iterable[Cut]) -> None:
        self._unused.note_used(cuts)

    def add_step(self, step: int, passes: Step) -> list[Draft]:
        """`passes` are those that went into one update, by the name of the device or the rank."""
        self._steps += 1
        self._shared.add(step, passes)
        self._unused.add(step, passes)
        errors = [*self._labels.drafts(step, passes), *unlike_modes(step, passes, self._noun)]
        if self._steps == _STEPS_TO_BE_SURE:
            errors += self._same_samples()
        return [*self._new(errors), *self._buffers.drafts(step, passes)]

    def finish(self, is_complete: bool) -> list[Draft]:
        errors = self._new(self._same_samples())
        is_explained = self._reported & {Code.SAME_SAMPLES, Code.OTHER_LABELS}
        return errors if is_explained else list(self._unused.drafts(is_complete))

    def _same_samples(self) -> list[Draft]:
        return [] if self._same_batch or Code.OTHER_LABELS in self._reported else self._shared.drafts()

    def _new(self, drafts: list[Draft]) -> list[Draft]:
        new = [each for each in drafts if each.code not in self._reported]
        self._reported.update(each.code for each in new)
        return [replace(each, cause=None) if _is_on_one_line(each) else each for each in new]


def _is_on_one_line(draft: Draft) -> bool:
    return bool(draft.at and draft.cause and (draft.at.file, draft.at.line) == (draft.cause.file, draft.cause.line))
