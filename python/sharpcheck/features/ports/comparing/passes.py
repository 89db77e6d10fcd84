"""Compares the passes through a model that no loss depends on, such as those of evaluation and sampling.

Either program may make some that the other does not. Two correspond when their first layers get the same data.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product

from sharpcheck.features.ports.comparing.divergence import Divergence, DivergenceSearch, SearchSide
from sharpcheck.features.ports.comparing.matching import ValueIndex, distance
from sharpcheck.features.ports.recording.tape import ancestors
from sharpcheck.features.ports.records import Node, NodeKind

_MOST_TRIED = 16
_SLIP = 0.25
_LOSS = re.compile("_loss$|cross_entropy")


@dataclass(frozen=True)
class _Pass:
    last: Node
    """A use of weights that no later one depends on."""
    entries: list[Node]
    """The uses that it depends on, and that depend on no other."""
    data: list[Node]
    modes: frozenset[bool]
    is_new: bool
    """Its data is given to no layer of the other program."""


def divergence_in_passes(
    search: DivergenceSearch, ends: Sequence[int], original_ends: Sequence[int], *, trusts_data: bool
) -> Divergence | None:
    """`ends` are the losses. Without `trusts_data`, the two are not expected to have the same data."""
    port, original = search.port, search.original
    odd = _odd_passes(port, original, ends)
    odd_there = _odd_passes(original, port, original_ends) if odd else []
    pairs = [(one, other) for one in odd for other in odd_there if search.share_weights(one.last, other.last)]
    for one, other in pairs:
        if _have_same_data(one, other, port.same):
            return search.divergence([one.last.index], [other.last.index])
    # Passes on other data may have nothing to do with each other, unless no others are made in the same mode.
    has_other_modes = bool(pairs) and _side_modes(port, ends).isdisjoint(_side_modes(original, original_ends))
    for one, other in pairs:
        if not (one.is_new and other.is_new):
            continue
        if one.modes and other.modes and has_other_modes:
            return _in_modes(search, one, other)
        shapes = [[each.value.shape for each in side.data if each.value is not None] for side in (one, other)]
        # Where each makes just this one, a few rows left out are a slip, and not other batches or another log.
        is_alone = len(_side_entries(port, ends, one)) == len(_side_entries(original, original_ends, other)) == 1
        if trusts_data and (shapes[0] == shapes[1] or (is_alone and _lacks_a_few_rows(one, other, port.same))):
            found = (search.in_data(*entries) for entries in zip(one.entries, other.entries, strict=False))
            if divergence := next(filter(None, found), None):
                return divergence
    return _in_targets(search, ends, original_ends) if trusts_data else None


def _in_targets(search: DivergenceSearch, ends: Sequence[int], original_ends: Sequence[int]) -> Divergence | None:
    """One loss function, given the same predictions on both sides. Its reduction may be made up for in plain code."""

    def odd_losses(side: SearchSide, losses: Sequence[int]) -> list[Node]:
        found = (node for node in _untrained(side, losses) if _LOSS.search(node.op))
        odd = (node for node in found if node.kind is NodeKind.ACTIVATION and not side.counterpart(node))
        return list(islice(odd, _MOST_TRIED))

    for here, there in product(odd_losses(search.port, ends), odd_losses(search.original, original_ends)):
        if here.op == there.op and search.same_inputs(here, there) and (divergence := search.in_data(here, there)):
            return divergence
    return None


def _odd_passes(side: SearchSide, other: SearchSide, losses: Sequence[int]) -> list[_Pass]:
    """Those whose last layer gives something that the other program does not have."""
    nodes, trained = side.nodes, ancestors(side.nodes, losses)
    uses = [node for node in nodes if node.is_use]
    followed = ancestors(nodes, (index for node in uses for index in node.inputs))
    given = ValueIndex(data for node in other.nodes if node.is_use for data in other.inputs(node, NodeKind.DATA))
    has_use_above: list[bool] = []
    for node in nodes:
        has_use_above.append(any(has_use_above[at] or nodes[at].is_use for at in node.inputs))
    passes = []
    for last in uses:
        if last.index in trained or last.index in followed or side.counterpart(last) or side.is_rearranged(last):
            continue
        above = side.upstream([last.index])
        entries = [node for node in above if node.is_use and not has_use_above[node.index]]
        data = [each for entry in entries for each in side.inputs(entry, NodeKind.DATA)]
        modes = frozenset(mode for node in above if (mode := mode_of(node)) is not None)
        passes.append(_Pass(last, entries, data, modes, any(given.nearest(each)[0] > side.same for each in data)))
        if len(passes) == _MOST_TRIED:
            break
    return passes


def _side_entries(side: SearchSide, losses: Sequence[int], like: _Pass) -> list[Node]:
    """One for each pass that starts at the same layer, and that no loss depends on."""
    return [node for node in _untrained(side, losses) if node.is_use and node.weights == like.entries[0].weights]


def _lacks_a_few_rows(one: _Pass, other: _Pass, same: float) -> bool:
    """Whether the data of one is that of the other, cut short at either end."""
    values = [each.value for each in (*one.data, *other.data) if each.value is not None and each.value.ndim > 1]
    if not len(one.data) == len(other.data) == len(values) - 1 == 1:
        return False
    short, long = sorted(values, key=len)
    ends = long[: len(short)], long[-len(short) :]
    return len(short) >= (1 - _SLIP) * len(long) and any(distance(short, each) <= same for each in ends)


def _side_modes(side: SearchSide, losses: Sequence[int]) -> set[bool | None]:
    return {mode_of(node) for node in _untrained(side, losses)} - {None}


def _untrained(side: SearchSide, losses: Sequence[int]) -> list[Node]:
    trained = ancestors(side.nodes, losses)
    return [node for node in side.nodes if node.index not in trained]


def mode_of(node: Node) -> bool | None:
    """Whether a layer that has two modes ran in training mode."""
    settings = dict(node.settings)
    mode = settings.get("training", settings.get("train"))
    return None if mode is None or settings.get("p") == 0 or settings.get("dropout_p") == 0 else bool(mode)


def _have_same_data(one: _Pass, other: _Pass, same: float) -> bool:
    fewer, more = sorted((one.data, other.data), key=len)
    return bool(fewer) and all(any(distance(each.value, it.value) <= same for it in more) for each in fewer)


def _in_modes(search: DivergenceSearch, one: _Pass, other: _Pass) -> Divergence:
    def first_with_mode(side: SearchSide, found: _Pass, avoided: frozenset[bool]) -> Node:
        moded = [node for node in side.upstream([found.last.index]) if mode_of(node) is not None]
        return next((node for node in moded if mode_of(node) not in avoided), moded[0])

    return Divergence(
        first_with_mode(search.port, one, other.modes), first_with_mode(search.original, other, one.modes)
    )
