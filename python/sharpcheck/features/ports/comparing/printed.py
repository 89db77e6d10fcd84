"""Reads what a program has printed. That is all there is to see of what it does with numbers outside tensors."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy

from sharpcheck.features.ports.records import Array

_TOKEN = re.compile(
    r"(?<![\w.])(?P<whole>-?\d+)(?P<part>\.\d+)?(?:[eE](?P<power>[-+]?\d{1,2}))?(?P<percent> ?%)?(?!\w)|\w+"
)
_OF_THE_MACHINE = re.compile(
    r"\b(time|elapsed|took|latency|speed|throughput|duration|memory|version)\b[^\d\n]{0,12}[\d.:]+"
    r"|[\d.]+ ?([mµun]?s|sec\w*|milli\w+|[KMG]i?B|fps|\w+/s\w*)\b",
    re.IGNORECASE,
)
_MOST_TOKENS = 4000


@dataclass(frozen=True, eq=False)
class Figure:
    text: str
    values: tuple[float, ...]
    """A percentage has two."""
    rounding: float
    """How far the first may be from the number that was printed. Zero for a whole number."""

    def is_in(self, values: Array, slack: Array | float) -> bool:
        return any((abs(values - each) <= self.rounding / 100**at + slack).any() for at, each in enumerate(self.values))


class Printed:
    def __init__(self, text: str) -> None:
        text = _OF_THE_MACHINE.sub(" ", text.replace("\N{MINUS SIGN}", "-"))
        tokens = [each for each, _ in zip(_TOKEN.finditer(text), range(_MOST_TOKENS), strict=False)]
        self.figures = [_figure(each) for each in tokens if each["whole"]]
        self.words = [each[0] for each in tokens if not (each["part"] or each["power"])]

    @cached_property
    def fractions(self) -> list[Figure]:
        return [each for each in self.figures if each.rounding]

    def of(self, values: Array, slack: float, *, are_whole: bool) -> list[Figure]:
        """The figures that show these values. A few small whole numbers could be anything, so all must be there."""
        if not are_whole:
            found = [each for each in self.figures if each.is_in(values, slack)]
            return found if any(each.rounding for each in found) or len(found) >= values.size else []
        figures = iter(self.figures)
        listed = [next((each for each in figures if each.values[0] == value), None) for value in values[:_MOST_TOKENS]]
        return [each for each in listed if each] if all(listed) else []

    def missing_from(self, other: Printed, share: float, slack: float) -> list[Figure]:
        """The figures that the other does not print, or prints less often."""
        theirs = [
            (at, value, each.rounding / 100**form)
            for at, each in enumerate(other.figures)
            for form, value in enumerate(each.values)
        ]
        owners, values, roundings = numpy.array(theirs).reshape(-1, 3).T
        missing = []
        for figure in self.figures:
            gaps = numpy.min(
                [abs(values - each) - figure.rounding / 100**at for at, each in enumerate(figure.values)], 0
            )
            are_exact = (roundings == 0) & (figure.rounding == 0)
            fitting = numpy.flatnonzero(gaps <= numpy.where(are_exact, 0, roundings + share * abs(values) + slack))
            if fitting.size:
                values = numpy.where(owners == owners[fitting[gaps[fitting].argmin()]], numpy.nan, values)
            else:
                missing.append(figure)
        return missing

    def has_words_of(self, other: Printed) -> bool | None:
        """Whether the words that both use, such as labels, come in one order. None if they share none."""
        shared = set(self.words) & set(other.words)
        mine, theirs = ([each for each in side.words if each in shared] for side in (self, other))
        return mine == theirs if shared else None

    def is_reordered_in(self, other: Printed) -> bool:
        if len(self.fractions) == len(other.fractions) > 1:
            pairs = zip(self.fractions, other.fractions, strict=True)
            return not all(
                one.is_in(numpy.array(it.values), it.rounding + 1e-3 * abs(it.values[0])) for one, it in pairs
            )
        return self.has_words_of(other) is False


def listed(figures: Sequence[Figure]) -> str:
    return ", ".join(each.text for each in figures[:3]) + (", ..." if figures[3:] else "")


def _figure(token: re.Match[str]) -> Figure:
    part, power = token["part"] or "", int(token["power"] or 0)
    value = float(f"{token['whole']}{part}e{power}")
    is_rounded = part or power or token["percent"]
    rounding = 0.5001 * 10.0 ** (power - len(part[1:])) if is_rounded else 0.0
    return Figure(token[0], (value, value / 100) if token["percent"] else (value,), rounding)
