"""Each update must be made from the one-device grad."""

from dataclasses import dataclass, field

import torch

from sharpcheck.engine import reference
from sharpcheck.engine.checks import values
from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.contributions import Right
from sharpcheck.features.replicas.faults import Fault, listed
from sharpcheck.features.replicas.rounds import Round, Update
from sharpcheck.model import events
from sharpcheck.model.findings import Code

UPDATE_ROUNDING = 1e-3

_PRECISE = 5e-3
_IF_SUMMED = "If the grads are meant to be summed, as when the rate makes up for it, declare them with `summed: true`."


@dataclass
class Judgement:
    faults: list[Fault] = field(default_factory=list)
    doubts: list[tuple[events.Site, str]] = field(default_factory=list)
    """What could not be checked."""
    rates: list[float] = field(default_factory=list)
    too_small: events.Site | None = None
    """An update by hand that only its values could prove right, and in which rounding hides too much."""
    has_measured: bool = False
    """The values of such an update have proved it right."""


@dataclass(frozen=True)
class Rate:
    """One at which plain SGD would make a change."""

    value: float
    spread: float
    """How far rounding lets it be off."""


def rate_of(change: torch.Tensor, right: Right, grad_rounding: float, write_rounding: torch.Tensor) -> Rate | None:
    if change.numel() != right.grad.numel() or not (largest := values.largest(right.grad)):
        return None
    moved = values.largest(change)
    allowed = write_rounding + max(UPDATE_ROUNDING, grad_rounding * right.size / largest) * moved
    if (found := closeness.factor_range(-change, right.grad, allowed)) is None:
        return None
    return Rate(sum(found) / 2, (found[1] - found[0]) / 2)


def judge(round_: Round, updates: list[Update], now: torch.Tensor, summed: bool, into: Judgement) -> None:
    """`now` holds the weights that the next step starts from."""
    if round_.grads.is_zero:
        return
    for update in updates:
        if update.grad is None:
            _judge_by_hand(round_, update, now, summed, into)
            continue
        into.rates.append(update.options.get("lr", 0.0))
        if not (_has_right_grad(round_, update) or _weights_were_averaged(round_, now)):
            into.faults.append(_wrong_grad(round_, update, summed))
        elif update.times == len(round_.slot.names) > 1:
            message = f"{update.site.title} is applied {update.times} times to {{parameter}} on {{devices}} in one step"
            into.faults.append(_fault(round_, update, message, f"{update.times} updates", "one"))


def _has_right_grad(round_: Round, update: Update) -> bool:
    grads, trace = round_.grads, update.trace
    assert update.grad is not None
    rounding = trace.rounding if trace else 0.0
    if grads.is_right(update.grad, rounding):
        return True
    if trace is None or trace.round is not round_ or not (trace.is_reduced and trace.processed):
        return False
    if trace.is_only_rescaled:
        return True
    # One device could clip or unscale its grad, but has no reason to scale it by the number of devices.
    return not any(grads.is_right(update.grad, rounding, times) for times in (len(grads), 1 / len(grads)))


def _weights_were_averaged(round_: Round, now: torch.Tensor) -> bool:
    """SGD is linear in the grad, so the mean of the weights after local steps is the one-device step."""
    updates = [round_.updates[each] for each in round_.grads if each in round_.updates]
    if len(updates) < len(round_.grads) or any(each.optimizer != "SGD" for each in updates):
        return False
    largest = torch.stack([each.after.abs() for each in updates]).amax(0)
    allowed = closeness.write_rounding(largest, now, round_.slot.dtype, len(updates) + 1)
    for right in round_.grads.right:
        grad = reference.reduce_grads([each.grad for each in updates], right.shares)
        weights = reference.reduce_grads([each.after for each in updates], right.shares)
        assert grad is not None and weights is not None
        if round_.grads.is_right(grad) and closeness.within(now, weights, allowed):
            return True
    return False


