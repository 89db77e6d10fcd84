"""Knows which call last changed each option of an optimizer, or its state."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeAlias

import torch

from sharpcheck.engine.twins.options import Group, shown_groups
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.features.replicas.operations import Operation
from sharpcheck.model import events

STATE = "state"

Changes: TypeAlias = dict[str, tuple[int, events.Site]]
"""For each option, and for `STATE`, when and where it was last set."""


@dataclass
class Setting:
    """Of one group of parameters."""

    options: dict[str, Any] = field(default_factory=dict)
    changes: Changes = field(default_factory=dict)
    twin_id: int = 0


def last_change(keys: Iterable[str], *changes: Changes) -> events.Site | None:
    """The call that has made optimizers differ in these."""
    found = [each[key] for key in keys for each in changes if key in each]
    return max(found, key=lambda each: each[0])[1] if found else None


class Settings:
    def __init__(self, twins: Twins) -> None:
        self._twins, self._clock = twins, count()
        self._groups: dict[int, Setting] = {}
        """By the id of each C# group."""
        self._ids: dict[int, int] = {}
        """That id, by the id() of the group's twin. The group's options have the same twin."""

    def of(self, optimizer: events.OptimizerView) -> dict[int, Setting]:
        """By the id() of each parameter's twin."""
        known = ((group, self._groups.get(identity)) for identity, group in self._groups_of(optimizer))
        return {id(parameter): setting for group, setting in known if setting for parameter in group["params"]}

    def follow(self, operation: Operation) -> None:
        """An optimizer, its scheduler, a group or its options may be the receiver."""
        for view in events.views_in([operation.result, *operation.arguments[:1]]):
            if isinstance(view, events.OptimizerView):
                now = next(self._clock), operation.site
                for identity, group in self._groups_of(view):
                    self._ids[id(group)] = identity
                    self._note(identity, group, now, operation.meaning.loads)
            elif isinstance(view, events.ObjectView):
                twin = self._twins.objects.get(view.id)
                identity = self._ids.get(id(twin), 0)
                if self._twins.objects.get(identity) is twin and isinstance(twin, dict):
                    self._note(identity, twin, (next(self._clock), operation.site), False)

    def forget(self, freed: events.Freed) -> None:
        for identity in freed.objects:
            if (setting := self._groups.pop(identity, None)) and self._ids.get(setting.twin_id) == identity:
                del self._ids[setting.twin_id]

    def _note(self, identity: int, group: Group, now: tuple[int, events.Site], is_loaded: bool) -> None:
        old = self._groups.get(identity) or Setting(changes={STATE: now})
        options = {key: value for key, value in group.items() if key != "params"}
        if options == old.options and not is_loaded:
            return
        changed = [key for key, value in options.items() if old.options.get(key, old) != value] + [STATE] * is_loaded
        changes = old.changes | dict.fromkeys(changed, now)
        # A new scheduler only keeps a copy of the rate that it finds.
        if "initial_lr" in changed and options["initial_lr"] == old.options.get("lr"):
            changes["initial_lr"] = old.changes["lr"]
        self._groups[identity] = Setting(options, changes, id(group))

    def _groups_of(self, optimizer: events.OptimizerView) -> list[tuple[int, Group]]:
        twin = self._twins.objects.get(optimizer.id)
        groups = shown_groups(optimizer, twin) if isinstance(twin, torch.optim.Optimizer) else []
        return [(view.id, group) for view, group in groups]
