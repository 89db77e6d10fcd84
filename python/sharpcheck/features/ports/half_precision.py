"""Finds mistakes that are no larger than what rounding in half precision can add up to over a whole model.

Two programs that make the same calls get the same bits. So the first place where they part is judged by itself,
where rounding has had no room to grow.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable

import numpy

from sharpcheck.features.ports.matching import distance
from sharpcheck.features.ports.narrowing import NEARLY, SAME, Narrowing, Parting, Side
from sharpcheck.features.ports.records import Array, Kind, Node
from sharpcheck.features.ports.tape import ancestors
from sharpcheck.features.ports.trial import Pair, Trial

# In epsilons of the type, as a share of the norm.
_OF_ONE_CALL, _OF_A_FEW_CALLS, _IN_THE_BACKWARD, _BETWEEN_LAYERS = 1.5, 3, 6, 12
_MANY = 16
_ARITHMETIC = re.compile(r"r?(mul|div|add|sub|pow)_?")


class Search:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._exact = Narrowing(trial.port.nodes, trial.narrowing.original.nodes, trial.links, 1)
        self._inputs = self._first_other_inputs()

    def parting(self) -> Parting | None:
        """In the forward pass, if rounding does not explain it."""
        if parting := self._in_data() or self._in_constants():
            return parting
        # What is far off may only be laid out otherwise. If it is wrong, the grads show it.
        if self._inputs is None or distance(self._inputs[0].value, self._inputs[1].value) > NEARLY:
            return None
        if not self._is_beyond_rounding(*self._inputs, _BETWEEN_LAYERS):
            return None
        return self._exact.parting([self._inputs[0].index], [self._inputs[1].index])

    def are_grads_off(self, pairs: list[Pair], shrinkage: float) -> bool:
        """`shrinkage` is how far the grads have fallen, which their noise has not."""
        trial, port = self._trial, self._exact.port
        uses = (port.nodes[at] for at in ancestors(port.nodes, trial.losses[0]) if port.nodes[at].is_use)
        raw = [(each.port, each.original) for each in trial.pairs(trial.port.raw_grads, trial.original.raw_grads)]
        error = _share((each.port, each.original) for each in pairs) / trial.rounding
        growth = _growth((each.port, each.original) for each in pairs) / trial.rounding
        # What follows the backward, such as clipping, has put them further apart than it found them.
        if (_growth(raw) + _share(raw)) / trial.rounding + _OF_A_FEW_CALLS < growth:
            return True
        if self._inputs is not None or not all(map(port.counterpart, uses)):
            return False
        return max(error / _IN_THE_BACKWARD, growth / _OF_ONE_CALL) > shrinkage

    def _in_data(self) -> Parting | None:
        """For data that is nearly the original's, as it meets the model or the loss."""
        port, original = self._sides
        feeds, feeds_there = (
            [
                each
                for at in sorted(ancestors(side.nodes, ends))
                if side.nodes[at].kind is Kind.LEARNED
                for each in side.inputs(side.nodes[at], Kind.DATA)
            ]
            for side, ends in zip(self._sides, self._trial.losses, strict=True)
        )
        for here in feeds:
            gap, there = _nearest(here, feeds_there)
            if SAME < gap < NEARLY and self._is_beyond_rounding(here, there, _OF_ONE_CALL):
                return Parting(port.origin_of(here), original.origin_of(there), is_data=True)
        return None

    def _in_constants(self) -> Parting | None:
        """The same call on what is the same within rounding, with a number that the other program has nowhere."""
        near = _OF_A_FEW_CALLS * self._trial.rounding
        calls = [
            [side.nodes[at] for at in sorted(ancestors(side.nodes, ends)) if side.nodes[at].kind is Kind.LEARNED]
            for side, ends in zip(self._sides, self._trial.losses, strict=True)
        ]
        known = [{(each.op, each.settings) for each in side} for side in calls]
        odd, odd_there = (
            [
                each
                for each in calls[at]
                if (each.op, each.settings) not in known[1 - at]
                and _has_numbers(each)
                and self._sides[at].pool.nearest(each)[0] > self._trial.rounding
            ]
            for at in (0, 1)
        )
        for here, there in itertools.product(odd, odd_there):
            given = self._exact.port.inputs(here), self._exact.original.inputs(there)
            forms = [(each.op, len(each.inputs), [name for name, _ in each.settings]) for each in (here, there)]
            gaps = (distance(one.value, other.value) for one, other in zip(*given, strict=True))
            if forms[0] == forms[1] and max(gaps, default=math.inf) <= near:
                return Parting(here, there)
        return None

    def _is_beyond_rounding(self, here: Node, there: Node, epsilons: float) -> bool:
        port, original = self._sides
        is_one_sided = _goes_on_from(port, here, there) or _goes_on_from(original, there, here)
        pairs, rounding = [(here.value, there.value)], self._trial.rounding
        return is_one_sided or _share(pairs) > epsilons * rounding or _growth(pairs) > _OF_A_FEW_CALLS * rounding

    @property
    def _sides(self) -> tuple[Side, Side]:
        return self._exact.port, self._exact.original

    def _first_other_inputs(self) -> tuple[Node, Node] | None:
        """Of the first layer that the two give other values."""
        exact = self._exact
        uses, uses_there = (
            [side.nodes[at] for at in sorted(ancestors(side.nodes, ends)) if side.nodes[at].is_use]
            for side, ends in zip(self._sides, self._trial.losses, strict=True)
        )
        for use in uses:
            alike = [it for it in uses_there if exact.share_weights(use, it)]
            for given in exact.port.inputs(use, Kind.LEARNED, Kind.DATA)[:1]:
                theirs = (each for it in alike for each in exact.original.inputs(it, given.kind)[:1])
                gap, there = _nearest(given, theirs)
                if SAME < gap < math.inf:
                    return given, there
        return None


def _nearest(node: Node, others: Iterable[Node]) -> tuple[float, Node]:
    gaps = ((distance(node.value, each.value), each) for each in others)
    return min(gaps, key=lambda it: it[0], default=(0.0, node))


def _has_numbers(node: Node) -> bool:
    """Other whole numbers are dimensions, and a mask may be filled with any large number."""
    is_arithmetic = bool(_ARITHMETIC.fullmatch(node.op) and node.settings)
    return is_arithmetic or any(isinstance(value, float) and abs(value) < 100 for _, value in node.settings)


def _goes_on_from(side: Side, node: Node, other: Node) -> bool:
    """Whether this side has the other's value too, and changes it further with more than a cast."""
    computed = side.origin_of(node)
    given = side.inputs(computed, node.kind)
    return not computed.is_use and any(distance(each.value, other.value) == 0 for each in given)


def _share(pairs: Iterable[tuple[Array | None, Array | None]]) -> float:
    one, other = _joined(pairs)
    return float(numpy.linalg.norm(one - other) / (numpy.linalg.norm(one) or 1))


def _growth(pairs: Iterable[tuple[Array | None, Array | None]]) -> float:
    """Rounding goes either way, and so hardly changes the length of many numbers."""
    one, other = _joined(pairs)
    return float(abs(numpy.linalg.norm(other) / numpy.linalg.norm(one) - 1)) if one.size > _MANY and one.any() else 0.0


def _joined(pairs: Iterable[tuple[Array | None, Array | None]]) -> tuple[Array, Array]:
    known = [(one, other) for one, other in pairs if one is not None and other is not None]
    one, other = (numpy.concatenate([[], *(pair[at].reshape(-1) for pair in known)]) for at in (0, 1))
    return one, other
