"""Finds a value in the other program when that has batched it, laid it out or cut it up in another way.

A row is a line of elements along any one dimension. A value is found if each of its rows is a row of some value there.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TypeAlias

import numpy

from sharpcheck.features.ports.comparing.matching import ValueIndex, finite, typical
from sharpcheck.features.ports.records import Array, Node

_PROJECTIONS = 6
_NEAR, _FAR, _AT_ONCE = 8, 2048, 64
_MOST_ELEMENTS = 4096
_CERTAIN = 1e-6
_BY_CHANCE = 0.3

_Kind: TypeAlias = tuple[int, str]
"""The length of a row. Single elements are too easily alike, and count only among the results of one op."""


class RowIndex(ValueIndex):
    def __init__(self, nodes: Iterable[Node], same: float) -> None:
        nodes = list(nodes)
        super().__init__(nodes)
        self._same = same
        self._holders: dict[_Kind, list[tuple[Node, int | None]]] = defaultdict(list)
        for node in nodes:
            for kind, axis in _cuts(node, is_sought=False):
                self._holders[kind].append((node, axis))
        self._pools: dict[_Kind, tuple[Array, Array]] = {}
        self._rows: dict[Node, tuple[float, Node | None, float]] = {}

    def nearest(self, node: Node, *, in_any_order: bool = False) -> tuple[float, Node | None]:
        whole = super().nearest(node, in_any_order=in_any_order)
        if _has_nans(node):
            return whole if whole[1] and _has_nans(whole[1]) else (math.inf, None)
        if in_any_order or whole[0] <= _CERTAIN:
            return whole
        gap, found, _ = self._by_rows(node)
        return (gap, found) if whole[0] > self._same >= gap or whole[1] is None else whole

    def share_of(self, node: Node) -> float:
        """Of its rows, those that are found. The rest may be padding."""
        return 1.0 if self.nearest(node)[0] <= self._same else 0.0 if _has_nans(node) else self._by_rows(node)[2]

    def fit_of(self, node: Node) -> float:
        """Of its dimensions, those along which it is found. To reorder the channels of a picture loses one."""
        if super().nearest(node)[0] <= self._same:
            return 1.0
        cuts = [cut for cut in _cuts(node, is_sought=True) if cut[1] is not None]
        found = [cut[0] in self._holders and self._along(node, *cut)[0] <= self._same for cut in cuts]
        return sum(found) / len(found) if found else float(self.nearest(node)[0] <= self._same)

    def _by_rows(self, node: Node) -> tuple[float, Node | None, float]:
        if node not in self._rows:
            found = [self._along(node, *cut) for cut in _cuts(node, is_sought=True) if cut[0] in self._holders]
            gap, holder, _ = min(found, key=lambda each: each[0], default=(math.inf, None, 0.0))
            self._rows[node] = gap, holder, max((each[2] for each in found), default=0.0)
        return self._rows[node]

    def _along(self, node: Node, kind: _Kind, axis: int | None) -> tuple[float, Node | None, float]:
        pool, holders = self._pool(kind)
        if len(pool) * self._same ** min(kind[0], _PROJECTIONS) > _BY_CHANCE:
            return math.inf, None, 0.0
        rows = _projected(node, axis)
        scale = typical(node.value)
        gaps, places = _nearest_rows(rows, pool, _NEAR)
        # Rounding can carry a row far along a full pool.
        missed = numpy.flatnonzero(gaps > self._same * scale)
        for start in range(0, len(missed), _AT_ONCE):
            some = missed[start : start + _AT_ONCE]
            gaps[some], places[some] = _nearest_rows(rows[some], pool, _FAR)
            if (gaps[some] > self._same * scale).any():
                break
        telling = gaps[numpy.abs(rows).max(axis=1) > self._same * scale * 100]
        # Short rows are found by chance.
        share = float((telling <= self._same * scale).mean()) if telling.size and kind[0] > 2 else 0.0
        return float(gaps.max()) / scale, self._holders[kind][holders[places[-1]]][0], share

    def _pool(self, kind: _Kind) -> tuple[Array, Array]:
        if kind not in self._pools:
            parts = [_projected(*each) for each in self._holders[kind]]
            rows, holders = numpy.concatenate(parts), numpy.repeat(range(len(parts)), [len(each) for each in parts])
            # A cache holds each row many times.
            _, order = numpy.unique(rows[:, 0] + 1j * rows[:, -1], return_index=True)
            self._pools[kind] = rows[order], holders[order]
        return self._pools[kind]


def overlap(one: Node, other: Node, same: float) -> bool:
    """Whether either has all the rows of the other."""
    return any(RowIndex([whole], same).nearest(part)[0] <= same for part, whole in ((one, other), (other, one)))


def _has_nans(node: Node) -> bool:
    return node.value is not None and node.value.size > 0 and bool(numpy.isnan(node.value.max()))


def _cuts(node: Node, *, is_sought: bool) -> Iterator[tuple[_Kind, int | None]]:
    """A single number is sought among the elements of small values, and those among single numbers."""
    if (value := node.value) is None or not value.size:
        return
    yield from (((length, ""), axis) for axis, length in enumerate(value.shape) if length > 1)
    if value.size <= _MOST_ELEMENTS:
        yield (1, f"{'single' if is_sought else 'small'} {node.op}"), None
    if value.size == 1:
        yield (1, f"{'small' if is_sought else 'single'} {node.op}"), None


def _projected(node: Node, axis: int | None) -> Array:
    value = finite(node.value)
    if axis is None:
        return value.reshape(-1, 1)
    rows: Array = numpy.tensordot(value, _directions(value.shape[axis]), (axis, 0))
    return rows.reshape(-1, _PROJECTIONS)


def _nearest_rows(rows: Array, pool: Array, reach: int) -> tuple[Array, Array]:
    """The pool is sorted by its first column."""
    reach = min(reach, len(pool))
    starts = numpy.clip(numpy.searchsorted(pool[:, 0], rows[:, 0]) - reach // 2, 0, len(pool) - reach)
    gaps = numpy.abs(pool[starts[:, None] + numpy.arange(reach)] - rows[:, None]).max(axis=2)
    return gaps.min(axis=1), starts + gaps.argmin(axis=1)


@lru_cache(maxsize=64)
def _directions(length: int) -> Array:
    directions = numpy.random.default_rng(length).standard_normal((length, _PROJECTIONS))
    unit: Array = (directions / numpy.linalg.norm(directions, axis=0)).astype(numpy.float32)
    return unit
