"""Gives the original's sampler the port's choices, wherever it has the same chances to choose by.

The two may batch their rows differently, sort the chances, or leave out the zeros. So a row is known by its largest
chances, and a choice by its own.
"""

from collections import deque

import numpy
import torch

from sharpcheck.features.ports import closeness
from sharpcheck.features.ports.recording.tape import array_of
from sharpcheck.features.ports.records import Array, RecordedStep, Sample

_LARGEST = 8
_NEAR = 0.1
_TIED_ULPS = 8


def of_call(chances: torch.Tensor, choices: torch.Tensor) -> list[Sample]:
    """Of a call of `multinomial`, one for each row."""
    rows = _rows(array_of(chances))
    picked = array_of(choices).reshape(len(rows), -1)
    return [Sample(_profile(row), places, row[places]) for row, places in zip(rows, picked, strict=True)]


def of_argmax(scores: torch.Tensor, places: torch.Tensor) -> list[Sample]:
    rows, picked = array_of(scores).reshape(-1, scores.size(-1)), array_of(places).reshape(-1, 1)
    return [Sample(_profile(row), place, row[place]) for row, place in zip(rows, picked, strict=True)]


def profiles(chances: Array) -> Array:
    return numpy.array([_profile(row) for row in _rows(chances)])


class SampleSupply:
    def __init__(self) -> None:
        self._left: deque[Sample] = deque()
        self._picks: list[Sample] = []

    def refill(self, port: RecordedStep) -> None:
        self._left, self._picks = deque(sample for draw in port.draws for sample in draw.samples), list(port.picks)

    def untied(self, scores: torch.Tensor, places: torch.Tensor, rounding: float) -> Array:
        """Where rounding alone decides which score is the largest, the port's choice keeps the two in step."""
        rows, chosen = array_of(scores).reshape(-1, scores.size(-1)), array_of(places).reshape(-1)
        for at, row in enumerate(rows):
            profile, noise = _profile(row), _TIED_ULPS * rounding * closeness.largest(row)
            tied = (
                each for each in self._picks if each.places[0] < len(row) and row[each.places[0]] >= row.max() - noise
            )
            if pick := next((each for each in tied if closeness.error_of(each.profile, profile) <= noise), None):
                self._picks.remove(pick)
                chosen[at] = pick.places[0]
        return chosen

    def choices(self, chances: torch.Tensor, count: int) -> Array | None:
        """None unless the port has every row. Chances that are only near still get its choice, and are found wrong."""
        left, choices = deque(self._left), []
        for row in _rows(array_of(chances)):
            profile = _profile(row)
            fitting = [each for each in left if len(each.places) == count]
            gaps = numpy.array([numpy.abs(each.profile - profile).max() / profile[0] for each in fitting])
            if not (gaps.size and gaps.min() <= _NEAR):
                return None
            left.remove(sample := fitting[int((gaps <= 2 * gaps.min() + 1e-6).argmax())])
            choices.append([_place_of(row, *each) for each in zip(sample.places, sample.chances, strict=True)])
        self._left = left
        return numpy.array(choices)


def _place_of(row: Array, place: int, chance: float) -> int:
    """The port's own place, if that fits about as well as any."""
    gaps = numpy.abs(row - chance)
    return place if place < len(row) and gaps[place] <= 2 * gaps.min() + 1e-3 * chance else int(gaps.argmin())


def _rows(chances: Array) -> Array:
    rows = numpy.atleast_2d(chances)
    shares: Array = rows / rows.sum(axis=1, keepdims=True)
    return shares


def _profile(row: Array) -> Array:
    largest: Array = numpy.sort(numpy.pad(row, (0, _LARGEST)))[: -_LARGEST - 1 : -1].copy()
    return largest
