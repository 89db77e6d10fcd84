"""Goes from two outcomes that differ to the call that is to blame.

The same maths written another way also gives results that the other program lacks. So of all such results on the way
to the outcomes, it prefers one that the original tries to make in the same way, and then one with a number of its own.
"""

from __future__ import annotations

import linecache
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product

from sharpcheck.features.ports.closeness import FLOAT32_EPS
from sharpcheck.features.ports.comparing import attention
from sharpcheck.features.ports.comparing.both_steps import BothSteps
from sharpcheck.features.ports.comparing.divergence import (
    NEARLY,
    ROUNDING,
    SAME,
    Divergence,
    DivergenceSearch,
    SearchSide,
)
from sharpcheck.features.ports.comparing.matching import ValueIndex, distance
from sharpcheck.features.ports.comparing.passes import mode_of
from sharpcheck.features.ports.comparing.rows import overlap
from sharpcheck.features.ports.records import Location, Node, NodeKind

_FLOOR = 10 * ROUNDING
_DROP = 0.9
_LOOP = re.compile(r"(for|foreach|while|do)\b")
_ARRANGES = re.compile(r"view|reshape|(un)?flatten|transpose|permute|t|T|mT|swapaxes|movedim|flip")
_ULPS = 4
_MOST_TOKENS = 4096
_MOST_SUSPECTS = 60
_GIVEN = NodeKind.ACTIVATION, NodeKind.DATA


class _Trail:
    """One program's way to its outcome."""

    def __init__(self, side: SearchSide, end: Node) -> None:
        self.side, self.end = side, side.nodes[end.index]
        region = side.region([end.index], _FLOOR if side.same == SAME else SAME)
        self.region = [each for each in region if each.value is not None and side.others.nearest(each)[0] > 0]
        self.lost = set(self.region)

    @cached_property
    def roots(self) -> list[Node]:
        """Where results stop being found. If the batch is padded, only some of their rows ever were."""

        def share_before(node: Node) -> float:
            # A mask has no rows to go by.
            given = [] if node.is_use else self.side.inputs(node, NodeKind.ACTIVATION)
            return min(map(self._share, given or self.given(node)), default=1)

        return [each for each in self.region if self._share(each) < _DROP * share_before(each)]

    @cached_property
    def numbers(self) -> set[float]:
        return {number for node in self.side.nodes for number in _numbers(node)}

    def given(self, node: Node) -> list[Node]:
        given = self.side.inputs(node, *_GIVEN) if node.is_use else self.side.inputs(node)
        return [each for each in given if each.value is not None]

    def agreed_before(self, node: Node | None) -> Node | None:
        given = [] if node is None else [each for each in self.side.inputs(node, *_GIVEN) if each not in self.lost]
        return max(given, key=lambda each: (each.kind is NodeKind.ACTIVATION, each.index), default=None)

    @cached_property
    def tokens(self) -> list[Node]:
        """The whole numbers that it is given from outside, and looks up in a table."""
        looked_up = (each for each in self.side.upstream([self.end.index]) if each.op == "embedding")
        sources = (self.side.source_of(it) for each in looked_up for it in self.side.inputs(each, NodeKind.DATA)[:1])
        return [
            each
            for each in sources
            if _op(each) == "tensor" and each.value is not None and each.value.dtype.kind == "i"
        ]

    def tokens_unknown_to(self, other: _Trail) -> list[Node]:
        """Padding, or a cache, leaves the shorter sequence within the longer."""
        theirs = [
            _listed(each)
            for each in other.side.nodes
            if each.value is not None and each.value.dtype.kind == "i" and not each.is_use
        ]
        return [each for each in self.tokens if not any(_listed(each) in it for it in theirs)]

    def lost_data_of(self, node: Node) -> Node | None:
        lost = [each for each in self.side.inputs(node, NodeKind.DATA) if each in self.lost]
        return self.side.source_of(lost[0]) if lost and node.kind is NodeKind.ACTIVATION else None

    def start_of_data_for(self, node: Node) -> Node | None:
        """Of a call with no setting or weight to be wrong. The original may have this data for another position."""
        if node.kind is not NodeKind.ACTIVATION or node.settings or node.is_use:
            return None
        above = self.side.upstream(each.index for each in self.side.inputs(node, NodeKind.DATA))
        return next((each for each in reversed(above) if not each.inputs), None)

    def misplaced_before(self, node: Node) -> Node | None:
        """Of the results that have the other program's rows, the last that puts some of them in a new order."""
        fit, pending = self.side.others.fit_of, self.given(node)
        while pending := [each for each in pending if fit(each) < 1]:
            last = max(pending, key=lambda each: each.index)
            if fit(last) < _DROP * min(map(fit, self.given(last)), default=1):
                return last
            pending = [each for each in (*pending, *self.given(last)) if each is not last]
        return None

    def arranged_before(self, node: Node) -> Node | None:
        """The last call that gave its input another shape or order."""
        while (given := self.given(node)) and not (node := given[0]).is_use:
            if _ARRANGES.fullmatch(node.op):
                return node
        return None

    def _share(self, node: Node) -> float:
        if node not in self.lost:
            return 1.0
        return 0.0 if self.side.counterpart(node) else self.side.others.share_of(node)


