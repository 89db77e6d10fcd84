"""Knows which call last changed each option of an optimizer, or its state."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeAlias

import torch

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


def last_change(keys: Iterable[str], *changes: Changes) -> events.Site | None:
    """The call that has made optimizers differ in these."""
    found = [each[key] for key in keys for each in changes if key in each]
    return max(found, key=lambda each: each[0])[1] if found else None


class Settings:
    def __init__(self, twins: Twins) -> None:
        self._twins, self._clock = twins, count()
        self._groups: dict[int, list[Setting]] = {}

    def of(self, optimizer: events.OptimizerView) -> dict[int, Setting]:
        """By the id() of each parameter's twin."""
        groups = zip(self._twin_groups(optimizer.id), self._groups.get(optimizer.id, ()), strict=False)
        return {id(parameter): setting for group, setting in groups for parameter in group["params"]}

    def follow(self, operation: Operation) -> None:
        """A scheduler, a group or its options may be the receiver, so any call on such an object may change them."""
        views = events.views_in([operation.result, *operation.arguments[:1]])
        if not any(isinstance(each, events.OptimizerView | events.ObjectView) for each in views):
            return
        own = [each.id for each in views if isinstance(each, events.OptimizerView)]
        now = next(self._clock), operation.site
        for identity in {*self._groups, *own}:
            known, settings = self._groups.get(identity, []), []
            for at, group in enumerate(self._twin_groups(identity)):
                old = known[at] if at < len(known) else Setting(changes={STATE: now})
                options = {key: value for key, value in group.items() if key != "params"}
                changed = [key for key, value in options.items() if old.options.get(key, old) != value]
                changed += [STATE] if identity in own and operation.meaning.loads else []
                changes = old.changes | dict.fromkeys(changed, now)
                # A new scheduler only keeps a copy of the rate that it finds.
                if "initial_lr" in changed and options["initial_lr"] == old.options.get("lr"):
                    changes["initial_lr"] = old.changes["lr"]
                settings.append(Setting(options, changes))
            self._groups[identity] = settings

    def forget(self, freed: events.Freed) -> None:
        for identity in freed.objects:
            self._groups.pop(identity, None)

    def _twin_groups(self, identity: int) -> list[dict[str, Any]]:
        twin = self._twins.objects.get(identity)
        return twin.param_groups if isinstance(twin, torch.optim.Optimizer) else []
