"""Gives the original's sampler the port's choices, wherever it has the same chances to choose by.

The two may batch their rows differently, sort the chances, or leave out the zeros. So a row is known by its largest
chances, and a choice by its own.
"""

import numpy
import torch

from sharpcheck.features.ports import closeness
from sharpcheck.features.ports.recording.tape import array_of
from sharpcheck.features.ports.records import Array, RecordedStep, Sample

_LARGEST = 8
_NEAR = 0.1
_SAME = 1e-6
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
        self._samples: list[Sample] = []
        self._profiles, self._counts = numpy.empty((0, _LARGEST)), numpy.empty(0)
        """A sample that has been given out has a count of 0."""
        self._first_left = 0
        self._picks: list[Sample] = []

    def refill(self, port: RecordedStep) -> None:
        self._samples = [sample for draw in port.draws for sample in draw.samples]
        self._profiles = numpy.array([each.profile for each in self._samples]).reshape(-1, _LARGEST)
        self._counts = numpy.array([len(each.places) for each in self._samples])
        self._first_left, self._picks = 0, list(port.picks)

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
        first_left, taken, choices = self._first_left, list[int](), []
        for row in _rows(array_of(chances)):
            if (at := self._nearest(_profile(row), count)) is None:
                self._first_left, self._counts[taken] = first_left, count
                return None
            taken.append(at)
            self._counts[at], sample = 0, self._samples[at]
            choices.append([_place_of(row, *each) for each in zip(sample.places, sample.chances, strict=True)])
        return numpy.array(choices)

    def _nearest(self, profile: Array, count: int) -> int | None:
        """The first of those that are about as near as any. That is mostly the next in turn."""
        while self._first_left < len(self._counts) and not self._counts[self._first_left]:
            self._first_left += 1
        for left in (slice(self._first_left, self._first_left + 1), slice(self._first_left, None)):
            gaps = numpy.abs(self._profiles[left] - profile).max(axis=1) / profile[0]
            gaps[self._counts[left] != count] = numpy.inf
            if gaps.size and gaps.min() <= (_SAME if left.stop else _NEAR):
                return self._first_left + int((gaps <= 2 * gaps.min() + _SAME).argmax())
        return None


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
