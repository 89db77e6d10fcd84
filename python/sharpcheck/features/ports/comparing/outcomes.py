"""What one program reads out of its tensors, as seen from the other program."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy

from sharpcheck.features.ports import closeness
from sharpcheck.features.ports.comparing.divergence import ROUNDING, SAME, SearchSide
from sharpcheck.features.ports.comparing.printed import Figure, Printed
from sharpcheck.features.ports.randomness import samples
from sharpcheck.features.ports.recording.calls import DECISIONS, LAYERS
from sharpcheck.features.ports.records import Array, Location, Node, NodeKind, Readout, RecordedStep

_KEEPS_ORDER = re.compile(r"(log_)?softmax|sigmoid|exp|log|sqrt|mul|div")
_CROWDED = 0.05


@dataclass(eq=False)
class Outcome:
    """All that one line reads out of the results of one call."""

    place: Location | None
    op: str
    nodes: list[Node]
    values: Array
    are_whole: bool
    slack: float
    """How far rounding may have moved a value."""
    figures: list[Figure]
    """Those that show it in what the program prints."""

    @property
    def is_flag(self) -> bool:
        """Such as whether a loop is to go on. Python asks that of a tensor with no call that reads it out."""
        return all(each.value is not None and each.value.dtype == bool and each.value.size == 1 for each in self.nodes)

    def is_within(self, values: Array) -> bool:
        if self.are_whole:
            return Counter(self.values.tolist()) <= Counter(values.tolist())
        return are_among(self.values, values, self.slack)

    def equals(self, other: Outcome) -> bool:
        return self.values.shape == other.values.shape and closeness.error_of(self.values, other.values) <= self.slack


def values_of(readouts: Iterable[Readout]) -> Array:
    return numpy.concatenate([[], *(each.value.reshape(-1) for each in readouts)])


def are_among(values: Array, others: Array, slack: float) -> bool:
    values, others = (numpy.nan_to_num(each, nan=-1e30, posinf=1e30, neginf=-2e30) for each in (values, others))
    others = numpy.concatenate([[-numpy.inf], numpy.sort(others), [numpy.inf]])
    after = numpy.searchsorted(others, values)
    return bool((numpy.minimum(others[after] - values, values - others[after - 1]) <= slack).all())


class Outcomes:
    def __init__(self, name: str, step: RecordedStep, side: SearchSide, theirs: Sequence[Node]) -> None:
        self._theirs = theirs
        self.name, self.side, self.printed = name, side, Printed(step.printed)
        self.is_cut_short = step.is_tape_full
        readouts = step.readouts or self._last_result()
        self.values = values_of(readouts)
        by_line: dict[object, dict[int, Readout]] = defaultdict(dict)
        for each in readouts:
            source = side.source_of(side.nodes[each.node])
            by_line[each.place, source.place, source.op, each.value.dtype.kind != "f"][each.node] = each
        self.all = [self._outcome(list(each.values())) for each in by_line.values()]

    def is_found(self, node: Node) -> bool:
        """Whether the other program computes it, or what it is picked from."""
        return self.side.counterpart(node) is not None or self.side.counterpart(self.side.source_of(node)) is not None

    def lost_in(self, outcome: Outcome) -> list[Node]:
        return [each for each in outcome.nodes if not self.is_found(each)]

    def is_read_by(self, outcome: Outcome, other: Outcomes) -> bool:
        if any(map(outcome.equals, other.all)):
            return True
        if not outcome.is_within(other.values):
            return False
        same_size = (each for each in other.all if each.values.size == outcome.values.size)
        if any(outcome.is_within(each.values) for each in same_size):
            # The two may go through their results in other orders, and still show them in one.
            return all(map(self.side.counterpart, outcome.nodes)) and not self.printed.is_reordered_in(other.printed)
        return outcome.are_whole or other.values.size * self.side.same < _CROWDED or not self.lost_in(outcome)

    @cached_property
    def lost_grounds(self) -> list[Node]:
        """A wrong model often picks the right label."""
        return [node for node, decision in self._grounds if not self._is_ranked_alike(node, decision)]

    @property
    def is_exact(self) -> bool:
        ends = [node for each in self.all for node in each.nodes if not self._is_decided[node.index]]
        return not any(self.side.others.nearest(each)[0] for each in (*ends, *(node for node, _ in self._grounds)))

    @cached_property
    def _grounds(self) -> list[tuple[Node, Node]]:
        """The numbers that its labels, tokens and counts are decided by, each with the call that decides."""
        side, grounds, seen = self.side, [], set()
        pending = [node for each in self.all for node in each.nodes if self._is_decided[node.index]]
        pending += [each for each in side.nodes if each.op in DECISIONS] if self.is_cut_short else []
        while pending:
            node = pending.pop()
            for each in (each for each in side.inputs(node, NodeKind.ACTIVATION, NodeKind.DATA) if each not in seen):
                seen.add(each)
                if self._is_decided[each.index]:
                    pending.append(each)
                elif each.op:
                    grounds.append((each, node))
        return sorted(grounds, key=lambda each: each[0].index)

    def region_of(self, nodes: Iterable[Node]) -> list[Node]:
        """All that leads to these, back to what the other program has too."""
        return self.side.region([each.index for each in nodes], SAME)

    def has_own_pass(self, lost: Iterable[Node]) -> bool:
        """Whether these take a layer that the other program does not run."""
        side = self.side
        computed = [each for each in self.region_of(lost) if not (side.moves(each) or side.others.share_of(each))]
        if any(each.is_use for each in side.nodes):
            return any(each.is_use for each in computed)
        return any(LAYERS.fullmatch(each.op) for each in computed)

    def _is_ranked_alike(self, node: Node, decision: Node) -> bool:
        """The largest logit is the largest probability."""
        if decision.op == "multinomial" and node.value is not None:
            return bool(self._their_chances.size) and all(map(self._are_their_chances, samples.profiles(node.value)))
        while node.value is not None and self.side.counterpart(node) is None:
            given = [each for each in self.side.inputs(node) if each.value is None or each.value.size > 1]
            is_free = self.side.moves(node) or (_KEEPS_ORDER.fullmatch(node.op) and not decision.is_draw)
            if len(given) != 1 or not is_free or given[0].kind is NodeKind.WEIGHT:
                return False
            node = given[0]
        return True

    def _are_their_chances(self, profile: Array) -> bool:
        theirs, slack = self._their_chances, self.side.same * profile[0]
        start, stop = bisect_left(theirs[:, 0], profile[0] - slack), bisect_right(theirs[:, 0], profile[0] + slack)
        return bool((numpy.abs(theirs[start:stop] - profile).max(axis=1) <= slack).any())

    @cached_property
    def _their_chances(self) -> Array:
        given = (
            self._theirs[each.inputs[0]].value for each in self._theirs if each.op == "multinomial" and each.inputs
        )
        rows = (row for each in given if each is not None for row in samples.profiles(each))
        return numpy.array(sorted(rows, key=lambda row: row[0]))

    @cached_property
    def _is_decided(self) -> list[bool]:
        """Of each node, whether it holds whole numbers, or is made of those alone."""
        decided: list[bool] = []
        for node in self.side.nodes:
            is_whole = node.value is not None and node.value.dtype.kind != "f"
            is_rounded = node.op in ("round", "floor", "ceil", "sign")
            decided.append(is_whole or is_rounded or (bool(node.inputs) and all(decided[at] for at in node.inputs)))
        return decided

    def _last_result(self) -> list[Readout]:
        last = next((each for each in reversed(self.side.nodes) if each.inputs and each.value is not None), None)
        return [] if last is None or last.value is None else [Readout(last.place, last.index, last.value)]

    def _outcome(self, readouts: list[Readout]) -> Outcome:
        side, values = self.side, values_of(readouts)
        nodes, are_whole = [side.nodes[each.node] for each in readouts], readouts[0].value.dtype.kind != "f"
        # One element is as exact as the tensor that it is picked from, and a sum as its terms.
        sources = [each for each in {side.source_of(node) for node in nodes} if each.value is not None]
        terms = (each.value for it in sources for each in side.inputs(it) if each.value is not None and not it.is_use)
        size = max(closeness.largest(each) for each in (values, *(it.value for it in sources if it.value is not None)))
        size = min(size, 10 * closeness.largest(values))
        cancelled = ROUNDING * max((closeness.largest(each) for each in terms if each.size > values.size), default=0)
        slack = 0.0 if are_whole else side.same * size + min(cancelled, ROUNDING * 100)
        figures = self.printed.of(values, 2 * ROUNDING * size, are_whole=are_whole)
        return Outcome(readouts[0].place, side.source_of(nodes[0]).op, nodes, values, are_whole, slack, figures)
