"""Compares the optimizers' options, and the updates that they make from the same gradients."""

import math
from typing import Any

import numpy

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.numerics import errors_of
from sharpcheck.features.ports import closeness
from sharpcheck.features.ports.comparing import wording
from sharpcheck.features.ports.comparing.both_steps import BothSteps, CannotCompare, LinkedValues
from sharpcheck.features.ports.comparing.divergence import SAME
from sharpcheck.features.ports.comparing.matching import distance
from sharpcheck.features.ports.records import Array, Link, WeightUpdate
from sharpcheck.model.findings import Code

# A loss can make up for these, so they are named only to explain an update that differs.
_OFFSETTABLE = ("lr", "weight_decay")
_IRRELEVANT = ("foreach", "fused", "capturable", "differentiable", "initial_lr", "decoupled_weight_decay")
_OF_SCHEDULERS = ("max_lr", "min_lr", "base_momentum", "max_momentum", "swa_lr")
_FLOAT_LITERAL = 1e-6
_SAME_RATE = 1e-3
_AFTER_A_SEARCH = 0.05


class UpdateCheck:
    def __init__(self) -> None:
        self._scale = closeness.StepTolerance()
        self._largest_rate = 0.0

    def __call__(self, both: BothSteps) -> list[Draft] | None:
        port, original = both.sides
        after = port.before | port.after, original.before | original.after
        stepped = [
            link for link in both.links if port.updates.keys() & link.port or original.updates.keys() & link.original
        ]
        pairs = [(both.pair(link, *after), both.pair(link, port.before, original.before)) for link in stepped]
        # The original took the port's weights just before its step.
        changes = [(new, old.port) for new, old in pairs if new and old]
        sizes = [closeness.largest_change(old, new.port) for new, old in changes]
        self._scale.begin_step(sizes, 0.0)
        wrong: dict[Link, Draft] = {}

        def note_wrong(new: LinkedValues, old: Array, allowed: Array | float = 0.0) -> None:
            if numpy.any(errors_of(new.port, new.original) > allowed):
                subject, updates = f"update of {both.name_of(new.link)}", (new.port - old, new.original - old)
                wrong[new.link] = wording.of_values(Code.PORT_UPDATE, subject, *updates, allowed)

        for (new, old), size in zip(changes, sizes, strict=True):
            rounding = max(each.rounding for each in both.weights_of(new.link))
            allowed = self._scale.allowed_beside(size)
            if any(each and each.optimizer == "LBFGS" for each in both.updates_of(new.link)):
                allowed += _AFTER_A_SEARCH * self._scale.step
            # A part is allowed no more than it is within the whole.
            if any(
                numpy.any(errors_of(here, there) > allowed + closeness.last_bits(before, here, rounding))
                for before, here, there in closeness.in_parts(old, new.port, new.original)
            ):
                note_wrong(new, old, allowed + closeness.last_bits(old, new.port, rounding))
        values = [(old, new.port, new.original) for new, old in changes]
        rounding = max((each.rounding for link in stepped for each in both.weights_of(link)), default=0.0)
        if not wrong and closeness.are_changes_off(values, rounding):
            for new, old in changes:
                note_wrong(new, old)
        for link in (*wrong, *stepped):
            if found := _in_options(both, link, link in wrong or self._has_other_rates(both, link)):
                return [*found, *wrong.values()]
        return _in_update(both, wrong) if wrong else None

    def _has_other_rates(self, both: BothSteps, link: Link) -> bool:
        """The updates may be too small to show it. Only SGD's rate can be made up for, by other gradients."""
        here, there = both.updates_of(link)
        if here is None or there is None or here.optimizer != there.optimizer:
            return False
        rates, decays = ([each.options.get(name) or 0 for each in (here, there)] for name in _OFFSETTABLE)
        self._largest_rate = max(self._largest_rate, *rates)
        is_off = abs(rates[0] - rates[1]) > _SAME_RATE * self._largest_rate
        is_off |= all(decays) and not math.isclose(*decays, rel_tol=_SAME_RATE)
        grads = list(both.pairs(both.port.grads, both.original.grads)) if is_off else []
        is_moving = any(each.port.any() for each in grads)
        return is_moving and all(distance(each.port, each.original) <= SAME for each in grads)


def _in_options(both: BothSteps, link: Link, has_differed: bool) -> list[Draft] | None:
    here, there = both.updates_of(link)
    if here is None or there is None or not (has_differed or here.optimizer == there.optimizer):
        return None
    names = [name for name in here.options if name in there.options and name not in (*_IRRELEVANT, *_OF_SCHEDULERS)]
    names = [name for name in names if not _same(here.options[name], there.options[name])]
    names = [name for name in names if has_differed or name not in _OFFSETTABLE]
    drafts = [
        Draft(Code.PORT_UPDATE, name, wording.show(here.options[name]), wording.show(there.options[name]))
        for name in names
    ]
    if here.optimizer != there.optimizer and here.optimizer and there.optimizer:
        is_own = any(each.optimizer.startswith("the program's") for each in (here, there))
        drafts[:0] = [] if is_own else [Draft(Code.PORT_UPDATE, "optimizer", here.optimizer, there.optimizer)]
    if not drafts:
        return None
    first = drafts[0]
    what = f"uses {first.torchsharp}" if first.subject == "optimizer" else f"has {first.subject} {first.torchsharp}"
    message = f"the step {what}, and in the original {first.pytorch}"
    is_scheduled = here.rate_set or there.rate_set
    if first.subject != "lr" or not is_scheduled or _starts_otherwise(here, there):
        return wording.finding(drafts, message, (here.place, there.made), cause=here.made)
    place, cause = here.place, here.rate_set or here.made
    if here.rate_set != here.scheduler_made and here.scheduler_made is not None:
        place, cause = here.rate_set, here.scheduler_made
    note = "Compare how the two set their learning rates, and whether they do so before the step or after it."
    return wording.finding(drafts, message, (place, there.rate_set or there.made), cause=cause, notes=[note])


def _starts_otherwise(here: WeightUpdate, there: WeightUpdate) -> bool:
    rates = here.options.get("initial_lr"), there.options.get("initial_lr")
    return None not in rates and not _same(*rates)


def _in_update(both: BothSteps, wrong: dict[Link, Draft]) -> list[Draft]:
    link = next(iter(wrong))
    here, there = both.updates_of(link)
    names = wording.and_others([both.name_of(each) for each in wrong])
    if here and there and here.optimizer == there.optimizer == "LBFGS":
        raise CannotCompare(
            "the two LBFGS searches start equal and end differently, which rounding alone can cause", here.place
        )
    message = f"from the same gradients, the step changes {names} by a different amount than the original's"
    if here is None or there is None:
        message = f"only the {'port' if here else 'original'} updates {names}"
    known = here or next(iter(both.port.updates.values()))
    places = known.place, there.place if there else both.steps[1]
    return wording.finding(list(wrong.values()), message, places, layers=both.layers_of(link), cause=known.made)


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, tuple) and isinstance(other, tuple):
        return all(map(_same, one, other))
    if isinstance(one, int | float) and isinstance(other, int | float):
        return math.isclose(one, other, rel_tol=_FLOAT_LITERAL)
    return bool(one == other)
