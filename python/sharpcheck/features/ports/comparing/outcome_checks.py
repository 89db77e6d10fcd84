"""Compares what the two programs read out of their tensors: predictions, tokens, scores and metrics.

A difference takes a result on each side that the other lacks. One side may stop earlier and go on in plain code, or
log more. What the two print then decides, and if that cannot, the port is unchecked.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import TypeAlias, TypeVar

import numpy

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.numerics import errors_of
from sharpcheck.features.ports import closeness
from sharpcheck.features.ports.comparing import weight_checks, wording
from sharpcheck.features.ports.comparing.both_steps import BothSteps, CannotCompare
from sharpcheck.features.ports.comparing.divergence import ROUNDING, SAME, Divergence
from sharpcheck.features.ports.comparing.faint import jump, other_number
from sharpcheck.features.ports.comparing.half_precision import HalfPrecisionSearch
from sharpcheck.features.ports.comparing.locating import Locator, is_same_call, loop_around
from sharpcheck.features.ports.comparing.matching import size_of
from sharpcheck.features.ports.comparing.outcomes import Outcome, Outcomes, are_among, values_of
from sharpcheck.features.ports.comparing.printed import Figure, listed
from sharpcheck.features.ports.recording.calls import DECISIONS
from sharpcheck.features.ports.recording.tape import ancestors
from sharpcheck.features.ports.records import Location, Node, NodeKind
from sharpcheck.model.findings import Code

_MOST_TRIED = 16
_PRINTED_NOISE = 5
_JUMP = 3
_FIRST_CALLS = 1000
_LARGEST_COUNT = 1e5

Each = TypeVar("Each")
Two: TypeAlias = tuple[Each, Each]


def may_differ(both: BothSteps) -> bool:
    """Told without the original's nodes, which cost more than a step of training."""
    port, original = (values_of(side.readouts) for side in both.sides)
    slack = SAME * min(closeness.largest(port), closeness.largest(original), 1)
    return not (are_among(port, original, slack) and are_among(original, port, slack)) and port.size * original.size > 0


