"""Once the outcomes of a step differ, finds the first result on the way there that the other program does not have.

The same maths written another way also has such results, but they lead back to one that both programs have. So the
search goes up from the outcome, and stops at every result that has a counterpart.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from sharpcheck.features.ports.comparing.matching import ValueIndex, distance, size_of
from sharpcheck.features.ports.comparing.rows import RowIndex
from sharpcheck.features.ports.recording.calls import MOVES
from sharpcheck.features.ports.recording.tape import ancestors
from sharpcheck.features.ports.records import Link, Node, NodeKind

ROUNDING = 1e-6
"""Results this close are the same. Deeper in a model they may be further apart, as far as rounding has grown."""
FINEST = 0.0
SAME = 1e-4
"""Results that are further apart are never the same."""
_GROWTH, _JUMP = 8, 200
NEARLY = 0.2
_LAYOUTS = re.compile(r"view|reshape|(un)?flatten|transpose|permute|t|T|mT|contiguous|(un)?squeeze|swapaxes|movedim")
_PICKS = re.compile(r"getitem|select|narrow|slice|unbind|split|chunk|detach|data|clone|expand|view_as|reshape_as")


class SearchSide:
    """One program's nodes, as seen from the other's."""

    def __init__(self, nodes: Sequence[Node], others: Sequence[Node], coarseness: float, by_rows: bool) -> None:
        self.same = SAME * coarseness
        self.nodes, self.others = nodes, RowIndex(others, self.same) if by_rows else ValueIndex(others)
        self._coarseness = coarseness

    def inputs(self, node: Node, *kinds: NodeKind) -> list[Node]:
        return [self.nodes[at] for at in node.inputs if not kinds or self.nodes[at].kind in kinds]

    def upstream(self, ends: Iterable[int]) -> list[Node]:
        """What these depend on, with themselves, in the order of the run."""
        return [self.nodes[at] for at in sorted(ancestors(self.nodes, ends))]

    def counterpart(self, node: Node) -> Node | None:
        gap, found = self.others.nearest(node)
        return found if gap <= self.same else None

    def is_rearranged(self, node: Node) -> bool:
        return self.counterpart(node) is None and self.others.nearest(node, in_any_order=True)[0] <= self.same

    def region(self, ends: Iterable[int], floor: float) -> list[Node]:
        """The results without a counterpart that reach these ends with none in between, in the order of the run."""
        ends, floor = list(ends), floor * self._coarseness
        noise: dict[int, float] = {}
        unmatched, upstream = set(), self.upstream(ends)
        for node in upstream:
            index = node.index
            noise[index] = max((noise[at] for at in node.inputs), default=0.0)
            if node.kind is NodeKind.WEIGHT and not node.inputs:
                continue
            gap = self.others.nearest(node)[0]
            # A mean can hide, in its last bit, what its elements show.
            is_mute = floor == FINEST and node.value is not None and node.value.size == 1
            if gap <= min(self.same, max(floor, _GROWTH * noise[index] if floor else 0.0)) and not is_mute:
                noise[index] = max(gap, noise[index]) if gap else 0.0
            else:
                unmatched.add(index)
        found = {end for end in ends if end in unmatched}
        for node in reversed(upstream):
            if node.index in found:
                found |= unmatched.intersection(node.inputs)
        return [self.nodes[index] for index in sorted(found)]

    def first(self, region: list[Node], *kinds: NodeKind) -> Node | None:
        """A result that only holds the other's elements in another order is taken if there is no other."""
        for kind in kinds:
            known = [each for each in region if each.kind is kind and each.value is not None]
            known = [each for each in known if self.others.nearest(each)[0] > 0]
            if known:
                return next((each for each in known if not self.is_rearranged(each)), known[0])
        return None

    def are_same(self, one: Node, other: Node) -> bool:
        return distance(one.value, other.value) <= self.same or self.counterpart(one) is other

    def moves(self, node: Node) -> bool:
        """Whether it only picks elements of its first input, or lays them out anew."""
        return bool(node.inputs and (_LAYOUTS.fullmatch(node.op) or _PICKS.fullmatch(node.op) or node.op in MOVES))

    def source_of(self, node: Node) -> Node:
        """The call that computed its elements."""
        while self.moves(node) and not node.is_use:
            node = self.nodes[node.inputs[0]]
        return node

    def origin_of(self, node: Node) -> Node:
        """The call that computed it, before it was only laid out anew."""
        while (_LAYOUTS.fullmatch(node.op) or node.op in MOVES) and node.inputs:
            node = self.nodes[node.inputs[0]]
        return node


