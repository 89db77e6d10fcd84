"""A replica must compute from its own live parameters."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import torch

from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.copies import WeightUse
from sharpcheck.features.replicas.drafts import DeviceDraft, draft_of
from sharpcheck.features.replicas.members import DeclaredMember
from sharpcheck.features.replicas.rounds import ReplicatedParameter, places_of
from sharpcheck.features.replicas.weights import TrackedWeight
from sharpcheck.model.findings import Code

_ADVICE = "Rebuild cached weights from the replica's own parameters, once it is on its device and after each copy."


def foreign_weights(
    uses: Collection[WeightUse],
    parameters: Sequence[ReplicatedParameter],
    reached: dict[DeclaredMember, set[ReplicatedParameter]],
    owner: Callable[[TrackedWeight], DeclaredMember | None],
    step: int,
) -> Iterator[DeviceDraft]:
    """`uses` went into one backward, which gave gradients to `reached`."""
    members = list(parameters[0].names)
    places = places_of(parameters) if uses else {}
    for use in sorted(uses, key=lambda each: (each.site.line, each.site.column, str(each.device), each.copy.weight.id)):
        there = [each for each in members if use.device in each.devices]
        member = use.inside if use.inside in members else there[0] if len(there) == 1 else None
        if member is None:
            continue
        with_grad = reached.get(member, ())
        idle = [each for each in parameters if each not in with_grad and each.of(member).twin.requires_grad]
        if use.copy.weight in places:
            parameter, holder = places[use.copy.weight]
            source = _from_a_replica(use, parameter, holder, member, parameter in idle)
        elif owner(use.copy.weight) is None and (stood_for := _stands_for(use, idle, member, member in reached)):
            parameter, source = stood_for, _from_elsewhere(use)
        else:
            continue
        if source:
            result = "gets no gradient" if parameter in idle else "gets a gradient that is not its own"
            message = f"{use.site.title} on {{devices}} computes from {source}, so the replica's {{parameter}} {result}"
            draft = draft_of(Code.FOREIGN_WEIGHTS, parameter.name, member, source, "its own")
            yield replace(draft, at=use.site, message=message, cause=use.copy.made_at, notes=(_ADVICE,), step=step)


def _from_a_replica(
    use: WeightUse, parameter: ReplicatedParameter, holder: DeclaredMember, member: DeclaredMember, is_idle: bool
) -> str | None:
    if not parameter.of(member).twin.requires_grad:
        return None
    if holder is not member:
        return f"the weights of the replica on {holder}" if use.copy.is_attached or is_idle else None
    # A detached copy beside the live weight is an anchor or a teacher, and a fresh one is a way to freeze it.
    if use.was_stale if use.copy.is_attached else is_idle and (use.was_cached or use.was_stale):
        return "an earlier copy of its weights" if use.was_stale else "a detached copy of its weights"
    return None


def _from_elsewhere(use: WeightUse) -> str:
    home = use.copy.weight.device
    return "weights of no replica" if home == use.device else f"another model's weights, from {home}"


def _stands_for(
    use: WeightUse, idle: list[ReplicatedParameter], member: DeclaredMember, took_part: bool
) -> ReplicatedParameter | None:
    """Another model may well run on the same device. It is wrong only in the place of a weight that lies idle."""
    weight, twin = use.copy.weight, use.copy.weight.twin()
    alike = [parameter for parameter in idle if parameter.of(member).twin.shape == weight.shape]
    is_involved = took_part or use.inside is member
    if twin is not None and (is_involved or use.was_cached or weight.device != use.device) and alike:
        values = closeness.cpu_copy(twin)
        is_distinctive = values.numel() > 1 and values.min() != values.max()
        for parameter in alike if is_distinctive else ():
            if torch.equal(parameter.of(member).values(), values):
                return parameter
    return next((each for each in alike if is_involved and weight.name in (each.names[member], "")), None)
