"""Finds a value of one program among all the values of the other, whatever call made it and whatever its shape."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

import numpy

from sharpcheck.features.ports.records import Array, Node

# One program masks with -inf and the other with -1e9. Neither says anything about the size of the other elements.
_HUGE = 1e8
_FREQUENCIES = (0.0, 0.7, 2.3, 5.1)
_TRIED, _NEIGHBOURS = 3, 64


def distance(one: Array | None, other: Array | None) -> float:
    """The largest difference between elements in the same order, as a share of the largest element."""
    if one is None or other is None or one.size != other.size:
        return math.inf
    return _distance(_flat(one), _flat(other))


class _Summaries:
    """Sorted by one of their numbers, so that a value which is there is found among its neighbours."""

    def __init__(self, summaries: list[Array]) -> None:
        self._rows = numpy.stack(summaries)
        self._order = numpy.argsort(self._rows[:, -1])
        self._sorted = self._rows[self._order, -1]

    def nearest(self, summary: Array) -> Array:
        middle = int(self._sorted.searchsorted(summary[-1]))
        start, stop = max(middle - _NEIGHBOURS, 0), middle + _NEIGHBOURS
        reach = 2 * self._gaps(self._order[start:stop], summary).min()
        start = min(start, int(self._sorted.searchsorted(summary[-1] - reach)))
        stop = max(stop, int(self._sorted.searchsorted(summary[-1] + reach, "right")))
        places = numpy.sort(self._order[start:stop])
        nearest: Array = places[numpy.argsort(self._gaps(places, summary), kind="stable")[:_TRIED]]
        return nearest

    def _gaps(self, places: Array, summary: Array) -> Array:
        gaps: Array = numpy.abs(self._rows[places] - summary).sum(axis=1)
        return gaps


class ValueIndex:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self._by_size: dict[int, list[Node]] = defaultdict(list)
        for node in nodes:
            if node.value is not None:
                self._by_size[node.value.size].append(node)
        self._summaries: dict[tuple[int, bool], _Summaries] = {}
        self._found: dict[tuple[Node, bool], tuple[float, Node | None]] = {}

    def nearest(self, node: Node, *, in_any_order: bool = False) -> tuple[float, Node | None]:
        if (node, in_any_order) not in self._found:
            self._found[node, in_any_order] = self._search(node.value, in_any_order)
        return self._found[node, in_any_order]

    def fit_of(self, node: Node) -> float:
        return 0.0

    def share_of(self, node: Node) -> float:
        """How much of it is found in pieces. Only a RowIndex looks for those."""
        return 0.0

    def _search(self, value: Array | None, in_any_order: bool) -> tuple[float, Node | None]:
        if value is None or not (nodes := self._by_size.get(value.size)):
            return math.inf, None
        key = (value.size, in_any_order)
        if key not in self._summaries:
            self._summaries[key] = _Summaries([_summary(_flat(each.value, in_any_order)) for each in nodes])
        flat = _flat(value, in_any_order)
        tried = [nodes[at] for at in self._summaries[key].nearest(_summary(flat))]
        return min(((_distance(flat, _flat(each.value, in_any_order)), each) for each in tried), key=lambda it: it[0])


def finite(value: Array | None) -> Array:
    """As floats, with zeros for what is masked."""
    assert value is not None
    return numpy.where(numpy.abs(value) < _HUGE, value, 0) if value.dtype.kind == "f" else value.astype(numpy.float64)


def _flat(value: Array | None, is_sorted: bool = False) -> Array:
    flat = finite(value).reshape(-1).astype(numpy.float64, copy=False)
    return numpy.sort(flat) if is_sorted else flat


def _distance(one: Array, other: Array) -> float:
    error = float(numpy.abs(one - other).max(initial=0))
    return error and error / float(max(numpy.abs(one).max(), numpy.abs(other).max()))


def _summary(flat: Array) -> Array:
    summary: Array = (_waves(flat.size) * flat).sum(axis=1)
    return summary


@lru_cache(maxsize=16)
def _waves(size: int) -> Array:
    waves: Array = numpy.cos(numpy.outer(_FREQUENCIES, numpy.arange(size))).astype(numpy.float32)
    return waves


def size_of(node: Node) -> int:
    return -1 if node.value is None else node.value.size


def typical(value: Array | None) -> float:
    return 1.0 if value is None else float(numpy.sqrt(numpy.square(finite(value), dtype=float).mean())) or 1.0