class OutcomeCheck:
    def __init__(self, both: BothSteps) -> None:
        self._both, search = both, both.search_by_rows
        port = Outcomes("port", both.port, search.port, search.original.nodes)
        original = Outcomes("original", both.original, search.original, search.port.nodes)
        self._sides = port, original
        self._odd = (
            [each for each in port.all if not port.is_read_by(each, original)],
            [each for each in original.all if not original.is_read_by(each, port)],
        )
        self.ends = [each.nodes[-1].index for each in port.all]
        """The port's last results, or the one that differs."""
        self.first_wrong: int | None = None
        self.count = sum(each.values.size for each in port.all)
        self.warning: list[Draft] | None = None

    def in_training(self) -> list[Draft] | None:
        """Either program may log what it likes. So two figures must be made in much the same way, of the same."""
        for pair in self._rivals():
            if self._are_one_figure(pair):
                return self._finding(*self._first_of(pair), pair)
        return None

    def in_prediction(self) -> list[Draft] | None:
        """Raises CannotCompare where something is left that could not be matched."""
        for side in self._sides:
            if not side.all:
                raise CannotCompare(f"the {side.name} never trains, and computes nothing that could be compared")
        if ends := self._first_lost_grounds():
            return self._finding(*ends, next(self._rivals(), None))
        if pair := next(self._rivals(), None):
            return self._finding(*self._first_of(pair), pair)
        if found := self._in_numbers_of_results(0) or self._in_numbers_of_results(1):
            return found
        if faint := self._in_faint_mistakes():
            return faint
        if self._both.port.has_lost_readouts or self._both.original.has_lost_readouts:
            raise CannotCompare("the programs read out more than can be kept. Compare them on less input")
        self._account_for(0)
        self._account_for(1)
        self._account_for_print()
        return None

    @cached_property
    def _missing(self) -> Two[list[Figure]]:
        """The figures that each prints and the other does not."""
        port, original = self._sides
        slack = max((each.slack for each in (*port.all, *original.all)), default=0) * ROUNDING / SAME
        share = _PRINTED_NOISE * port.side.same
        return (
            port.printed.missing_from(original.printed, share, slack),
            original.printed.missing_from(port.printed, share, slack),
        )

    @cached_property
    def _print_alike(self) -> bool:
        """Whether they print something, and one prints nothing that the other does not."""
        port, original = (side.printed for side in self._sides)
        if port.fractions and original.fractions:
            return not all(any(each.rounding for each in missing) for missing in self._missing)
        return bool(port.has_words_of(original))

    def _is_echoed(self, at: int, outcome: Outcome) -> bool:
        """Whether the other program prints these numbers too, however it comes by them."""
        if outcome.are_whole:
            return bool(outcome.figures and self._sides[1 - at].printed.of(outcome.values, 0, are_whole=True))
        return bool(outcome.figures) and set(outcome.figures).isdisjoint(self._missing[at])

    def _first_lost_grounds(self) -> Two[Node] | None:
        port, original = (each.side.others for each in self._sides)
        for here, there in product(*(each.lost_grounds[:_MOST_TRIED] for each in self._sides)):
            # Only one of the two may pad its batch.
            if here.op == there.op or bool(port.share_of(here)) == bool(original.share_of(there)):
                return here, there
        return None

    def _rivals(self) -> Iterator[Two[Outcome]]:
        pairs = product(self._odd[0][:_MOST_TRIED], self._odd[1][:_MOST_TRIED])
        likely = sorted(
            pairs, key=lambda it: (it[0].are_whole != it[1].are_whole, it[0].values.size != it[1].values.size)
        )
        return (pair for pair in likely if self._are_rivals(*pair))

    def _are_rivals(self, one: Outcome, other: Outcome) -> bool:
        port, original = self._sides
        lost, is_same_size = (port.lost_in(one), original.lost_in(other)), one.values.size == other.values.size
        if one.figures and other.figures:
            # What is printed may be too coarse to show a difference, or show the same numbers in another order.
            is_as_near = is_same_size and (all(lost) or one.is_within(other.values))
            return not (self._is_echoed(0, one) or self._is_echoed(1, other)) or is_as_near
        if one.are_whole and other.are_whole:
            return is_same_size and (bool(lost[0]) == bool(lost[1]) or one.op == other.op)
        if not all(lost):
            return False
        regions = port.region_of(lost[0]), original.region_of(lost[1])
        if all(any(each.is_use for each in region) for region in regions):
            return True
        if self._is_echoed(0, one) or self._is_echoed(1, other) or _are_sum_and_mean(one, other, self._sides):
            return False
        is_same_kind = one.are_whole == other.are_whole or {one.op, other.op} == {"sum", "mean"}
        return is_same_kind and (is_same_size or not self._print_alike)

    def _are_one_figure(self, pair: Two[Outcome]) -> bool:
        port, given, ops = self._sides[0].side, [], []
        for side, outcome, losses in zip(self._sides, pair, self._both.losses, strict=True):
            region, trained = side.region_of(outcome.nodes), ancestors(side.side.nodes, losses)
            if any(each.is_use or each.is_older or each.index in trained for each in region):
                return False
            inputs = [each for node in region for each in side.side.inputs(node, NodeKind.ACTIVATION)]
            given.append([each for each in inputs if each not in region] or [side.side.source_of(outcome.nodes[0])])
            ops.append(Counter(each.op.replace("sum", "mean") for each in region if not port.moves(each)))
        is_alike = max((ops[0] - ops[1]).total(), (ops[1] - ops[0]).total()) <= 1
        # Two single numbers that have no call in common are rather two figures.
        is_alike &= bool(ops[0] & ops[1]) or pair[0].values.size > 1
        is_same_size = pair[0].values.size == pair[1].values.size
        return is_alike and is_same_size and any(port.are_same(*each) for each in product(*given))

    def _first_of(self, pair: Two[Outcome]) -> Two[Node]:
        """The first of their readouts that differ."""
        one, other = pair
        size = min(one.values.size, other.values.size)
        differs = errors_of(one.values[:size], other.values[:size]) > one.slack
        at = int(differs.argmax()) if differs.any() else size
        here, there = (
            _node_at(each, at) if one.values.size == other.values.size else (*side.lost_in(each), _node_at(each, at))[0]
            for side, each in zip(self._sides, pair, strict=True)
        )
        return here, there

    def _finding(self, here: Node, there: Node, pair: Two[Outcome] | None) -> list[Draft]:
        self.ends = [here.index]
        found = self._in_faint_mistakes() if self._both.rounding > closeness.FLOAT32_EPS else None
        found = found or self._located(here, there, self._sides[0].side.same)
        if pair is not None and pair[0].place is not None:
            subject = f"read out at line {pair[0].place.line}"
            found.append(wording.of_values(found[0].code, subject, pair[0].values, pair[1].values))
        return found

    def _located(self, here: Node, there: Node, same: float) -> list[Draft]:
        both, locator = self._both, Locator(self._both, here, there, same)
        divergence = locator.divergence()
        self.first_wrong = (divergence.port or here).index
        # A right port may keep its weights in another form, so they are blamed only for results that differ.
        if found := weight_checks.set_starts(both, among=locator.suspects):
            return found
        if found := weight_checks.unpaired_at(both, divergence.port, divergence.original):
            return found
        self._require_more_than_rounding(divergence, locator.end)
        found = both.finding_at(divergence)
        if both.port.is_tape_full and divergence.port is not None and divergence.port.is_older:
            found[0].notes += ("The calls before it were too many to keep, so the mistake may be among them.",)
        return found

    def _require_more_than_rounding(self, divergence: Divergence, end: Node) -> None:
        """It grows from layer to layer, and can tip a choice."""
        here, there, side = divergence.port, divergence.original, self._sides[0].side
        if here is None or there is None or not is_same_call(here, there):
            return
        before = max((side.others.nearest(each)[0] for each in side.inputs(here, NodeKind.ACTIVATION)), default=0)
        if here.op in DECISIONS and before and side.others.fit_of(side.inputs(here)[0]) == 1:
            cause = f"tips this {here.op}() the other way"
        elif side.others.nearest(here)[0] < _JUMP * before and (gap := side.others.nearest(end)[0]) < _JUMP * side.same:
            cause = f"may have put the results {gap:.1e} apart"
        else:
            return
        raise CannotCompare(f"rounding {cause}. Compare the two programs in a finer dtype", here.place)

    def _in_faint_mistakes(self) -> list[Draft] | None:
        """The outcomes may be no further apart than rounding could put them. The call with the mistake shows more."""
        both = self._both
        if all(side.is_exact for side in self._sides):
            return None
        divergence = other_number(both)
        if divergence is None and both.rounding > closeness.FLOAT32_EPS:
            ends, ends_there = ([node.index for each in side.all for node in each.nodes] for side in self._sides)
            if sudden := jump(both, ends):
                return self._located(*sudden)
            search = HalfPrecisionSearch(both, (ends, ends_there), _FIRST_CALLS)
            divergence = search.in_data() or search.between_layers()
        self.first_wrong = divergence.port.index if divergence and divergence.port else None
        return both.finding_at(divergence) if divergence else None

    def _in_numbers_of_results(self, at: int) -> list[Draft] | None:
        """One program reads out all that the other does on a line, and goes on to compute more."""
        side, other = self._sides[at], self._sides[1 - at]
        for more, fewer in product(self._odd[at], other.all):
            if fewer.values.size >= more.values.size or fewer.are_whole != more.are_whole:
                continue
            if self._is_echoed(at, more) or not fewer.is_within(more.values):
                continue
            lost = [*side.lost_in(more), *(side.lost_grounds if more.are_whole else ())]
            if side.has_own_pass(lost) or (lost and more.figures and fewer.figures):
                pair = (fewer, more) if at else (more, fewer)
                counts = [str(each.values.size) for each in pair]
                message = (
                    f"this line reads out {wording.count(pair[0].values.size, 'result')}, and the original {counts[1]}"
                )
                notes = [f"The {other.name} does not compute the others. Those that both have agree."]
                draft = Draft(Code.PORT_RESULTS, "results", *counts)
                places = [each.place for each in pair]
                return wording.finding([draft], message, places, cause=self._loop_of(pair[0]), notes=notes)
        return None

    def _loop_of(self, outcome: Outcome) -> Location | None:
        """The one that reads it out piece by piece, or else makes its choices."""
        above = self._sides[0].side.upstream([outcome.nodes[-1].index])
        choices = Counter(each.place for each in above if each.op in DECISIONS)
        repeated = [outcome.place] if len(outcome.nodes) > 1 else [each for each in choices if choices[each] > 1]
        return next(filter(None, map(loop_around, filter(None, repeated))), None)

    def _account_for(self, at: int) -> None:
        """For what only this side reads out."""
        side, other = self._sides[at], self._sides[1 - at]
        has_words = side.printed.has_words_of(other.printed)
        is_mutual = any(not each.is_flag for each in self._odd[1 - at])
        for outcome in (each for each in self._odd[at] if not self._is_echoed(at, each)):
            lost, here = side.lost_in(outcome), self._place_in_port(at, outcome)
            what = f"what the {side.name} reads out{wording.at_line(outcome.place)}"
            if side.has_own_pass([*lost, *(side.lost_grounds if outcome.are_whole else ())]):
                raise CannotCompare(f"the {other.name} computes nothing like {what}, so that is not compared", here)
            if outcome.is_flag:
                continue
            is_longer = any(each.are_whole and each.is_within(outcome.values) for each in other.all)
            is_contested = is_mutual and outcome.figures and self._missing[1 - at]
            goes_on = (is_mutual and lost) or (has_words is False and outcome.are_whole and is_longer)
            if is_contested or (goes_on and not self._print_alike):
                reason = f"{what} could not be matched with any tensor of the {other.name}'s, or with what that prints"
                raise CannotCompare(reason, here)
            if outcome.figures or (lost and not has_words and not outcome.are_whole):
                message = f"{what} is not read out by the {other.name}, and is not compared"
                draft = Draft(Code.PORT_EXTRA, "read out", *(("no", "yes") if at else ("yes", "no")))
                self.warning = self.warning or wording.finding([draft], message, (here, outcome.place if at else None))

    def _account_for_print(self) -> None:
        """For what plain code makes of the tensors."""
        shown = {figure for side in self._sides for each in side.all for figure in each.figures}
        missing = [[each for each in side if each.rounding or each in shown] for side in self._missing]
        port, original = (side.printed for side in self._sides)
        is_parallel = len(port.figures) == len(original.figures) or len(port.fractions) == len(original.fractions)
        if len(port.figures) == len(original.figures) and any(missing):
            missing = list(self._missing)
        if all(missing) and (is_parallel or not shown.isdisjoint(missing[0] + missing[1])):
            raise CannotCompare(
                f"the tensors agree, but the port prints {listed(missing[0])} and the original {listed(missing[1])}. "
                "Check what the two do with the numbers that they read out",
                self._sides[0].all[-1].place,
            )

    def _place_in_port(self, at: int, outcome: Outcome) -> Location | None:
        return (self._odd[0] or self._sides[0].all)[-1].place if at else outcome.place


def _node_at(outcome: Outcome, element: int) -> Node:
    ends = numpy.cumsum([0 if each.value is None else each.value.size for each in outcome.nodes])
    return outcome.nodes[min(int(numpy.searchsorted(ends, element, side="right")), len(ends) - 1)]


def _are_sum_and_mean(one: Outcome, other: Outcome, sides: Two[Outcomes]) -> bool:
    """One program divides by the count in plain code."""
    if not one.values.size == other.values.size == len(one.nodes) == len(other.nodes):
        return False
    small, large = sorted((one.values, other.values), key=closeness.largest)
    counts = numpy.round(large / numpy.where(small == 0, 1, small))
    # A loss may leave out some of its terms, so only a plain mean tells its count.
    for outcome, side in zip((one, other), (each.side for each in sides), strict=True):
        if outcome.op == "mean" and all(side.source_of(each).inputs for each in outcome.nodes):
            counts = numpy.array([size_of(side.inputs(side.source_of(each))[0]) for each in outcome.nodes])
    are_counts = ((counts > 1) | (large == 0)).all() and counts.max() < _LARGEST_COUNT
    return bool(are_counts and numpy.allclose(small * counts, large, 10 * ROUNDING))
