"""Maps numbers to places on a chart, and chooses the ticks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

_MOST_TICKS = 5
_WIDE_RANGE = 1000
_HUGE = 1e300


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: tuple[tuple[float, str], ...]
    is_logarithmic: bool = False
    """`low` and `high` are then exponents."""

    def share(self, value: float) -> float:
        """From 0 at the low end to 1 at the high one."""
        place = math.log10(value) if self.is_logarithmic else value
        return min(1.0, max(0.0, (place - self.low) / (self.high - self.low)))


def for_steps(first: int, last: int) -> Axis:
    if first == last:
        return Axis(first - 1, last + 1, ((first, f"{first:,}"),))
    stride = max(1, round(_stride(last - first)))
    ticks = range(math.ceil(first / stride) * stride, last + 1, stride)
    has_room = not ticks or ticks[0] - first > stride / 2
    return Axis(first, last, tuple((each, f"{each:,}") for each in (*[first] * has_room, *ticks)))


def for_values(values: Sequence[float]) -> Axis:
    """They are finite. The scale is logarithmic where a spike would flatten the rest."""
    low, high = (min(_HUGE, max(-_HUGE, end(values, default=0.0))) for end in (min, max))
    if low > 0 and high / low > _WIDE_RANGE:
        return logarithmic(low, high)
    if high - low <= max(abs(high) * 1e-9, 1 / _HUGE):
        margin = max(abs(high) / 10, 1 / _HUGE) if high else 1
        low, high = low - margin, high + margin
    stride = _stride(high - low)
    ticks = [each * stride for each in range(math.floor(low / stride), math.ceil(high / stride) + 1)]
    digits = max(4, math.ceil(math.log10(max(abs(low), abs(high)) / stride)) + 1)
    return Axis(ticks[0], ticks[-1], tuple((each, f"{each:.{digits}g}") for each in ticks))


def logarithmic(low: float, high: float) -> Axis:
    bottom = math.floor(math.log10(max(low, 1 / _HUGE)))
    top = max(bottom + 1, math.ceil(math.log10(min(high, _HUGE))))
    exponents = range(top, bottom - 1, -math.ceil((top - bottom) / _MOST_TICKS))
    ticks = tuple((10.0**each, f"{10.0**each:g}" if abs(each) < 3 else f"1e{each}") for each in exponents)
    return Axis(bottom, top, ticks, is_logarithmic=True)


def _stride(extent: float) -> float:
    power = 10.0 ** math.floor(math.log10(extent / _MOST_TICKS))
    return next(each * power for each in (1, 2, 5, 10, 20) if extent / (each * power) <= _MOST_TICKS)
