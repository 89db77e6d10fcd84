"""The port's weights that have no pair yet, sorted so that pairing one does not look at all the others."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeAlias

from sharpcheck.features.ports.weights.groups import WeightGroup

Alike: TypeAlias = dict[WeightGroup, None]
"""In the order of their first use."""


def order_of(unit: WeightGroup) -> tuple[float, int]:
    return unit.first_use, unit.first.key


class Candidates:
    def __init__(self, units: Iterable[WeightGroup], numbering_of: Callable[[WeightGroup], Hashable]) -> None:
        self._numbering_of = numbering_of
        self._all: Alike = {}
        self._kinds: dict[Hashable, Alike] = defaultdict(dict)
        self._namesakes: dict[str, dict[Hashable, Alike]] = defaultdict(lambda: defaultdict(dict))
        self._of_owner: dict[int, Alike] = defaultdict(dict)
        self._of_path: dict[tuple[str | None, str], Alike] = defaultdict(dict)
        self._of_input: dict[tuple[int, ...], Alike] = defaultdict(dict)
        for unit in sorted(units, key=order_of):
            for shelf in self._shelves_of(unit):
                shelf[unit] = None

    def __iter__(self) -> Iterator[WeightGroup]:
        return iter(self._all)

    def remove(self, unit: WeightGroup) -> None:
        for shelf in self._shelves_of(unit):
            del shelf[unit]

    def alike(self, name: str) -> list[Alike]:
        """Sets whose members rank the same for a weight of this name, unless they are `related` to it."""
        return [each for each in (*self._kinds.values(), *self._namesakes[name].values()) if each]

    def related(self, owner: int | None, root: str | None, name: str) -> list[WeightGroup]:
        return [*(() if owner is None else self._of_owner[owner]), *self._of_path[root, name]]

    def given_the_input_of(self, unit: WeightGroup) -> Alike:
        return self._of_input[unit.first.first_input] if len(unit.first.first_input) > 1 else {}

    def _shelves_of(self, unit: WeightGroup) -> list[Alike]:
        first = unit.first
        role = first.role if first.in_library or first.is_statistic else ""
        kind = (unit.shape, unit.stem, unit.entries, role, first.is_statistic, first.in_library, first.is_held)
        return [
            self._all,
            self._kinds[kind],
            self._namesakes[unit.name][kind, self._numbering_of(unit)],
            self._of_owner[first.owner],
            self._of_path[first.root, unit.name],
            self._of_input[first.first_input],
        ]
