"""Replicas and shards must share no memory, and each must have its own device."""

from collections.abc import Iterator, Sequence

from sharpcheck.features.replicas.faults import Fault, listed
from sharpcheck.features.replicas.members import Member
from sharpcheck.model.findings import Code


def shared(members: Sequence[Member], noun: str, by_storage: bool) -> Iterator[Fault]:
    """Parameters that only share storage are parted by a later move. One that is a single object is not."""
    holders: dict[object, dict[Member, str]] = {}
    for member in members:
        for name, held in member.parameters.items():
            if held.twin.numel():
                holders.setdefault(held.weight.storage if by_storage else held.weight, {}).setdefault(member, name)
    for sharing in (each for each in holders.values() if len(each) > 1):
        (first, first_name), (second, name), *_ = sharing.items()
        held, who = second.parameters[name], f"{noun}s {listed(each.index for each in sharing)}"
        site = held.placed_at if held.weight is first.parameters[first_name].weight else held.weight.written_at
        message = f"{who} share the memory of {{parameter}}, on {{devices}}"
        notes: tuple[str, ...] = ()
        if first.identity == second.identity:
            message = f"{who} are one object, with {{parameter}} on {{devices}}"
            notes = (f"to() moves a module in place and returns it. Build a new one for each {noun}.",)
        has, device = f"shared by {len(sharing)} {noun}s", str(held.weight.device)
        yield Fault(Code.REPLICAS_SHARE, site, message, name or "the table", device, has, "one for each", notes=notes)


def crowded(members: Sequence[Member], noun: str) -> Iterator[Fault]:
    for device in dict.fromkeys(device for member in members for device in member.devices):
        there = [member for member in members if device in member.devices]
        if len(there) < 2:
            continue
        # Where one has most of its parameters elsewhere, it is the one that has strayed.
        stray = max(reversed(there), key=lambda member: len(member.devices))
        message = f"{noun}s {listed(each.index for each in there)} have {{parameter}} on the same device, {{devices}}"
        has, should = f"beside {len(there) - 1} more", "on its own device"
        for name, held in stray.parameters.items():
            if held.weight.device == device:
                yield Fault(Code.REPLICA_DEVICE, held.placed_at, message, name or "the table", str(device), has, should)
