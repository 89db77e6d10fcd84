"""The losses and the error of each step, in a space that does not grow with the run."""

import math

from sharpcheck.model.port import StepRecord

_MOST_SPANS = 500


class History:
    """Of each span of steps, it keeps those with the largest error and the largest loss."""

    def __init__(self) -> None:
        self._spans: dict[int, tuple[StepRecord, StepRecord]] = {}
        self._ends: list[StepRecord] = []
        self._width = 1

    @property
    def records(self) -> tuple[StepRecord, ...]:
        kept = {*self._ends, *(record for span in self._spans.values() for record in span)}
        return tuple(sorted(kept, key=lambda record: record.step))

    def add(self, step: int, *numbers: float | None) -> None:
        """The port's loss, the original's, and the error."""
        record = StepRecord(step, *(each if each is not None and math.isfinite(each) else None for each in numbers))
        self._ends[1:] = [record]
        self._keep(record)
        if len(self._spans) > _MOST_SPANS:
            records, self._spans, self._width = self.records, {}, 2 * self._width
            for record in records:
                self._keep(record)

    def _keep(self, record: StepRecord) -> None:
        span = (record.step - 1) // self._width
        known = (*self._spans.get(span, ()), record)
        self._spans[span] = max(known, key=lambda each: each.error or 0), max(known, key=lambda each: each.loss or 0)
