"""Tells other draws from the same distribution, which a seed explains, from draws from another one."""

import math

import numpy

from sharpcheck.features.ports.records import Array

_FALSE_ALARM_RATE = 1e-7
_SAMPLE = 50_000
_FEWEST_FOR_SPREAD = 32
_SIGMAS = 6


def have_other_distributions(one: Array, other: Array) -> bool:
    """For samples whose elements are drawn independently."""
    if min(one.size, other.size) < 2 or not (numpy.isfinite(one).all() and numpy.isfinite(other).all()):
        return False
    if not numpy.ptp(one) or not numpy.ptp(other):
        return True
    count = 2 / (1 / one.size + 1 / other.size)
    if count >= _FEWEST_FOR_SPREAD and abs(math.log(one.std() / other.std())) > _SIGMAS / math.sqrt(count):
        return True
    # Kolmogorov and Smirnov's test.
    pool = numpy.concatenate([one, other])
    shares = [numpy.searchsorted(numpy.sort(each), pool, "right") / each.size for each in (one, other)]
    return bool(numpy.abs(shares[0] - shares[1]).max() > math.sqrt(math.log(2 / _FALSE_ALARM_RATE) / count))


def describe(value: Array) -> str:
    if value.size and not numpy.ptp(value):
        return f"all {value.flat[0]:.6g}"
    return f"mean {value.mean():.3g}, std {value.std():.3g}" if value.size else "empty"


def sample_of(value: Array) -> Array:
    return value.reshape(-1)[:: math.ceil(value.size / _SAMPLE) or 1].astype(numpy.float64)
