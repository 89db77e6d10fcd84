"""Finds mistakes of a prediction that move its outcomes no further than rounding could."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import product

from sharpcheck.features.ports.closeness import FLOAT32_EPS
from sharpcheck.features.ports.comparing.both_steps import BothSteps
from sharpcheck.features.ports.comparing.divergence import (
    NEARLY,
    Divergence,
)
from sharpcheck.features.ports.comparing.matching import distance, size_of
from sharpcheck.features.ports.comparing.trail import is_new, numbers_of
from sharpcheck.features.ports.records import Node, NodeKind

_ULPS = 4
_MOST_SUSPECTS = 60


def other_number(both: BothSteps) -> Divergence | None:
    """The same call on the same values with another number, such as an epsilon, whose effect the outcomes may hide."""
    search, rounding = both.search_by_rows, max(both.rounding, FLOAT32_EPS)
    sides = search.port.nodes, search.original.nodes
    known = [{number for node in nodes for number in numbers_of(node)} for nodes in sides]
    new = [{each for each in known[at] if is_new(each, known[1 - at])} for at in (0, 1)]
    odd = ([node for node in nodes if not new[at].isdisjoint(numbers_of(node))] for at, nodes in enumerate(sides))
    for here, there in product(*(each[:_MOST_SUSPECTS] for each in odd)):
        given = search.port.inputs(here), search.original.inputs(there)
        if here.op != there.op or len(given[0]) != len(given[1]) or not given[0] or size_of(here) != size_of(there):
            continue
        noise = max(distance(one.value, other.value) for one, other in zip(*given, strict=True))
        if noise <= _ULPS * rounding and 2 * (noise + rounding) < distance(here.value, there.value) < NEARLY:
            return Divergence(here, there)
    return None


def jump(both: BothSteps, ends: Sequence[int]) -> tuple[Node, Node, float] | None:
    """The first layer whose input is much further from the original's than those before it, and how far it may be.

    In half precision the outcomes may be far apart, but rounding gets there by degrees.
    """
    search, noise = both.search_by_rows, 0.0
    port, original = search.port, search.original
    uses = defaultdict(list)
    for node in (each for each in original.nodes if each.is_use):
        uses[search.link_of(node, 1)].append(node)
    for here in (
        each for each in port.upstream(ends) if each.is_use and search.link_of(each, 0) in uses.keys() - {None}
    ):
        allowed = min(2 * noise + _ULPS * both.rounding, port.same)
        floats = (each for each in port.inputs(here)[:2] if each.value is not None and each.value.dtype.kind == "f")
        for given in [each for each in floats if each.kind is not NodeKind.WEIGHT][:1]:
            gap = port.others.nearest(given)[0]
            if gap <= allowed:
                noise = max(noise, gap)
            elif gap <= port.same or not (port.others.share_of(given) or port.is_rearranged(given)):
                theirs = (it for it in uses[search.link_of(here, 0)] if original.others.nearest(it)[0] > allowed)
                if there := next(theirs, None):
                    return here, there, allowed
    return None
