"""Replicas must stay equal from one update to the next."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from sharpcheck.features.replicas import closeness, drift
from sharpcheck.features.replicas.drafts import DeviceDraft, draft_of, listed
from sharpcheck.features.replicas.members import DeclaredMember
from sharpcheck.features.replicas.rounds import ReplicaUpdate, Round
from sharpcheck.features.replicas.settings import STATE, last_change
from sharpcheck.model.findings import Code


def are_equal(
    previous: Round | None,
    member: DeclaredMember,
    weights: torch.Tensor,
    other: DeclaredMember | None,
    expected: torch.Tensor,
) -> bool:
    """No rounding is allowed where the optimizers had different options."""
    if previous is None:
        return closeness.within(weights, expected)
    own, theirs = previous.updates.get(member), previous.updates.get(other)
    is_exact = own and theirs and own.optimizer and theirs.optimizer and _unlike_options(own, theirs)
    allowed = 0.0 if is_exact else drift.allowance(previous, expected)
    return closeness.within(weights, closeness.stored_as(expected, previous.parameter.twin.dtype), allowed)


def is_copy_of(update: ReplicaUpdate, weights: torch.Tensor, dtype: torch.dtype) -> bool:
    """Of what the update left, or of what has been made of that since. It may have been sent in half precision."""
    twin = update.weight.twin()
    sources = [update.after, *([] if twin is None else [closeness.cpu_copy(twin)])]
    ways = (dtype, torch.float16, torch.bfloat16)
    return any(closeness.within(weights, closeness.stored_as(each, way)) for each in sources for way in ways)


def missed_update(previous: Round, member: DeclaredMember, weights: torch.Tensor) -> DeviceDraft | None:
    """The weights are as they were, although an update has changed them elsewhere, however little."""
    # A step that was handed out and then undone everywhere, as after a bad loss, is one that one device could undo.
    if member in previous.updates or member in previous.handed_to or previous.start is None:
        return None
    made = [each for each in previous.updates.values() if not is_copy_of(each, weights, previous.parameter.twin.dtype)]
    if not made or not previous.is_unchanged(member, weights):
        return None
    update, weight = made[0], previous.parameter.of(member).weight
    # One with no optimizer of its own has missed the handing out.
    last_given = weight.written_at if weight.version and weight.written_at is not update.site else None
    cause = None if weight.optimizer_at else previous.parameter.handed_at or last_given
    where = listed(each.device if each.member else f"a master copy on {each.device}" for each in made)
    message = f"the replicas diverge: {update.site.title} updates {{parameter}} on {where}, but not on {{devices}}"
    return _diverged(previous, member, weights, update.after, at=update.site, message=message, cause=cause)


def other_weights(
    previous: Round, member: DeclaredMember, weights: torch.Tensor, other: DeclaredMember | None, expected: torch.Tensor
) -> DeviceDraft:
    parameter = previous.parameter
    own, theirs = previous.updates.get(member), previous.updates.get(other)
    site, cause = parameter.of(member).weight.written_at, None
    notes: tuple[str, ...] = ()
    if own and theirs and not are_equal(previous, member, own.after, other, theirs.after):
        site, notes = own.site, _unlike_options(own, theirs)
        has_same_grad = own.grad is not None and theirs.grad is not None and closeness.within(own.grad, theirs.grad)
        if notes or has_same_grad:
            keys = [key for key, value in own.options.items() if theirs.options.get(key, value) != value]
            cause = last_change(keys or [STATE], own.changes, theirs.changes)
        elif own.lineage and theirs.lineage and (own.lineage.processed or own.lineage.site is not theirs.lineage.site):
            cause = (own.lineage if own.lineage.processed else theirs.lineage).site
    elif other and own and closeness.within(weights, own.after):
        # This replica is as its update left it, so it is the other that was changed afterwards.
        site = parameter.of(other).weight.written_at
    where = f"the one on {other}" if other else "the master copy"
    message = f"the replicas diverge: after {site.title}, {{parameter}} on {{devices}} differs from {where}"
    return _diverged(previous, member, weights, expected, at=site, message=message, cause=cause, notes=notes)


def unequal_at_end(last: Round, members: Sequence[DeclaredMember], now: torch.Tensor) -> Iterator[DeviceDraft]:
    """Once training is over, the program may change a replica as it likes, such as by loading a checkpoint."""
    leading = last.leading
    for member in members:
        if member in last.handed_to:
            continue
        weights = last.parameter.of(member).values()
        own = [weights, *([last.updates[member].after] if member in last.updates else [])]
        if missed := missed_update(last, member, weights):
            yield missed
        elif not any(
            are_equal(last, member, one, leading.member, other) for one in own for other in (leading.after, now)
        ):
            yield other_weights(last, member, weights, leading.member, leading.after)


def _unlike_options(own: ReplicaUpdate, theirs: ReplicaUpdate) -> tuple[str, ...]:
    mine, other = (
        {"the optimizer": each.optimizer, "the number of updates": each.times} | each.options for each in (own, theirs)
    )
    return tuple(
        f"On {own.device}, {key} is {value}, and on {theirs.device} it is {other[key]}."
        for key, value in mine.items()
        if other.get(key, value) != value
    )


def _diverged(
    previous: Round, member: DeclaredMember, has: torch.Tensor, should: torch.Tensor, **fields: Any
) -> DeviceDraft:
    return draft_of(Code.REPLICAS_PART, previous.parameter.name, member, has, should, step=previous.step, **fields)
