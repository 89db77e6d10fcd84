"""Tells other draws from the same distribution, which a seed explains, from draws from another one."""

import math

import numpy

from sharpcheck.engine.numerics import ks_distance, ks_limit
from sharpcheck.features.ports.records import Array

_FALSE_ALARM_RATE = 1e-7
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
    return ks_distance(one, numpy.sort(other)) > ks_limit(one.size, other.size, _FALSE_ALARM_RATE)


def describe(value: Array) -> str:
    if value.size and not numpy.ptp(value):
        return f"all {value.flat[0]:.6g}"
    return f"mean {value.mean():.3g}, std {value.std():.3g}" if value.size else "empty"
