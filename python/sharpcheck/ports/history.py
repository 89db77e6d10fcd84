"""The losses and the error of each step, in a space that does not grow with the run."""

import math

from sharpcheck.report.port import StepRecord

_MOST_RECORDS = 1000


class History:
    def __init__(self) -> None:
        self._records: dict[int, StepRecord] = {}
        self._width = 1

    @property
    def records(self) -> tuple[StepRecord, ...]:
        return tuple(self._records.values())

    def add(self, step: int, *numbers: float | None) -> None:
        """The port's loss, the original's, and the error."""
        self._keep(StepRecord(step, *(each if each is not None and math.isfinite(each) else None for each in numbers)))
        if len(self._records) > _MOST_RECORDS:
            records, self._records, self._width = self.records, {}, 2 * self._width
            for record in records:
                self._keep(record)

    def _keep(self, record: StepRecord) -> None:
        known = self._records.setdefault(at := (record.step - 1) // self._width, record)
        if (record.error or 0) > (known.error or 0):
            self._records[at] = record
