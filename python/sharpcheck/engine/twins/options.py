"""An optimizer's options, which are plain fields in C# and entries of a group's dict in PyTorch."""

from typing import Any, TypeAlias

import torch

from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.model import events

Group: TypeAlias = dict[str, Any]

PAIRS = {"betas": ("beta1", "beta2"), "etas": ("etaminus", "etaplus"), "step_sizes": ("min_step", "max_step")}
_HALVES = {half: (pair, index) for pair, halves in PAIRS.items() for index, half in enumerate(halves)}
_KEYS = {"LearningRate": "lr", "InitialLearningRate": "initial_lr", "Momentum": "momentum", "Betas": "betas"}


def key_of(name: str) -> str:
    return _KEYS.get(name, name)


def read(group: Group, name: str) -> Any:
    """None if PyTorch has no such option."""
    if name in _HALVES:
        pair, index = _HALVES[name]
        return group[pair][index] if pair in group else None
    return group.get(key_of(name))


def write(group: Group, name: str, value: Any) -> None:
    if name not in _HALVES:
        group[key_of(name)] = value
    elif (pair := _HALVES[name][0]) in group:
        group[pair] = tuple(value if index == _HALVES[name][1] else old for index, old in enumerate(group[pair]))


def shown_groups(view: events.OptimizerView, twin: torch.optim.Optimizer) -> list[tuple[events.GroupView, Group]]:
    return list(zip(view.groups, twin.param_groups[view.first_group :], strict=False))


def follow_fields(view: events.OptimizerView, twin: torch.optim.Optimizer, twins: Twins) -> None:
    """Repeat the assignments that the program has made since the optimizer's last call."""
    last_seen = notes_of(twin).last_seen
    for group_view, group in shown_groups(view, twin):
        if (before := last_seen.get(group_view.id, {})) != group_view.options:
            for name, value in group_view.options.items():
                if before.get(name, value) != value:
                    write(group, name, value)
    remember(view, twin, twins)


def remember(view: events.OptimizerView, twin: torch.optim.Optimizer, twins: Twins) -> None:
    last_seen = notes_of(twin).last_seen
    for group_view, group in shown_groups(view, twin):
        twins.objects[group_view.id] = twins.objects[group_view.options_id] = group
        last_seen[group_view.id] = group_view.options
