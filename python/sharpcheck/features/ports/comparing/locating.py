"""Goes from two outcomes that differ to the call that is to blame.

The same maths written another way also gives results that the other program lacks. So of all such results on the way
to the outcomes, it prefers one that the original tries to make in the same way, and then one with a number of its own.
"""

from __future__ import annotations

import linecache
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy

from sharpcheck.features.ports.comparing import attention
from sharpcheck.features.ports.comparing.both_steps import BothSteps
from sharpcheck.features.ports.comparing.divergence import (
    SAME,
    Divergence,
    DivergenceSearch,
)
from sharpcheck.features.ports.comparing.matching import ValueIndex, distance, size_of
from sharpcheck.features.ports.comparing.passes import mode_of
from sharpcheck.features.ports.comparing.rows import overlap
from sharpcheck.features.ports.comparing.trail import Trail, family_of, is_new, numbers_of
from sharpcheck.features.ports.records import Location, Node, NodeKind

_LOOP = re.compile(r"(for|foreach|while|do)\b")


_MOST_SUSPECTS = 60


class Locator:
    def __init__(self, both: BothSteps, here: Node, there: Node, same: float) -> None:
        # A later token may happen to repeat a result that has come too early.
        is_in_step = size_of(here) == size_of(there)
        sides = (both.search.port.nodes, here), (both.search.original.nodes, there)
        port, original = (_with_attention_opened(_until(nodes, end, is_in_step=is_in_step)) for nodes, end in sides)
        self._search = DivergenceSearch(port, original, both.links, same / SAME, by_rows=True)
        self._follow(here, there)
        if layers := next(self._lost_layers(), None):
            self._follow(*layers)

    @property
    def suspects(self) -> list[Node]:
        """The port's calls between its last results that agree and the first that is known to be wrong."""
        return self._port.region

    def _follow(self, here: Node, there: Node) -> None:
        self._port, self._original = Trail(self._search.port, here), Trail(self._search.original, there)
        self.end = here
        """The port's first result that is known to be wrong."""

    def _lost_layers(self) -> Iterator[tuple[Node, Node]]:
        """A layer that both have, and whose result neither finds, comes after the mistake however that is spelled."""
        uses, uses_there = ([each for each in side.region if each.is_use] for side in (self._port, self._original))
        return ((here, there) for here in uses for there in uses_there if self._search.share_weights(here, there))

    def divergence(self) -> Divergence:
        port, original = self._port, self._original
        if not (port.region or original.region):
            return Divergence(_pick(port), _pick(original))
        here, there = next(self._candidates())
        last, last_there = port.side.source_of(port.end), original.side.source_of(original.end)
        if last.op == last_there.op == (here or there or last).op:
            # A few labels or flags are easily found by chance.
            here, there = here or last, there or last_there
        if here is not None and there is not None and is_same_call(here, there):
            earlier = port.misplaced_before(here), original.misplaced_before(there)
            if not any(earlier) and self._are_arranged_otherwise(here, there):
                earlier = port.arranged_before(here), original.arranged_before(there)
                earlier = earlier[0] or port.given(here)[0], earlier[1]
            if earlier[0] is not None:
                here, there = earlier[0], earlier[1] or there
        agreed, agreed_there = port.agreed_before(here), original.agreed_before(there)
        if here is None or there is None:
            agreed = agreed or (last if here is None else None)
            return Divergence(here, there, agreed, agreed_there or original.end)
        cause = port.lost_data_of(here) or (port.start_of_data_for(here) if here.op == there.op else None)
        has_model = any(each.is_use for each in port.side.nodes)
        is_data = has_model and all(self._only_feeds(*each) for each in ((port, here), (original, there)))
        later = [each for each in port.region if each.index > here.index and not each.is_use]
        reaches = later[-1] if later and here.op != there.op and not here.is_use else None
        is_left_out = here.op != there.op and any(each.op == here.op for each in original.region)
        if there.is_use and not any(self._search.share_weights(each, there) for each in port.side.nodes if each.is_use):
            is_left_out, agreed = True, (agreed_there and original.side.counterpart(agreed_there)) or agreed
        return Divergence(here, there, agreed, agreed_there, is_data, reaches, None, is_left_out, cause)

    def _candidates(self) -> Iterator[tuple[Node | None, Node | None]]:
        port, original = self._port, self._original
        yield from zip(port.tokens_unknown_to(original), original.tokens_unknown_to(port), strict=False)
        roots, roots_there = (side.roots[:_MOST_SUSPECTS] for side in (port, original))
        pairs = [(here, there) for here in roots for there in roots_there if self._have_same_inputs(here, there)]
        yield from (pair for pair in pairs if family_of(pair[0]) == family_of(pair[1]))
        # The original's call may change so little that its result is still found.
        found = [each for each in original.side.upstream([original.end.index]) if each not in original.lost]
        found = [
            each
            for each in found
            if each.is_use or mode_of(each) is not None or any(is_new(it, port.numbers) for it in numbers_of(each))
        ]
        alike = ((here, there) for here in roots for there in found[-_MOST_SUSPECTS:] if here.op == there.op)
        yield from (
            pair
            for pair in alike
            if port.side.source_of(pair[0]) is pair[0] and pair[0].inputs and self._have_same_inputs(*pair)
        )
        odd, odd_there = (
            [each for each in side.region[:_MOST_SUSPECTS] if any(is_new(it, other.numbers) for it in numbers_of(each))]
            for side, other in ((port, original), (original, port))
        )
        yield from (
            (here, there)
            for here in odd
            for there in odd_there
            if (family_of(here), here.kind) == (family_of(there), there.kind)
        )
        yield from ((here, there) for here in odd for there in odd_there if here in roots and there in roots_there)
        yield from (pair for pair in pairs if pair[0].inputs and _is_float(pair[0]))
        yield _first(port, original), _first(original, port)

    def _have_same_inputs(self, here: Node, there: Node) -> bool:
        given, theirs = self._port.given(here), self._original.given(there)
        if self._port.lost_data_of(here) and self._original.lost_data_of(there):
            return False
        if not (given and theirs):
            return not (given or theirs) and size_of(here) == size_of(there)
        if here.is_use and there.is_use and not self._search.share_weights(here, there):
            return False
        fewer, more = sorted((given, theirs), key=len)
        return all(any(self._correspond(one, other) for other in more) for one in fewer)

    def _are_arranged_otherwise(self, here: Node, there: Node) -> bool:
        for one, other in zip(self._port.given(here)[:1], self._original.given(there), strict=False):
            if size_of(one) == size_of(other):
                return distance(one.value, other.value) > self._port.side.same
            return self._port.side.moves(one) and not self._correspond(one, other)
        return False

    def _correspond(self, one: Node, other: Node) -> bool:
        side = self._port.side
        is_same = distance(one.value, other.value) <= side.same or overlap(one, other, side.same)
        return is_same or ValueIndex([other]).nearest(one, in_any_order=True)[0] <= side.same

    @staticmethod
    def _only_feeds(trail: Trail, node: Node) -> bool:
        return node.kind is NodeKind.DATA and node.layer is None