@dataclass(frozen=True)
class Divergence:
    """Where the two differ. A side has no node of its own there if it leaves out what the other computes."""

    port: Node | None
    original: Node | None
    agreed: Node | None = None
    """The port's last result before it that the original has too."""
    agreed_there: Node | None = None
    is_data: bool = False
    reaches: Node | None = None
    """Where the two are written differently: the port's last call before its next layer."""
    operands: tuple[Node, Node] | None = None
    """Inputs of the two that have the same values in other shapes."""
    is_left_out: bool = False
    """The original comes to the port's call later, after others."""
    cause: Node | None = None
    """Data that the port's call is given, and that the original lacks."""


class DivergenceSearch:
    def __init__(
        self,
        port: Sequence[Node],
        original: Sequence[Node],
        links: Sequence[Link],
        coarseness: float,
        by_rows: bool = False,
    ) -> None:
        self.port, self.original = (
            SearchSide(port, original, coarseness, by_rows),
            SearchSide(original, port, coarseness, by_rows),
        )
        self._coarseness = coarseness
        self._port_links = {key: link for link in links for key in link.port}
        self._original_links = {key: link for link in links for key in link.original}

    def divergence(
        self, ends: Iterable[int], original_ends: Iterable[int], floor: float = ROUNDING
    ) -> Divergence | None:
        port, original = self.port, self.original
        region, region_there = port.region(ends, floor), original.region(original_ends, floor)
        here = port.first(region, NodeKind.ACTIVATION, NodeKind.WEIGHT)
        there = original.first(region_there, NodeKind.ACTIVATION, NodeKind.WEIGHT)
        if here is None and there is None:
            return None
        if here is not None:
            there = self._like(here, region_there) or there
        if here is not None and there is not None and (upstream := self._in_operands(here, there)):
            return upstream
        agreed = _last_agreed(port, here) if here else None
        agreed_there = _last_agreed(original, there) if there else None
        agreed = agreed or (original.counterpart(agreed_there) if agreed_there else None)
        agreed_there = agreed_there or (port.counterpart(agreed) if agreed else None)
        if here is None or there is None:
            return Divergence(here, there, agreed, agreed_there)
        later = [each for each in region if each.index >= here.index and each.kind is NodeKind.ACTIVATION]
        until = next((at for at, each in enumerate(later) if each.is_use and at), len(later))
        reaches = later[until - 1] if until and here.op != there.op and not here.is_use else None
        is_left_out = not there.is_use and any(
            each.op == here.op and self.share_weights(here, each) for each in region_there
        )
        return Divergence(here, there, agreed, agreed_there, False, reaches, self._reshaped(here, there), is_left_out)

    def before_a_layer(self, ends: Sequence[int], original_ends: Sequence[int]) -> Divergence | None:
        """Where a layer's input is nearly the original's, and much further from it than all that came before.

        What a sum with larger numbers hides from the loss still shows there.
        """
        port, noise = self.port, ROUNDING * self._coarseness / _GROWTH
        uses = [node for node in self.original.upstream(original_ends) if node.is_use]
        for node in port.upstream(ends):
            if not node.is_use or not (given := port.inputs(node, NodeKind.ACTIVATION)):
                continue
            alike = [each for use in uses if self.share_weights(node, use) for each in self.original.inputs(use)]
            gaps = [(distance(given[0].value, each.value), each.index) for each in alike]
            gap, there = min(gaps, default=(math.inf, 0))
            if _JUMP * noise < gap < NEARLY:
                return self.divergence([given[0].index], [there])
            noise = max(noise, gap) if gap < NEARLY else noise
        return None

    def in_inputs(self, here: Node, there: Node) -> Divergence | None:
        """Before two calls that correspond."""
        ends = [
            [each.index for each in side.inputs(node, NodeKind.ACTIVATION)]
            for side, node in ((self.port, here), (self.original, there))
        ]
        if not self.same_inputs(here, there):
            return self.divergence(ends[0], ends[1])
        if any(ends):
            return None
        return self.in_data(replace(here, inputs=here.inputs[:1]), replace(there, inputs=there.inputs[:1]))

    def in_data(self, here: Node, there: Node) -> Divergence | None:
        """For calls that correspond, and are given other data."""
        data, data_there = self.port.inputs(here, NodeKind.DATA), self.original.inputs(there, NodeKind.DATA)
        odd, odd_there = self._without_equal(data, data_there), self._without_equal(data_there, data)
        is_alike = here.op == there.op or (here.is_use and there.is_use)
        if not is_alike:
            odd = [each for each in odd if any(size_of(each) == size_of(other) for other in odd_there)]
            odd = [each for each in odd if not self.port.counterpart(each) and not self.port.is_rearranged(each)]
        if not odd or not odd_there:
            return None
        regions = [self.port.region([odd[0].index], ROUNDING), self.original.region([odd_there[0].index], ROUNDING)]
        if not all(any(each.is_older for each in region) for region in regions):
            # The other program may have it too, and only make no use of it in this step.
            regions = [[each for each in region if not each.is_older] for region in regions]
        first, first_there = self.port.first(regions[0], NodeKind.DATA), self.original.first(regions[1], NodeKind.DATA)
        first, first_there = first or self.port.origin_of(odd[0]), first_there or self.original.origin_of(odd_there[0])
        # What else a model's own code is given, such as a mask in a buffer, is part of the model.
        is_fed = here.is_use or here.layer is None or here.layer.is_library
        is_data = is_fed and first.layer is None and first_there.layer is None
        return Divergence(first, first_there, is_data=is_data)

    def cut_in_grads(self, ends: Sequence[int], original_ends: Sequence[int]) -> Divergence | None:
        """A result that both have, and that gradients reach on one side only. That side's node is None."""
        sides = self.port, self.original
        reached = [
            ancestors(side.nodes, at, of_grads=True) for side, at in zip(sides, (ends, original_ends), strict=True)
        ]
        used = [ancestors(side.nodes, at) for side, at in zip(sides, (ends, original_ends), strict=True)]
        for own, other in ((0, 1), (1, 0)):
            nodes = sides[other].nodes
            tracked = ValueIndex(nodes[at] for at in reached[other])
            untracked = ValueIndex(nodes[at] for at in sorted(used[other] - reached[other], reverse=True))
            for index in sorted(reached[own], reverse=True):
                node = sides[own].nodes[index]
                gap, found = untracked.nearest(node)
                is_cut = gap <= sides[own].same < tracked.nearest(node)[0]
                if is_cut and found is not None and node.kind is NodeKind.ACTIVATION:
                    return Divergence(None, found, node) if other else Divergence(found, None, None, node)
            # A result may be used twice, and be detached for only one of the two.
            for node in (nodes[at] for at in sorted(reached[other], reverse=True)):
                if found_edge := _cut_edge(sides[other], node, reached[other], sides[own], reached[own]):
                    cut, kept = found_edge
                    return Divergence(None, cut, kept) if other else Divergence(cut, None, None, kept)
        return None

    def links_behind(self, here: Node, there: Node) -> tuple[list[Link | None], list[Link | None]]:
        """Of the layers whose results the two calls are given."""

        def behind(side: SearchSide, node: Node, links: dict[int, Link]) -> list[Link | None]:
            origins = [side.origin_of(each) for each in side.inputs(node, NodeKind.ACTIVATION)]
            return [links.get(each.weights[0]) if each.is_use else None for each in origins]

        return behind(self.port, here, self._port_links), behind(self.original, there, self._original_links)

    def link_of(self, node: Node, side: int) -> Link | None:
        """Of the first weight that a call of the port's, or of the original's, uses."""
        return (self._port_links, self._original_links)[side].get(node.weights[0])

    def share_weights(self, here: Node, there: Node) -> bool:
        links = {self._port_links.get(key) for key in here.weights} - {None}
        return any(self._original_links.get(key) in links for key in there.weights)

    def same_inputs(self, here: Node, there: Node) -> bool:
        given = self.port.inputs(here, NodeKind.ACTIVATION), self.original.inputs(there, NodeKind.ACTIVATION)
        return not self._without_equal(*given) and not self._without_equal(*reversed(given))

    def _like(self, here: Node, region: list[Node]) -> Node | None:
        alike = (each for each in region if each.op == here.op or (here.is_use and self.share_weights(here, each)))
        return next((each for each in alike if each.kind is here.kind and self.same_inputs(here, each)), None)

    def _in_operands(self, here: Node, there: Node) -> Divergence | None:
        """The same call may differ only because of what it is given."""
        if divergence := self.in_data(here, there):
            return divergence
        if here.op != there.op:
            return None
        for one, other in zip(self.port.inputs(here), self.original.inputs(there), strict=False):
            is_made = one.kind is other.kind and bool(one.inputs and other.inputs) and _shape(one) == _shape(other)
            if is_made and self.port.is_rearranged(one) and distance(one.value, other.value) > self.port.same:
                while self.port.is_rearranged(earlier := self.port.nodes[one.inputs[0]]) and earlier.inputs:
                    one = earlier
                return Divergence(one, other, _last_agreed(self.port, one))
            is_carried = {one.kind, other.kind} == {NodeKind.DATA, NodeKind.ACTIVATION} and _shape(one) == _shape(other)
            is_suspect = (is_made and one.kind is NodeKind.WEIGHT) or (is_carried and here.is_use)
            if is_suspect and distance(one.value, other.value) > self.port.same:
                return Divergence(one, other)
        return None

    def _reshaped(self, here: Node, there: Node) -> tuple[Node, Node] | None:
        pairs = zip(self.port.inputs(here), self.original.inputs(there), strict=False) if here.op == there.op else ()
        alike = (pair for pair in pairs if distance(pair[0].value, pair[1].value) <= self.port.same)
        return next((pair for pair in alike if _shape(pair[0]) != _shape(pair[1])), None)

    def _without_equal(self, nodes: list[Node], others: list[Node]) -> list[Node]:
        known = [each for each in nodes if each.value is not None]
        nearest = (min((distance(each.value, other.value) for other in others), default=math.inf) for each in known)
        return [each for each, gap in zip(known, nearest, strict=True) if gap > self.port.same / _GROWTH]


def _cut_edge(
    side: SearchSide, node: Node, reached: set[int], other: SearchSide, reached_there: set[int]
) -> tuple[Node, Node] | None:
    """An input of the call that gets no gradient, and its counterpart, which gets one from the same call."""
    untracked = [each for each in side.inputs(node, NodeKind.ACTIVATION) if each.index not in reached]
    there = side.counterpart(node) if untracked else None
    if there is None or there.op != node.op:
        return None
    pairs = zip(side.inputs(node), other.inputs(there), strict=False)
    cut = ((one, its) for one, its in pairs if one in untracked and its.index in reached_there)
    return next((pair for pair in cut if distance(pair[0].value, pair[1].value) <= side.same), None)


def _last_agreed(side: SearchSide, node: Node) -> Node | None:
    agreed = [each for each in side.inputs(node, NodeKind.ACTIVATION) if side.counterpart(each)]
    return max(agreed, key=lambda each: each.index, default=None)


def _shape(node: Node) -> tuple[int, ...] | None:
    return None if node.value is None else node.value.shape
