"""Replicas and shards must share no memory, and each must have its own device."""

from collections.abc import Iterator, Sequence

from sharpcheck.features.replicas.drafts import DeviceDraft, draft_of, listed
from sharpcheck.features.replicas.members import DeclaredMember
from sharpcheck.model.findings import Code


def shared(members: Sequence[DeclaredMember], noun: str, by_storage: bool) -> Iterator[DeviceDraft]:
    """Parameters that only share storage are separated by a later move. One that is a single object is not."""
    holders: dict[object, dict[DeclaredMember, str]] = {}
    for member in members:
        for name, local in member.parameters.items():
            if local.twin.numel():
                holders.setdefault(local.weight.storage if by_storage else local.weight, {}).setdefault(member, name)
    for sharing in (each for each in holders.values() if len(each) > 1):
        (first, first_name), (second, name), *_ = sharing.items()
        local, who = second.parameters[name], f"{noun}s {listed(each.index for each in sharing)}"
        site = local.placed_at if local.weight is first.parameters[first_name].weight else local.weight.written_at
        message = f"{who} share the memory of {{parameter}}, on {{devices}}"
        notes: tuple[str, ...] = ()
        if first.identity == second.identity:
            message = f"{who} are one object, with {{parameter}} on {{devices}}"
            notes = (f"to() moves a module in place and returns it. Build a new one for each {noun}.",)
        name, sides = name or "the table", (f"shared by {len(sharing)} {noun}s", "one for each")
        yield draft_of(Code.REPLICAS_SHARE, name, local.weight.device, *sides, at=site, message=message, notes=notes)


def crowded(members: Sequence[DeclaredMember], noun: str) -> Iterator[DeviceDraft]:
    for device in dict.fromkeys(device for member in members for device in member.devices):
        there = [member for member in members if device in member.devices]
        if len(there) < 2:
            continue
        # Where one has most of its parameters elsewhere, it is the one that has strayed.
        stray = max(reversed(there), key=lambda member: len(member.devices))
        message = f"{noun}s {listed(each.index for each in there)} have {{parameter}} on the same device, {{devices}}"
        sides = f"beside {len(there) - 1} more", "on its own device"
        for name, local in stray.parameters.items():
            if local.weight.device == device:
                site = local.placed_at
                yield draft_of(Code.REPLICA_DEVICE, name or "the table", device, *sides, at=site, message=message)
