"""Replicas must start equal, and stay equal."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from sharpcheck.engine.checks import tensors
from sharpcheck.features.replicas import closeness, drift
from sharpcheck.features.replicas.faults import Fault, listed
from sharpcheck.features.replicas.members import Member
from sharpcheck.features.replicas.rounds import Round, Slot, Update
from sharpcheck.model import events
from sharpcheck.model.findings import Code

_OWN_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
_COPY_FIRST = "Build the model once, and copy its weights into each replica, as with load_state_dict()."


def unlike_parts(members: Sequence[Member], site: events.Site) -> Iterator[Fault]:
    """Parameters are paired by position, since a name may have the replica's number in it."""
    first, expected = members[0], _outline(members[0])
    for member in members[1:]:
        own = _outline(member)
        for index in range(max(len(own), len(expected))):
            (name, has), (other, should) = (
                each[index] if index < len(each) else ("", "absent") for each in (own, expected)
            )
            if has != should:
                message = f"the replica on {{devices}} is not built like that on {first}: "
                message += f"{{parameter}} is {has}, and there {should}"
                cause = member.parameters[name].weight.written_at if name else None
                yield Fault(
                    Code.REPLICAS_START_UNEQUAL, site, message, name or other, str(member), has, should, cause, step=1
                )
                break


def _outline(member: Member) -> list[tuple[str, str]]:
    places: dict[object, int] = {}
    outline = []
    for index, (name, held) in enumerate(member.parameters.items()):
        text = f"{tensors.dtype_name(held.twin.dtype)} {list(held.twin.shape)}"
        if (tied := places.setdefault(held.weight, index)) != index:
            text += f" tied to parameter {tied}"
        outline.append((name, text))
    return outline


def unequal_start(slot: Slot, first: Member, start: torch.Tensor) -> Iterator[Fault]:
    """It is those outside the majority that are at fault."""
    weights = {member: closeness.kept(slot.of(member).twin) for member in slot.names} | {first: start}

    def company(member: Member) -> tuple[int, bool]:
        return sum(closeness.within(each, weights[member], 0.0) for each in weights.values()), member is first

    usual = first if company(first)[0] * 2 >= len(weights) else max(weights, key=company)
    for member, own in weights.items():
        if not closeness.within(own, weights[usual], 0.0):
            weight = slot.of(member).weight
            # Weights are often drawn in a factory, and it is the line that calls it and moves the result that is wrong.
            site = weight.moved_at or weight.written_at
            fault = start_fault(slot.name, str(member), str(usual), own, weights[usual], site)
            other = slot.of(usual).weight.written_at
            note = f"The weights on {usual} come from {other.title} at {other.line_from(site)}."
            yield replace(fault, cause=weight.written_at, notes=(note, *fault.notes))


def start_fault(
    name: str, device: str, other: str, has: torch.Tensor, should: torch.Tensor, site: events.Site
) -> Fault:
    message = f"the replicas do not start equal: {{parameter}} on {{devices}} is not what it is on {other}"
    return Fault(Code.REPLICAS_START_UNEQUAL, site, message, name, device, has, should, None, (_COPY_FIRST,), 1)


def unequal_buffers(members: Sequence[Member]) -> dict[tuple[Member, str], tuple[torch.Tensor, torch.Tensor]]:
    """Each differing buffer, and the first replica's. A norm layer's statistics are each replica's own."""
    found = {}
    for member in members[1:]:
        for (name, own), first in zip(member.buffers.items(), members[0].buffers.values(), strict=False):
            if not name.endswith(_OWN_STATISTICS) and own.shape == first.shape:
                pair = closeness.kept(own), closeness.kept(first)
                if not closeness.within(*pair, 0.0):
                    found[member, name] = pair
    return found


def are_equal(
    previous: Round | None, member: Member, weights: torch.Tensor, other: Member | None, expected: torch.Tensor
) -> bool:
    """Rounding is no excuse for what optimizers with other options have done."""
    if previous is None:
        return closeness.within(weights, expected, 0.0)
    own, theirs = previous.updates.get(member), previous.updates.get(other)
    is_exact = own and theirs and own.optimizer and theirs.optimizer and _unlike_options(previous, member, theirs)
    allowed = 0.0 if is_exact else drift.allowance(previous, expected)
    return closeness.within(weights, closeness.stored_as(expected, previous.slot.dtype), allowed)


def is_copy_of(update: Update, weights: torch.Tensor, dtype: torch.dtype) -> bool:
    """Of what the update left, or of what has been made of that since. It may have been sent in half precision."""
    twin = update.weight.twin()
    sources = [update.after, *([] if twin is None else [closeness.kept(twin)])]
    ways = (dtype, torch.float16, torch.bfloat16)
    return any(closeness.within(weights, closeness.stored_as(each, way), 0.0) for each in sources for way in ways)


def missed_update(previous: Round, member: Member, weights: torch.Tensor) -> Fault | None:
    """The weights are as they were, although an update has changed them elsewhere, however little."""
    # A step that was handed out and then undone everywhere, as after a bad loss, is one that one device could undo.
    if member in previous.updates or member in previous.handed_to or previous.start is None:
        return None
    made = [each for each in previous.updates.values() if not is_copy_of(each, weights, previous.slot.dtype)]
    if not made or not previous.is_unchanged(member, weights):
        return None
    update = made[0]
    where = listed(each.device if each.member else f"a master copy on {each.device}" for each in made)
    message = f"the replicas part: {update.site.title} updates {{parameter}} on {where}, but not on {{devices}}"
    return _parted(previous, member, update.site, message, weights, update.after, None, ())


def other_weights(
    previous: Round, member: Member, weights: torch.Tensor, other: Member | None, expected: torch.Tensor
) -> Fault:
    slot = previous.slot
    own, theirs = previous.updates.get(member), previous.updates.get(other)
    site, cause = slot.of(member).weight.written_at, None
    notes: tuple[str, ...] = ()
    if own and theirs and not are_equal(previous, member, own.after, other, theirs.after):
        site, notes = own.site, _unlike_options(previous, member, theirs)
        if notes:
            cause = slot.of(member).weight.optimizer_at
        elif own.trace and theirs.trace and own.trace.site is not theirs.trace.site:
            cause = (own.trace if own.trace.processed else theirs.trace).site
    elif other and own and closeness.within(weights, own.after, 0.0):
        # This replica is as its update left it, so it is the other that was changed afterwards.
        site = slot.of(other).weight.written_at
    where = other or "the master copy"
    message = f"the replicas part: after {site.title}, {{parameter}} on {{devices}} is not what it is on {where}"
    return _parted(previous, member, site, message, weights, expected, cause, notes)


def _unlike_options(previous: Round, member: Member, theirs: Update) -> tuple[str, ...]:
    own = previous.updates.get(member)
    if own is None:
        return ()
    mine, other = (
        {"the optimizer": each.optimizer, "the number of updates": each.times} | each.options for each in (own, theirs)
    )
    return tuple(
        f"On {own.device}, {key} is {value}, and on {theirs.device} it is {other[key]}."
        for key, value in mine.items()
        if other.get(key, value) != value
    )


def _parted(
    previous: Round,
    member: Member,
    site: events.Site,
    message: str,
    has: torch.Tensor,
    should: torch.Tensor,
    cause: events.Site | None,
    notes: tuple[str, ...],
) -> Fault:
    return Fault(
        Code.REPLICAS_PART, site, message, previous.slot.name, str(member), has, should, cause, notes, previous.step
    )
