"""One program's way to an outcome: the results on it that the other program lacks."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from functools import cached_property

from sharpcheck.features.ports.comparing.divergence import (
    ROUNDING,
    SAME,
    SearchSide,
)
from sharpcheck.features.ports.records import Node, NodeKind

_FLOOR = 10 * ROUNDING
_DROP = 0.9
_ARRANGES = re.compile(r"view|reshape|(un)?flatten|transpose|permute|t|T|mT|swapaxes|movedim|flip")
_MOST_TOKENS = 4096
_GIVEN = NodeKind.ACTIVATION, NodeKind.DATA


class Trail:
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
        return {number for node in self.side.nodes for number in numbers_of(node)}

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
            if family_of(each) == "tensor" and each.value is not None and each.value.dtype.kind == "i"
        ]

    def tokens_unknown_to(self, other: Trail) -> list[Node]:
        """Padding, or a cache, leaves the shorter sequence within the longer."""
        theirs = [
            _listed(each)
            for each in other.side.nodes
            if each.value is not None and each.value.dtype.kind == "i" and not each.is_use
        ]
        return [each for each in self.tokens if not any(_listed(each) in it for it in theirs)]

    def lost_data_of(self, node: Node) -> Node | None:
        lost = [each for each in self.side.inputs(node, NodeKind.DATA) if each in self.lost]
        if not lost or node.kind is not NodeKind.ACTIVATION:
            return None
        above = set(self.side.upstream([lost[0].index]))
        return next((each for each in reversed(self.roots) if each in above), lost[0])

    def start_of_data_for(self, node: Node) -> Node | None:
        """Of a call with no setting or weight to be wrong. The original may have this data for another position."""
        if node.kind is not NodeKind.ACTIVATION or node.settings or node.is_use:
            return None
        above = self.side.upstream(each.index for each in self.side.inputs(node, NodeKind.DATA))
        return next((each for each in reversed(above) if not each.inputs), None)

    def misplaced_before(self, node: Node) -> Node | None:
        """Of the results that have the other program's rows, the last that puts some of them in a new order."""
        fit, pending = self.side.others.fit_of, self.given(node)
        while pending := [each for each in pending if fit(each) < 1 and not self._ends_search(each)]:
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

    def _ends_search(self, node: Node) -> bool:
        """Past a layer, or a padded result, rows are missing for other reasons."""
        return node.is_use or (node in self.lost and node.kind is NodeKind.ACTIVATION)

    def _share(self, node: Node) -> float:
        if node not in self.lost:
            return 1.0
        return 0.0 if self.side.counterpart(node) else self.side.others.share_of(node)


def numbers_of(node: Node) -> Iterator[float]:
    is_arithmetic = family_of(node) in ("mul", "add", "pow", "clamp", "full")
    for _, value in node.settings:
        if (isinstance(value, float) or (is_arithmetic and type(value) is int)) and abs(value) < 1e4:
            yield abs(value)


def is_new(number: float, known: set[float]) -> bool:
    forms = (number, 1 / number) if number else (number,)
    return not any(math.isclose(form, each, rel_tol=SAME) for form in forms for each in known)


def family_of(node: Node) -> str:
    op = node.op.rstrip("_")
    return {"div": "mul", "sub": "add", "rsub": "add", "asarray": "tensor"}.get(op, op)


def _listed(node: Node) -> str:
    return f" {' '.join(map(str, [] if node.value is None else node.value.reshape(-1)[:_MOST_TOKENS].tolist()))} "
