"""A replica must compute from its own live parameters."""

from collections.abc import Callable, Collection, Iterator, Sequence

import torch

from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.copies import Use
from sharpcheck.features.replicas.faults import Fault
from sharpcheck.features.replicas.members import Member
from sharpcheck.features.replicas.rounds import Slot
from sharpcheck.features.replicas.weights import Weight
from sharpcheck.model.findings import Code

_ADVICE = "Rebuild cached weights from the replica's own parameters, once it is on its device and after each copy."


def foreign_weights(
    uses: Collection[Use],
    slots: Sequence[Slot],
    reached: dict[Member, set[Slot]],
    owner: Callable[[Weight], Member | None],
    step: int,
) -> Iterator[Fault]:
    """`uses` went into one backward, which gave grads to `reached`."""
    members = list(slots[0].names)
    cells = {slot.of(member).weight: (slot, member) for slot in slots for member in members} if uses else {}
    for use in sorted(uses, key=lambda each: (each.site.line, each.site.column, str(each.device), each.copy.weight.id)):
        there = [each for each in members if use.device in each.devices]
        member = use.inside if use.inside in members else there[0] if len(there) == 1 else None
        if member is None:
            continue
        idle = [each for each in slots if each not in reached.get(member, ()) and each.of(member).twin.requires_grad]
        if use.copy.weight in cells:
            slot, holder = cells[use.copy.weight]
            source = _from_a_replica(use, slot, holder, member, slot in idle)
        elif owner(use.copy.weight) is None and (stood_for := _stands_for(use, idle, member, member in reached)):
            slot, source = stood_for, _from_elsewhere(use)
        else:
            continue
        if source:
            outcome = "gets no grad" if slot in idle else "gets a grad that is not its own"
            message = (
                f"{use.site.title} on {{devices}} computes from {source}, so the replica's {{parameter}} {outcome}"
            )
            cause = use.copy.made_at
            yield Fault(
                Code.FOREIGN_WEIGHTS,
                use.site,
                message,
                slot.name,
                str(member),
                source,
                "its own",
                cause,
                (_ADVICE,),
                step,
            )


def _from_a_replica(use: Use, slot: Slot, holder: Member, member: Member, is_idle: bool) -> str | None:
    if not slot.of(member).twin.requires_grad:
        return None
    if holder is not member:
        return f"the weights of the replica on {holder}" if use.copy.is_attached or is_idle else None
    # A detached copy beside the live weight is an anchor or a teacher, and a fresh one is a way to freeze it.
    if use.was_stale if use.copy.is_attached else is_idle and (use.was_cached or use.was_stale):
        return "an earlier copy of its weights" if use.was_stale else "a detached copy of its weights"
    return None


def _from_elsewhere(use: Use) -> str:
    home = use.copy.weight.device
    return "weights of no replica" if home == use.device else f"another model's weights, from {home}"


def _stands_for(use: Use, idle: list[Slot], member: Member, took_part: bool) -> Slot | None:
    """Another model may well run on the same device. It is a fault only in the place of a weight that lies idle."""
    weight, twin = use.copy.weight, use.copy.weight.twin()
    alike = [slot for slot in idle if slot.of(member).twin.shape == weight.shape]
    is_involved = took_part or use.inside is member
    if twin is not None and (is_involved or use.was_cached or weight.device != use.device) and alike:
        values = closeness.kept(twin)
        is_telling = values.numel() > 1 and values.min() != values.max()
        for slot in alike if is_telling else ():
            if torch.equal(closeness.kept(slot.of(member).twin), values):
                return slot
    return next((slot for slot in alike if is_involved and weight.name in (slot.names[member], "")), None)