class Locator:
    def __init__(self, both: BothSteps, here: Node, there: Node, same: float) -> None:
        # A later token may happen to repeat a result that has come too early.
        is_in_step = _size(here) == _size(there)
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
        self._port, self._original = _Trail(self._search.port, here), _Trail(self._search.original, there)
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
        yield from (pair for pair in pairs if _op(pair[0]) == _op(pair[1]))
        # The original's call may change so little that its result is still found.
        found = [each for each in original.side.upstream([original.end.index]) if each not in original.lost]
        found = [
            each
            for each in found
            if each.is_use or mode_of(each) is not None or any(_is_new(it, port.numbers) for it in _numbers(each))
        ]
        alike = ((here, there) for here in roots for there in found[-_MOST_SUSPECTS:] if here.op == there.op)
        yield from (
            pair
            for pair in alike
            if port.side.source_of(pair[0]) is pair[0] and pair[0].inputs and self._have_same_inputs(*pair)
        )
        odd, odd_there = (
            [each for each in side.region[:_MOST_SUSPECTS] if any(_is_new(it, other.numbers) for it in _numbers(each))]
            for side, other in ((port, original), (original, port))
        )
        yield from (
            (here, there) for here in odd for there in odd_there if (_op(here), here.kind) == (_op(there), there.kind)
        )
        yield from ((here, there) for here in odd for there in odd_there if here in roots and there in roots_there)
        yield from (pair for pair in pairs if pair[0].inputs)
        yield _first(port, original), _first(original, port)

    def _have_same_inputs(self, here: Node, there: Node) -> bool:
        given, theirs = self._port.given(here), self._original.given(there)
        if self._port.lost_data_of(here) and self._original.lost_data_of(there):
            return False
        if not (given and theirs):
            return not (given or theirs) and _size(here) == _size(there)
        if here.is_use and there.is_use and not self._search.share_weights(here, there):
            return False
        fewer, more = sorted((given, theirs), key=len)
        return all(any(self._correspond(one, other) for other in more) for one in fewer)

    def _are_arranged_otherwise(self, here: Node, there: Node) -> bool:
        pairs = zip(self._port.given(here)[:1], self._original.given(there), strict=False)
        return any(
            _size(one) == _size(other) and distance(one.value, other.value) > self._port.side.same
            for one, other in pairs
        )

    def _correspond(self, one: Node, other: Node) -> bool:
        side = self._port.side
        is_same = distance(one.value, other.value) <= side.same or overlap(one, other, side.same)
        return is_same or ValueIndex([other]).nearest(one, in_any_order=True)[0] <= side.same

    @staticmethod
    def _only_feeds(trail: _Trail, node: Node) -> bool:
        return node.kind is NodeKind.DATA and node.layer is None


