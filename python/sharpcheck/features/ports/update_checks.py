"""Compares the optimizers' options, and the updates that they make from the same grads."""

from __future__ import annotations

import math
from typing import Any

import numpy

from sharpcheck.features.ports import closeness, remarks
from sharpcheck.features.ports.matching import distance
from sharpcheck.features.ports.narrowing import SAME
from sharpcheck.features.ports.records import Link, Update
from sharpcheck.features.ports.remarks import Obstacle, Remark
from sharpcheck.features.ports.trial import Trial
from sharpcheck.model.findings import Code, Item

# A loss can make up for these, so they are named only to explain an update that differs.
_OFFSETTABLE = ("lr", "weight_decay")
_IRRELEVANT = ("foreach", "fused", "capturable", "differentiable", "initial_lr", "decoupled_weight_decay")
_OF_SCHEDULERS = ("max_lr", "min_lr", "base_momentum", "max_momentum", "swa_lr")
_FLOAT_LITERAL = 1e-6
_SAME_RATE = 1e-3
_AFTER_A_SEARCH = 0.05


class UpdateCheck:
    def __init__(self) -> None:
        self._scale = closeness.Scale()
        self._largest_rate = 0.0

    def __call__(self, trial: Trial) -> Remark | None:
        port, original = trial.sides
        after = port.before | port.after, original.before | original.after
        stepped = [
            link for link in trial.links if port.updates.keys() & link.port or original.updates.keys() & link.original
        ]
        pairs = [(trial.pair(link, *after), trial.pair(link, port.before, original.before)) for link in stepped]
        # The original took the port's weights just before its step.
        changes = [(new, old.port) for new, old in pairs if new and old]
        self._scale.begin_step((new.port - old for new, old in changes), 0.0)
        wrong: dict[Link, Item] = {}
        for new, old in changes:
            rounding = max(each.rounding for each in trial.weights_of(new.link))
            allowed = self._scale.allowed(new.port - old) + closeness.last_bits(old, new.port, rounding)
            if any(each and each.optimizer == "LBFGS" for each in _updates(trial, new.link)):
                allowed = allowed + _AFTER_A_SEARCH * self._scale.step
            if numpy.any(closeness.errors_of(new.port, new.original) > allowed):
                subject = f"update of {trial.name_of(new.link)}"
                wrong[new.link] = remarks.item_of(subject, new.port - old, new.original - old, allowed)
        values = [(old, new.port, new.original) for new, old in changes]
        rounding = max((each.rounding for link in stepped for each in trial.weights_of(link)), default=0.0)
        if not wrong and closeness.are_changes_off(values, rounding):
            for new, old in changes:
                if closeness.error_of(new.port, new.original):
                    subject = f"update of {trial.name_of(new.link)}"
                    wrong[new.link] = remarks.item_of(subject, new.port - old, new.original - old)
        for link in (*wrong, *stepped):
            if remark := _in_options(trial, link, link in wrong or self._has_other_rates(trial, link)):
                remark.items += wrong.values()
                return remark
        return _in_update(trial, wrong) if wrong else None

    def _has_other_rates(self, trial: Trial, link: Link) -> bool:
        """The updates may be too small to show it. Only SGD's rate can be made up for, by other grads."""
        here, there = _updates(trial, link)
        if here is None or there is None or here.optimizer != there.optimizer:
            return False
        rates, decays = ([each.options.get(name) or 0 for each in (here, there)] for name in _OFFSETTABLE)
        self._largest_rate = max(self._largest_rate, *rates)
        is_off = abs(rates[0] - rates[1]) > _SAME_RATE * self._largest_rate
        is_off |= all(decays) and not math.isclose(*decays, rel_tol=_SAME_RATE)
        grads = list(trial.pairs(trial.port.grads, trial.original.grads)) if is_off else []
        is_moving = any(each.port.any() for each in grads)
        return is_moving and all(distance(each.port, each.original) <= SAME for each in grads)


def _updates(trial: Trial, link: Link) -> tuple[Update | None, Update | None]:
    return trial.port.updates.get(link.port[0]), trial.original.updates.get(link.original[0])


def _in_options(trial: Trial, link: Link, has_differed: bool) -> Remark | None:
    here, there = _updates(trial, link)
    if here is None or there is None or not (has_differed or here.optimizer == there.optimizer):
        return None
    names = [name for name in here.options if name in there.options and name not in (*_IRRELEVANT, *_OF_SCHEDULERS)]
    names = [name for name in names if not _same(here.options[name], there.options[name])]
    names = [name for name in names if has_differed or name not in _OFFSETTABLE]
    items = [Item(name, remarks.show(here.options[name]), remarks.show(there.options[name])) for name in names]
    if here.optimizer != there.optimizer and here.optimizer and there.optimizer:
        is_own = any(each.optimizer.startswith("the program's") for each in (here, there))
        items[:0] = [] if is_own else [Item("optimizer", here.optimizer, there.optimizer)]
    if not items:
        return None
    first = items[0]
    what = f"uses {first.torchsharp}" if first.subject == "optimizer" else f"has {first.subject} {first.torchsharp}"
    remark = Remark(
        Code.PORT_UPDATE,
        here.place,
        there.made,
        f"the step {what}, and in the original {first.pytorch}",
        items,
        here.made,
    )
    is_scheduled = here.rate_set or there.rate_set
    if first.subject == "lr" and is_scheduled and not _starts_otherwise(here, there):
        remark.original, remark.cause = there.rate_set or there.made, here.rate_set or here.made
        if here.rate_set != here.scheduler_made and here.scheduler_made is not None:
            remark.place, remark.cause = here.rate_set, here.scheduler_made
        remark.notes.append("Compare how the two set their rates, and whether they do so before the step or after it.")
    return remark


def _starts_otherwise(here: Update, there: Update) -> bool:
    rates = here.options.get("initial_lr"), there.options.get("initial_lr")
    return None not in rates and not _same(*rates)


def _in_update(trial: Trial, wrong: dict[Link, Item]) -> Remark:
    link = next(iter(wrong))
    here, there = _updates(trial, link)
    names = remarks.and_others([trial.name_of(each) for each in wrong])
    if here and there and here.optimizer == there.optimizer == "LBFGS":
        raise Obstacle(
            "the two searches of LBFGS start alike and end apart, which rounding alone can cause", here.place
        )
    message = f"from the same grads, the step changes {names} by another amount than the original's"
    if here is None or there is None:
        message = f"only the {'port' if here else 'original'} updates {names}"
    known = here or next(iter(trial.port.updates.values()))
    layers = [each.layer for each in trial.weights_of(link)]
    return Remark(
        Code.PORT_UPDATE,
        known.place,
        there.place if there else trial.steps[1],
        message,
        list(wrong.values()),
        known.made,
        layers[0],
        layers[1],
    )


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, tuple) and isinstance(other, tuple):
        return all(map(_same, one, other))
    if isinstance(one, int | float) and isinstance(other, int | float):
        return math.isclose(one, other, rel_tol=_FLOAT_LITERAL)
    return bool(one == other)