def is_same_call(here: Node, there: Node) -> bool:
    """One may name its arguments, spell out a default, or give one size for all dimensions."""
    named = [{name: set(numpy.ravel(value)) for name, value in each.settings} for each in (here, there)]
    shared = named[0].keys() & named[1].keys()
    are_named_alike = shared and "" not in named[0] | named[1] and all(named[0][it] == named[1][it] for it in shared)
    are_equal = [each for _, each in here.settings] == [each for _, each in there.settings]
    return here.op == there.op and bool(are_equal or are_named_alike)


def loop_around(place: Location) -> Location | None:
    """As the source is indented."""
    depth = math.inf
    for number, line in reversed(list(enumerate(linecache.getlines(place.file)[: place.line], 1))):
        indent = len(line) - len(line.lstrip()) if line.strip(" \t\r\n{") else depth
        if indent < depth and _LOOP.match(line.lstrip()):
            return Location(place.file, number, int(indent) + 1, "the loop")
        depth = min(depth, indent)
    return None


def _first(trail: Trail, other: Trail) -> Node | None:
    """Data is often made in another way. It comes first only if the other program's is lost too."""
    roots = trail.roots or trail.region
    if roots and other.roots and all(each.kind is NodeKind.DATA for each in other.roots):
        return roots[0]
    # Indices and masks are easily made in another way too.
    computed = (each for each in roots if each.kind is NodeKind.ACTIVATION and _is_float(each))
    return next(computed, roots[0] if roots else None)


def _is_float(node: Node) -> bool:
    return node.value is not None and node.value.dtype.kind == "f"


def _pick(trail: Trail) -> Node:
    """Both programs have both results, and read out other parts. This is the call that picks the part."""
    node = trail.end
    while trail.side.moves(node) and size_of(earlier := trail.side.nodes[node.inputs[0]]) == size_of(node):
        node = earlier
    return node


def _until(nodes: Sequence[Node], end: Node, *, is_in_step: bool) -> list[Node]:
    later = {end.index}
    for node in nodes[end.index + 1 :]:
        if is_in_step or not later.isdisjoint(node.inputs):
            later.add(node.index)
    return [replace(each, value=None) if each.index in later and each is not end else each for each in nodes]


def _with_attention_opened(nodes: list[Node]) -> list[Node]:
    """With the scores and weights that a fused attention keeps to itself, for a port that spells them out to find."""
    opened = list(nodes)
    for node in (each for each in nodes if each.op == "scaled_dot_product_attention" and each.value is not None):
        given = [nodes[at].value for at in node.inputs]
        for value in attention.steps(given, dict(node.settings)):
            opened.append(replace(node, index=len(opened), value=value))
    return opened