def _judge_by_hand(round_: Round, update: Update, now: torch.Tensor, summed: bool, into: Judgement) -> None:
    trace, grads = update.trace, round_.grads
    assert trace is not None and round_.start is not None
    change = (update.after if update.member is None else now) - round_.start
    allowed = closeness.write_rounding(round_.start, round_.start + change, round_.slot.dtype, len(grads) + 1)
    rounding = max(grads.rounding, trace.rounding)
    fit = next(filter(None, (rate_of(change, each, rounding, allowed) for each in grads.right)), None)
    rate = None if fit is None else fit.value
    if fit is not None and fit.spread < _PRECISE * abs(fit.value):
        into.rates.append(fit.value)
    is_whole = trace.round is round_ and len(trace.members) == len(grads)
    if trace.round is round_ and trace.is_reduced:
        return
    if rate is not None and not is_whole and len(grads) > 1:
        # Not every grad was followed into it, so its values must rule out that it comes from the others alone.
        followed = grads.mixed([float(each in trace.members) for each in grads])
        if rate_of(change, followed, rounding, allowed) is None:
            into.has_measured = True
        else:
            into.too_small = update.site
        return
    if rate is not None and (trace.divided or summed or len(grads) == 1):
        return
    if rate is not None and _digits(rate) < _digits(rate / len(grads)):
        reason = "it applies the sum of the grads at a rate that seems to include the division by the number of devices"
        into.doubts.append((update.site, f"{reason}; if it does, declare the replicas with `summed: true`"))
    elif rate is None and is_whole and update.is_partial:
        into.doubts.append((update.site, "it updates part of a replica's parameter from part of the grads"))
    else:
        if trace.round is not round_:
            source = "the grads of an earlier step"
        elif not is_whole:
            source = _alone(update, [str(each) for each in grads if each in trace.members])
        else:
            source = "the sum of the replicas' grads" if rate is not None else "some mix of the replicas' grads"
        message = f"{update.site.title} updates {{parameter}} on {{devices}} from {source}, {_not_the(summed)}"
        notes = (_IF_SUMMED,) if is_whole and not summed else ()
        into.faults.append(_fault(round_, update, message, source, f"their {'sum' if summed else 'mean'}", notes))


def _digits(number: float) -> int:
    return next(count for count in range(1, 18) if closeness.about(float(f"{number:.{count}g}"), number, 2e-3))


def _wrong_grad(round_: Round, update: Update, summed: bool) -> Fault:
    grad, right = update.grad, round_.grads.right[0]
    assert grad is not None
    source, notes = _describe(round_, update, grad, right, summed)
    message = f"{update.site.title} updates {{parameter}} on {{devices}} from {source}"
    return _fault(round_, update, message, grad, right.grad, notes)


def _describe(
    round_: Round, update: Update, grad: torch.Tensor, right: Right, summed: bool
) -> tuple[str, tuple[str, ...]]:
    grads, but = round_.grads, _not_the(summed)
    members, rounding = list(grads), grads.fit_rounding
    if not grad.any():
        return f"no grad, {but}", ()
    if (times := closeness.factor_between(grad, right.grad, rounding)) is not None and grad.numel() > 1:
        is_sum = closeness.about(times * right.shares[0], 1)
        if is_sum and not summed:
            return f"the sum of the {len(members)} replicas' grads, {but}", (_IF_SUMMED,)
        is_scaled = not summed and closeness.about(sum(right.shares), len(members))
        notes = ("The losses already make one mean between them, so their grads must be summed.",) if is_scaled else ()
        return f"{times:.4g} times the one-device grad", notes
    if _clipped_apart(update):
        return "grads that were clipped before they were reduced", ()
    for member in members:
        if closeness.factor_between(grad, grads.grad_of(member), rounding) is not None:
            return f"{_alone(update, [str(member)])}, {but}", ()
    if (mix := closeness.mix_of(grad, [grads.grad_of(each) for each in members], rounding)) is not None:
        least = UPDATE_ROUNDING * max(map(abs, mix))
        shown = [[f"{each if abs(each) > least else 0:.3g}" for each in own] for own in (mix, right.shares)]
        notes = (f"The shares of {listed(members)} are {listed(shown[0])}. They should be {listed(shown[1])}.",)
        if absent := [each for each, share in zip(members, mix, strict=True) if abs(share) <= least]:
            return f"a grad that leaves out {listed(absent)}", notes
        return f"an uneven mix of the replicas' grads, {but}", notes
    if kept := grads.never_cleared():
        return f"a grad that was not cleared on {listed(kept)} after the step before", ()
    return "a grad that is not the one-device grad", ()


def _clipped_apart(update: Update) -> events.Site | None:
    trace = update.trace
    return trace.clipped_at if trace and len(trace.members) > 1 else None


def _alone(update: Update, devices: list[str]) -> str:
    return "its own grad alone" if devices == [str(update.member)] else f"the grad of {listed(devices)} alone"


def _not_the(summed: bool) -> str:
    return f"not the {'sum' if summed else 'mean'} over the replicas"


def _fault(
    round_: Round,
    update: Update,
    message: str,
    has: torch.Tensor | str,
    should: torch.Tensor | str,
    notes: tuple[str, ...] = (),
) -> Fault:
    cause = None
    if (trace := update.trace) is not None:
        # The last call on the grads of an update by hand is the update itself.
        cause = _clipped_apart(update) or (trace.mixed_at if update.grad is None else None) or trace.site
    name, device, of_grad = round_.slot.name, str(update.device), not isinstance(has, str)
    return Fault(
        Code.PARALLEL_UPDATE, update.site, message, name, device, has, should, cause, notes, round_.step, of_grad
    )