def is_same_call(here: Node, there: Node) -> bool:
    return here.op == there.op and [each for _, each in here.settings] == [each for _, each in there.settings]


def other_number(both: BothSteps) -> Divergence | None:
    """The same call on the same values with another number, such as an epsilon, whose effect the outcomes may hide."""
    search, rounding = both.search_by_rows, max(both.rounding, FLOAT32_EPS)
    sides = search.port.nodes, search.original.nodes
    known = [{number for node in nodes for number in _numbers(node)} for nodes in sides]
    new = [{each for each in known[at] if _is_new(each, known[1 - at])} for at in (0, 1)]
    odd = ([node for node in nodes if not new[at].isdisjoint(_numbers(node))] for at, nodes in enumerate(sides))
    for here, there in product(*(each[:_MOST_SUSPECTS] for each in odd)):
        given = search.port.inputs(here), search.original.inputs(there)
        if here.op != there.op or len(given[0]) != len(given[1]) or not given[0] or _size(here) != _size(there):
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
        for given in port.inputs(here, NodeKind.ACTIVATION)[:1]:
            gap = port.others.nearest(given)[0]
            if gap <= allowed:
                noise = max(noise, gap)
            elif gap <= port.same or not (port.others.share_of(given) or port.is_rearranged(given)):
                theirs = (it for it in uses[search.link_of(here, 0)] if original.others.nearest(it)[0] > allowed)
                if there := next(theirs, None):
                    return here, there, allowed
    return None


def loop_around(place: Location) -> Location | None:
    """As the source is indented."""
    depth = math.inf
    for number, line in reversed(list(enumerate(linecache.getlines(place.file)[: place.line], 1))):
        indent = len(line) - len(line.lstrip()) if line.strip(" \t\r\n{") else depth
        if indent < depth and _LOOP.match(line.lstrip()):
            return Location(place.file, number, int(indent) + 1, "the loop")
        depth = min(depth, indent)
    return None


def _first(trail: _Trail, other: _Trail) -> Node | None:
    """Data is often made in another way. It comes first only if the other program's is lost too."""
    roots = trail.roots or trail.region
    if roots and other.roots and all(each.kind is NodeKind.DATA for each in other.roots):
        return roots[0]
    # Indices and masks are easily made in another way too.
    computed = (
        each
        for each in roots
        if each.kind is NodeKind.ACTIVATION and each.value is not None and each.value.dtype.kind == "f"
    )
    return next(computed, roots[0] if roots else None)


def _pick(trail: _Trail) -> Node:
    """Both programs have both results, and read out other parts. This is the call that picks the part."""
    node = trail.end
    while trail.side.moves(node) and _size(earlier := trail.side.nodes[node.inputs[0]]) == _size(node):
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


def _numbers(node: Node) -> Iterator[float]:
    is_arithmetic = _op(node) in ("mul", "add", "pow", "clamp", "full")
    for _, value in node.settings:
        if (isinstance(value, float) or (is_arithmetic and type(value) is int)) and abs(value) < 1e4:
            yield abs(value)


def _is_new(number: float, known: set[float]) -> bool:
    forms = (number, 1 / number) if number else (number,)
    return not any(math.isclose(form, each, rel_tol=SAME) for form in forms for each in known)


def _op(node: Node) -> str:
    op = node.op.rstrip("_")
    return {"div": "mul", "sub": "add", "rsub": "add", "asarray": "tensor"}.get(op, op)


def _listed(node: Node) -> str:
    return f" {' '.join(map(str, [] if node.value is None else node.value.reshape(-1)[:_MOST_TOKENS].tolist()))} "


def _size(node: Node) -> int:
    return -1 if node.value is None else node.value.size
