"""Reads the order of a shuffle from the numbers that a C# program drew for it."""

from collections.abc import Iterable

import numpy

from sharpcheck.features.ports.records import Array, HostDraws

_FEWEST_TO_TELL = 3


def read(draws: HostDraws, size: int) -> tuple[int, Array | None]:
    """How many draws a shuffle of this size took, and its order."""
    kind, (_, lows, highs, values) = draws.kind, draws.rows[:size].T
    if kind != "integers":
        if len(values) < size or (kind == "order" and highs[0] != size):
            return 0, None
        return size, values.astype(numpy.int64) if kind == "order" else numpy.argsort(values, kind="stable")
    # Fisher and Yates's loop runs either way, and may include the element that has no choice.
    up = numpy.arange(size)
    for low, high, places, offsets in (
        (0 * up, size - up, up, up) if draws.is_added_to else (0 * up, size - up, up[::-1], 0 * up),
        (up, size + 0 * up, up, 0 * up),
        (0 * up, up + 1, up, 0 * up),
        (0 * up[1:], up[1:] + 1, up[1:], 0 * up[1:]),
    ):
        for used in (len(low), size - 1):
            if 0 < used <= len(values) and (lows[:used] == low[:used]).all() and (highs[:used] == high[:used]).all():
                return used, _swapped(zip(places, values[:used].astype(int) + offsets[:used], strict=False), size)
    return 0, None


def of_epoch(batches: Iterable[list[int]], size: int) -> tuple[list[int], bool]:
    """The order that a loader's batches begin, and whether more of them could tell more."""
    seen: dict[int, None] = {}
    is_open = True
    for rows in batches:
        if len(seen) == size or max(rows) >= size or not seen.keys().isdisjoint(rows):
            is_open = False
            break
        seen |= dict.fromkeys(rows)
    return [*seen, *(row for row in range(size) if row not in seen)], is_open and len(seen) < size


def is_shuffled(array: Array, size: int) -> bool:
    indices = numpy.arange(size)
    is_order = array.dtype.kind == "i" and array.shape == (size,) and (numpy.sort(array) == indices).all()
    return bool(is_order and (array != indices).any())


def begins(order: Array, array: Array) -> bool:
    """Whether the array is the first batch of this order, or all of it."""
    return array.dtype.kind == "i" and array.size >= _FEWEST_TO_TELL and numpy.array_equal(order[: array.size], array)


def _swapped(swaps: Iterable[tuple[int, int]], size: int) -> Array:
    order = list(range(size))
    for one, other in swaps:
        order[one], order[other] = order[other], order[one]
    return numpy.array(order)
