"""The formulas by which C# programs make a normal number of two uniform ones."""

import numpy

from sharpcheck.features.ports.records import Array

_FEWEST_TO_FIT = 4
_SINGLE_PRECISION = 1e-3


def forms_of(one: Array, other: Array) -> Array:
    """Box and Muller's in each of its spellings, and then Marsaglia's. Each is a row."""
    forms = []
    for radius, angle in ((1 - one, other), (one, other), (1 - other, one), (other, one)):
        length, turn = _length(radius), 2 * numpy.pi * angle
        forms += [length * numpy.cos(turn), length * numpy.sin(turn), length * -numpy.sin(turn)]
    x, y = 2 * one - 1, 2 * other - 1
    square = numpy.maximum(x * x + y * y, 1e-300)
    return numpy.stack([*forms, *(each * _length(square) / numpy.sqrt(square) for each in (x, y))])


def best_form(forms: Array, values: Array) -> tuple[int, float]:
    """The one that the values follow most closely, whatever their mean and scale, and its correlation."""
    if values.size < _FEWEST_TO_FIT or not numpy.ptp(values):
        return 0, 0.0
    with numpy.errstate(all="ignore"):
        correlations = numpy.nan_to_num(numpy.corrcoef(values.reshape(-1), forms)[0, 1:])
    return int(correlations.argmax()), float(correlations.max())


def standardised(forms: Array, values: Array, mean: Array | float, deviation: Array | float) -> Array | None:
    """None unless a formula explains every value. The method may scale them, and keep each second one for later."""
    scales: list[tuple[Array | float, Array | float]] = [(0.0, 1.0), (mean, numpy.where(deviation, deviation, 1))]
    at, correlation = best_form(forms, values)
    if correlation > 0:
        slope, offset = numpy.polyfit(forms[at], values, 1)
        scales.append((offset, slope))
    candidates = ((values - offset) / slope for offset, slope in scales)
    return next((each for each in candidates if (abs(forms - each).min(axis=0) < _SINGLE_PRECISION).all()), None)


def _length(uniform: Array) -> Array:
    length: Array = numpy.sqrt(-2 * numpy.log(numpy.clip(uniform, 1e-300, 1)))
    return length
