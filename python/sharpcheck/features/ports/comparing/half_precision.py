"""Finds mistakes that are no larger than what rounding in half precision can add up to over a whole model.

Two programs that make the same calls get the same bits. So the first place where they differ is checked by itself,
where rounding has had no room to grow.
"""

import itertools
import math
import re
from collections.abc import Iterable

import numpy

from sharpcheck.features.ports.comparing.both_steps import BothSteps, LinkedValues
from sharpcheck.features.ports.comparing.divergence import (
    FINEST,
    NEARLY,
    SAME,
    Divergence,
    DivergenceSearch,
    SearchSide,
)
from sharpcheck.features.ports.comparing.matching import distance, typical
from sharpcheck.features.ports.records import Array, Node, NodeKind

# In epsilons of the type, as a share of the norm.
_OF_ONE_CALL, _OF_A_FEW_CALLS, _IN_THE_BACKWARD, _BETWEEN_LAYERS = 1.5, 3, 6, 12
_OF_AN_ELEMENT = 0.6
_MANY = 16
_ELEMENTWISE = re.compile(r"(r?(mul|div|add|sub)|addcmul|neg|r?sqrt|square|exp|tanh|sigmoid|silu|gelu|relu)_?")
_ARITHMETIC = re.compile(r"r?(mul|div|add|sub|pow)_?")


class HalfPrecisionSearch:
    def __init__(self, both: BothSteps, ends: tuple[list[int], list[int]], most: int | None = None) -> None:
        self._both = both
        self._exact = DivergenceSearch(both.port.nodes, both.search.original.nodes, both.links, 1)
        self._sides = self._exact.port, self._exact.original
        self._activations = [
            [node for node in side.upstream(its_ends) if node.kind is NodeKind.ACTIVATION][:most]
            for side, its_ends in zip(self._sides, ends, strict=True)
        ]
        """Those that each side's ends depend on."""
        self._inputs = self._first_other_inputs()

    def divergence(self) -> Divergence | None:
        """In the forward pass, if rounding does not explain it."""
        return self.in_data() or self._in_constants() or self.between_layers()

    def between_layers(self) -> Divergence | None:
        # What is far off may only be laid out otherwise. If it is wrong, the gradients show it.
        if self._inputs is None or distance(self._inputs[0].value, self._inputs[1].value) > NEARLY:
            return None
        if not self._is_beyond_rounding(*self._inputs, self._rounding_since_equal(*self._inputs)):
            return None
        return self._exact.divergence([self._inputs[0].index], [self._inputs[1].index])

    def are_grads_off(self, pairs: list[LinkedValues], shrinkage: float) -> bool:
        """`shrinkage` is how far the gradients have fallen, which their noise has not."""
        both, port = self._both, self._exact.port
        uses = (node for node in self._activations[0] if node.is_use)
        raw = [(each.port, each.original) for each in both.pairs(both.port.raw_grads, both.original.raw_grads)]
        error = _share((each.port, each.original) for each in pairs) / both.rounding
        growth = _growth((each.port, each.original) for each in pairs) / both.rounding
        # What follows the backward, such as clipping, has put them further apart than it found them.
        if (_growth(raw) + _share(raw)) / both.rounding + _OF_A_FEW_CALLS < growth:
            return True
        if self._inputs is not None or not all(map(port.counterpart, uses)):
            return False
        return max(error / _IN_THE_BACKWARD, growth / _OF_ONE_CALL) > shrinkage

    def in_data(self) -> Divergence | None:
        """For data that is nearly the original's, as it meets the model or the loss."""
        port, original = self._sides
        feeds, feeds_there = (
            [each for node in nodes for each in side.inputs(node, NodeKind.DATA)]
            for side, nodes in zip(self._sides, self._activations, strict=True)
        )
        for here in feeds:
            gap, there = _nearest(here, feeds_there)
            if SAME < gap < NEARLY and self._is_beyond_rounding(here, there, _OF_ONE_CALL):
                return Divergence(port.origin_of(here), original.origin_of(there), is_data=True)
        return None

    def _in_constants(self) -> Divergence | None:
        """The same call on what is the same within rounding, with a number that the other program does not have."""
        near = _OF_A_FEW_CALLS * self._both.rounding
        odd, odd_there = self._with_other_constants(0), self._with_other_constants(1)
        for here, there in itertools.product(odd, odd_there):
            given = self._exact.port.inputs(here), self._exact.original.inputs(there)
            forms = [(each.op, len(each.inputs), [name for name, _ in each.settings]) for each in (here, there)]
            gaps = (distance(one.value, other.value) for one, other in zip(*given, strict=True))
            if forms[0] == forms[1] and max(gaps, default=math.inf) <= near:
                return Divergence(here, there)
        return None

    def _with_other_constants(self, side: int) -> list[Node]:
        known = {(each.op, each.settings) for each in self._activations[1 - side]}
        odd = (each for each in self._activations[side] if (each.op, each.settings) not in known and _has_numbers(each))
        return [each for each in odd if self._sides[side].others.nearest(each)[0] > self._both.rounding]

    def _is_beyond_rounding(self, here: Node, there: Node, epsilons: float) -> bool:
        port, original = self._sides
        is_one_sided = _goes_on_from(port, here, there) or _goes_on_from(original, there, here)
        pairs, rounding = [(here.value, there.value)], self._both.rounding
        return is_one_sided or _share(pairs) > epsilons * rounding or _growth(pairs) > _OF_A_FEW_CALLS * rounding

    def _rounding_since_equal(self, here: Node, there: Node) -> float:
        """In epsilons. A few calls on single elements cannot add much, unless their terms cancel or are exponents."""
        regions = [side.region([end.index], FINEST) for side, end in zip(self._sides, (here, there), strict=True)]
        calls = [each for region in regions for each in region if not self._exact.port.moves(each)]
        if not all(_ELEMENTWISE.fullmatch(each.op) and each.value is not None for each in calls):
            return _BETWEEN_LAYERS
        given = [
            (node, each.value)
            for side, region in zip(self._sides, regions, strict=True)
            for node in region
            for each in side.inputs(node)
        ]
        terms = [
            typical(value) / typical(node.value) for node, value in given if node.op.startswith(("add", "sub", "rsub"))
        ]
        exponents = [typical(value) for node, value in given if node.op == "exp"]
        return min(
            _OF_AN_ELEMENT * math.sqrt(len(calls) + 1) * max(1, 1, *terms) * max(1, 1, *exponents), _BETWEEN_LAYERS
        )

    def _first_other_inputs(self) -> tuple[Node, Node] | None:
        """Of the first layer that the two give other values."""
        exact = self._exact
        uses, uses_there = ([node for node in nodes if node.is_use] for nodes in self._activations)
        for use in uses:
            alike = [it for it in uses_there if exact.share_weights(use, it)]
            for given in exact.port.inputs(use, NodeKind.ACTIVATION, NodeKind.DATA)[:1]:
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


def _goes_on_from(side: SearchSide, node: Node, other: Node) -> bool:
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
