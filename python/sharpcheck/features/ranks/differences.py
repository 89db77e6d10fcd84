"""Finds how the ranks' tensors differ, and words the finding. Every rank comes to the same one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import torch

from sharpcheck.engine import numerics
from sharpcheck.engine.checks import values
from sharpcheck.engine.checks.comparison import Draft, snapshot
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.features.ranks import collectives
from sharpcheck.features.ranks.watched import Writes
from sharpcheck.features.replicas.settings import STATE, Setting, last_change
from sharpcheck.model import events
from sharpcheck.model.findings import Code

GRADIENT = "gradient"
"""Beside an optimizer's options: how much was done to the gradient that it was given, and the last such call."""

Difference: TypeAlias = tuple[int, Draft]
"""The first rank whose tensor is not that of rank 0, and how they differ."""


def difference_in(subject: str, tensor: torch.Tensor, may_round: bool) -> Difference | None:
    """A collective."""
    size = torch.distributed.get_world_size()
    gathered = [torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device) for _ in range(size)]
    collectives.all_gather(gathered, tensor.detach())
    return difference_among(subject, dict(enumerate(gathered)), may_round)


def difference_among(subject: str, by_rank: Mapping[int, torch.Tensor], may_round: bool) -> Difference | None:
    leader, first = next(iter(by_rank.items()))
    for rank, theirs in by_rank.items():
        gap = values.gap(theirs, first, values.Tolerance()) or (None if may_round else _any_gap(theirs, first))
        if gap is not None:
            sides = (f"{gap.torchsharp} on rank {rank}", f"{gap.pytorch}, as on rank {leader}")
            both = (snapshot(theirs), snapshot(first))
            return rank, Draft(Code.RANKS_PART, subject, *sides, rule=gap.rule, values=both)
    return None


def _any_gap(theirs: torch.Tensor, first: torch.Tensor) -> values.Gap | None:
    one, other = numerics.as_array(theirs), numerics.as_array(first)
    if (worst := numerics.worst_of(one, other, numerics.errors_of(one, other))) is None:
        return None
    rule = f"the largest difference is at {worst.index}: ranks must be equal bit for bit"
    return values.Gap(repr(worst.one), repr(worst.other), rule)


def for_weights(
    found: Sequence[Difference],
    writes: Mapping[int, Writes],
    settings: Mapping[int, Setting],
    noticed: events.Site,
    step: int | None,
) -> list[Draft]:
    """`writes` are those of the first parameter that differs. The first that the two ranks did not share is wrong."""
    leader, rank, what = min(writes), found[0][0], _subjects(found)
    ours, theirs = writes[leader], writes[rank]
    shared = next((at for at, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0][1] != pair[1][1]), None)
    shared = min(len(ours), len(theirs)) if shared is None else shared
    site, message = noticed, f"at {noticed.title}, ranks {leader} and {rank} differ in {what}"
    if not shared == len(ours) == len(theirs):
        writer, other = (rank, leader) if shared < len(theirs) else (leader, rank)
        if shared < min(len(ours), len(theirs)) and len(theirs) < len(ours):
            writer, other = other, writer
        site = writes[writer][shared][0]
        if any(each is site for each, _ in writes[other][shared:]):
            message = f"after {site.title}, ranks {leader} and {rank} differ in {what}"
        else:
            message = f"{site.title} changes {what} on rank {writer}, and not on rank {other}"
    advice = "Every rank must change its weights in the same way, from the averaged gradients alone."
    unlike = unlike_options(settings)
    first, *others = _worded(found, site, message, *list(unlike.values())[:1], advice, step=step)
    changes = [each.changes for each in settings.values()]
    others_at = [key for key in (GRADIENT, STATE) if len({each[key][1] for each in changes if key in each}) > 1]
    cause = last_change(unlike or others_at[:1], *changes)
    return [replace(first, cause=cause), *others]


def unlike_options(settings: Mapping[int, Setting]) -> dict[str, str]:
    """A sentence for each option of the optimizers that differs."""
    leader = min(settings)
    first = settings[leader].options
    return {
        key: f"On rank {rank}, {key} is {value}, and on rank {leader} it is {first[key]}."
        for rank, each in settings.items()
        for key, value in each.options.items()
        if first.get(key, value) != value
    }


def for_grads(
    found: Sequence[Difference], unhooked: tuple[str, events.Site] | None, idle: str | None, backward: events.Site
) -> list[Draft]:
    """`unhooked` is a parameter that has lost its hook, with the call that did it. `idle` got no gradient."""
    outcome = f"ranks 0 and {found[0][0]} get different gradients"
    if unhooked is not None:
        name, site = unhooked
        advice = (
            "Write to a parameter with copy_(), which keeps its hook."
            if meaning_of(site).is_in_place
            else "Move and load the model before it is wrapped."
        )
        message = f"{site.title} drops the hook that averages the gradient of {name}, so {outcome}"
        return _worded(
            found, site, message, f"They first differ in {backward.title} at {backward.line_from(site)}.", advice
        )
    if idle is not None:
        advice = "If a step may leave some parameters out, wrap the model with findUnusedParameters: true."
        return _worded(found, backward, f"{idle} gets no gradient, so the averaging never ends, and {outcome}", advice)
    return _worded(found, backward, f"after {backward.title}, {outcome} in {_subjects(found)}")


def _worded(
    found: Sequence[Difference], site: events.Site, message: str, *notes: str, step: int | None = None
) -> list[Draft]:
    first, *others = (draft for _, draft in found)
    return [replace(first, at=site, message=message, notes=notes, step=step), *others]


def _subjects(found: Sequence[Difference]) -> str:
    more = len(found) - 1
    return found[0][1].subject + (f" and {more} more" if more else "")
