"""Something for each step of a run, in bounded memory."""

from collections.abc import Callable, Iterable
from typing import Generic, Protocol, TypeVar


class _OfAStep(Protocol):
    @property
    def step(self) -> int: ...


Record = TypeVar("Record", bound=_OfAStep)


class Series(Generic[Record]):
    """It keeps the two ends, and what stands out in each stretch of steps. Stretches double as the run goes on."""

    def __init__(self, most_stretches: int, standing_out: Callable[[list[Record]], Iterable[Record]]) -> None:
        self._most_stretches, self._standing_out = most_stretches, standing_out
        self._width = 1
        self._stretches: dict[int, list[Record]] = {}
        self._ends: list[Record] = []

    def add(self, record: Record) -> None:
        """Each step is added once, in order."""
        self._ends[1:] = [record]
        self._keep(record)
        while len(self._stretches) > self._most_stretches:
            kept, self._stretches = self.records(), {}
            self._width *= 2
            for each in kept:
                self._keep(each)

    def records(self) -> tuple[Record, ...]:
        by_step = {each.step: each for stretch in (*self._stretches.values(), self._ends) for each in stretch}
        return tuple(by_step[step] for step in sorted(by_step))

    def _keep(self, record: Record) -> None:
        index = (record.step - 1) // self._width
        self._stretches[index] = list(self._standing_out([*self._stretches.get(index, ()), record]))
