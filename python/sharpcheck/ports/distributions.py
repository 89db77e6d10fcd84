"""Tells other draws from the same distribution, which a seed explains, from draws from another one."""

import math

import numpy

from sharpcheck.ports.records import Array

_FALSE_ALARM_RATE = 1e-7
_SAMPLE = 50_000
_FEWEST_FOR_SPREAD, _FEWEST_FOR_SHAPE = 32, 8
_SIGMAS = 6
_GROSS = 3


def have_other_distributions(one: Array, other: Array) -> bool:
    """For tensors of one shape whose elements are drawn independently."""
    one, other = _sample(one), _sample(other)
    count = one.size
    if count < 2 or not (numpy.isfinite(one).all() and numpy.isfinite(other).all()):
        return False
    if not numpy.ptp(one) or not numpy.ptp(other):
        return True
    if count >= _FEWEST_FOR_SHAPE and numpy.corrcoef(one, other)[0, 1] > 1 - 1e-9:
        # The same numbers, scaled or shifted.
        return not numpy.allclose(one, other, rtol=1e-4, atol=0)
    if count >= _FEWEST_FOR_SPREAD and abs(math.log(one.std() / other.std())) > _SIGMAS / math.sqrt(count):
        return True
    # Kolmogorov and Smirnov's test.
    one, other, pool = numpy.sort(one), numpy.sort(other), numpy.concatenate([one, other])
    gap = numpy.abs(numpy.searchsorted(one, pool, "right") - numpy.searchsorted(other, pool, "right")).max() / count
    return bool(gap > math.sqrt(math.log(2 / _FALSE_ALARM_RATE) / count))


def have_other_scales(one: Array, other: Array) -> bool:
    """For batches, whose elements may hang together, so that only a gross difference says anything."""
    if one.size < _FEWEST_FOR_SPREAD or one.dtype.kind != "f":
        return False
    least, most = sorted((float(one.std()), float(other.std())))
    return most > _GROSS * least > 0 or abs(float(one.mean() - other.mean())) > _GROSS * most


def describe(value: Array) -> str:
    if value.size and not numpy.ptp(value):
        return f"all {value.flat[0]:.6g}"
    return f"mean {value.mean():.3g}, std {value.std():.3g}" if value.size else "empty"


def _sample(value: Array) -> Array:
    return value.reshape(-1)[:: math.ceil(value.size / _SAMPLE) or 1].astype(numpy.float64)
