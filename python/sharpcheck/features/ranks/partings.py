"""Finds how the ranks' tensors differ, and words the finding. Every rank comes to the same one."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from sharpcheck.engine.checks import values
from sharpcheck.engine.checks.comparison import Draft, snapshot
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.features.ranks import collectives
from sharpcheck.features.ranks.watched import Told, site_from
from sharpcheck.model import events
from sharpcheck.model.findings import Code

type Writes = Sequence[Sequence[tuple[Told, int]]]
"""For each rank, those of one parameter."""


@dataclass(frozen=True)
class Parting:
    index: int
    """Of the parameter."""
    rank: int
    """The first that differs from rank 0."""
    draft: Draft


@dataclass(frozen=True)
class Blame:
    site: events.Site
    message: str
    notes: tuple[str, ...]


def parting_in(index: int, subject: str, tensor: torch.Tensor, size: int, may_round: bool) -> Parting | None:
    """A collective."""
    gathered = [torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device) for _ in range(size)]
    collectives.all_gather(gathered, tensor.detach())
    first = gathered[0]
    for rank, theirs in enumerate(gathered):
        gap = values.gap(theirs, first, values.Tolerance()) or (None if may_round else _any_gap(theirs, first))
        if gap is not None:
            sides = (f"{gap.torchsharp} on rank {rank}", f"{gap.pytorch}, as on rank 0")
            both = (snapshot(theirs), snapshot(first))
            return Parting(index, rank, Draft(Code.RANKS_PART, subject, *sides, rule=gap.rule, values=both))
    return None


def _any_gap(theirs: torch.Tensor, first: torch.Tensor) -> values.Gap | None:
    error = (theirs - first).abs().nan_to_num(0).cpu().flatten()
    if not error.any():
        return None
    worst = int(error.argmax())
    numbers = [repr(each.flatten()[worst].item()) for each in (theirs, first)]
    place = values.index_at(worst, first.shape)
    return values.Gap(numbers[0], numbers[1], f"the furthest off is at {place}: ranks must be equal bit for bit")


def for_weights(partings: Sequence[Parting], writes: Writes, noticed: events.Site) -> Blame:
    """`writes` are those of the first parting's parameter. The first that the two ranks did not share is at fault."""
    rank, what = partings[0].rank, _subjects(partings)
    ours, theirs = writes[0], writes[rank]
    shared = next((at for at, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0][1] != pair[1][1]), None)
    shared = min(len(ours), len(theirs)) if shared is None else shared
    rule = ("Every rank must change its weights in the same way, from the averaged grads alone.",)
    if shared == len(ours) == len(theirs):
        return Blame(noticed, f"by {noticed.title}, ranks 0 and {rank} have come to differ in {what}", rule)
    writer, other = (rank, 0) if shared < len(theirs) else (0, rank)
    site = site_from(writes[writer][shared][0])
    if any(tuple(each[:2]) == (site.line, site.column) for each, _ in writes[other][shared:]):
        return Blame(site, f"after {site.title}, ranks 0 and {rank} differ in {what}", rule)
    return Blame(site, f"{site.title} changes {what} on rank {writer}, and not on rank {other}", rule)


def for_grads(
    partings: Sequence[Parting], unhooked: tuple[str, Told] | None, idle: str | None, backward: events.Site
) -> Blame:
    """`unhooked` is a parameter that has lost its hook, with the call that did it. `idle` is one that got no grad."""
    outcome = f"ranks 0 and {partings[0].rank} get different grads"
    if unhooked is not None:
        name, site = unhooked[0], site_from(unhooked[1])
        advice = (
            "Write to a parameter with copy_(), which keeps its hook."
            if meaning_of(site).is_in_place
            else "Move and load the model before it is wrapped."
        )
        noticed = f"They part in {backward.title} at {backward.line_from(site)}."
        return Blame(
            site, f"{site.title} drops the hook that averages the grad of {name}, so {outcome}", (noticed, advice)
        )
    if idle is not None:
        advice = "If a step may leave some parameters out, wrap the model with findUnusedParameters: true."
        return Blame(backward, f"{idle} gets no grad, so the averaging never ends, and {outcome}", (advice,))
    return Blame(backward, f"after {backward.title}, {outcome} in {_subjects(partings)}", ())


def _subjects(partings: Sequence[Parting]) -> str:
    more = len(partings) - 1
    return partings[0].draft.subject + (f" and {more} more" if more else "")
