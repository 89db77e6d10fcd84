"""Replicas must start out alike: the same parameters, with the same values, each on its own device."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import torch

from sharpcheck.engine.checks import tensors
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.features.replicas import closeness, placement
from sharpcheck.features.replicas.drafts import DeviceDraft, draft_of
from sharpcheck.features.replicas.members import DeclaredMember
from sharpcheck.features.replicas.rounds import ReplicatedParameter
from sharpcheck.features.replicas.weights import TrackedWeight
from sharpcheck.model import events
from sharpcheck.model.findings import Code

BufferPairs: TypeAlias = dict[tuple[DeclaredMember, str], tuple[torch.Tensor, torch.Tensor]]

_OWN_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
_COPY_FIRST = "Build the model once, and copy its weights into each replica, as with load_state_dict()."


def paired(members: Sequence[DeclaredMember]) -> list[ReplicatedParameter]:
    """Tied parameters count as one."""
    distinct: dict[TrackedWeight, ReplicatedParameter] = {}
    for names in zip(*(member.parameters for member in members), strict=True):
        parameter = ReplicatedParameter(dict(zip(members, names, strict=True)))
        distinct.setdefault(parameter.of(members[0]).weight, parameter)
    return list(distinct.values())


def unready(members: Sequence[DeclaredMember], site: events.Site) -> Iterator[DeviceDraft]:
    """All that would be wrong if training began now."""
    yield from placement.shared(members, "replica", by_storage=True)
    if unlike := list(unlike_parts(members, site)):
        yield from unlike
        return
    for parameter in paired(members):
        yield from unequal_start(parameter, members[0], parameter.of(members[0]).values())
    yield from placement.crowded(members, "replica")


def unlike_parts(members: Sequence[DeclaredMember], site: events.Site) -> Iterator[DeviceDraft]:
    """Parameters are paired by position, since a name may have the replica's number in it."""
    first, expected = members[0], _outline(members[0])
    for member in members[1:]:
        own = _outline(member)
        for index in range(max(len(own), len(expected))):
            (name, has), (other, should) = (
                each[index] if index < len(each) else ("", "absent") for each in (own, expected)
            )
            if has != should:
                message = f"the replica on {{devices}} is not built like the one on {first}: "
                message += f"{{parameter}} is {has}, and on {first} it is {should}"
                cause = member.parameters[name].weight.written_at if name else None
                code, parameter = Code.REPLICAS_START_UNEQUAL, name or other
                yield draft_of(code, parameter, member, has, should, at=site, message=message, cause=cause, step=1)
                break


def _outline(member: DeclaredMember) -> list[tuple[str, str]]:
    places: dict[object, int] = {}
    outline = []
    for index, (name, local) in enumerate(member.parameters.items()):
        text = f"{tensors.dtype_name(local.twin.dtype)} {list(local.twin.shape)}"
        if (tied := places.setdefault(local.weight, index)) != index:
            text += f" tied to parameter {tied}"
        outline.append((name, text))
    return outline


def unequal_start(parameter: ReplicatedParameter, first: DeclaredMember, start: torch.Tensor) -> Iterator[DeviceDraft]:
    """The replicas outside the majority are reported."""
    weights = {member: parameter.of(member).values() for member in parameter.names} | {first: start}

    def company(member: DeclaredMember) -> tuple[int, bool]:
        return sum(closeness.within(each, weights[member]) for each in weights.values()), member is first

    usual = first if company(first)[0] * 2 >= len(weights) else max(weights, key=company)
    for member, own in weights.items():
        if not closeness.within(own, weights[usual]):
            weight = parameter.of(member).weight
            # Weights are often drawn in a factory, and it is the line that calls it and moves the result that is wrong.
            site = weight.moved_at or weight.written_at
            draft = start_draft(parameter.name, str(member), f"the one on {usual}", own, weights[usual], site)
            other = parameter.of(usual).weight.written_at
            note = f"The weights on {usual} come from {other.title} at {other.line_from(site)}."
            # A call that has written the others' weights has missed these.
            most = max((parameter.of(each).weight for each in weights), key=lambda each: each.version)
            is_copy = most.version > weight.version and not meaning_of(most.written_at).is_step
            cause = (most if is_copy else weight).written_at
            yield replace(draft, cause=cause, notes=(note, *draft.notes))


def start_draft(
    name: str, device: str, other: str, has: torch.Tensor, should: torch.Tensor, site: events.Site
) -> DeviceDraft:
    message = f"the replicas do not start equal: {{parameter}} on {{devices}} differs from {other}"
    code = Code.REPLICAS_START_UNEQUAL
    return draft_of(code, name, device, has, should, at=site, message=message, notes=(_COPY_FIRST,), step=1)


def unequal_buffers(members: Sequence[DeclaredMember]) -> BufferPairs:
    """Each differing buffer, and the first replica's. A norm layer's statistics are each replica's own."""
    found = {}
    for member in members[1:]:
        for (name, own), first in zip(member.buffers.items(), members[0].buffers.values(), strict=False):
            if not name.endswith(_OWN_STATISTICS) and own.shape == first.shape:
                pair = closeness.cpu_copy(own), closeness.cpu_copy(first)
                if not closeness.within(*pair):
                    found[member, name] = pair
    return found


def still_unequal(declared: BufferPairs, members: Sequence[DeclaredMember], site: events.Site) -> list[DeviceDraft]:
    """A buffer that has changed since the declaration has been copied, or is the replica's own state."""
    return [
        start_draft(name, str(member), f"the one on {members[0]}", *pair, site)
        for (member, name), pair in unequal_buffers(members).items()
        if (member, name) in declared and all(map(torch.equal, pair, declared[member, name]))
    ]
