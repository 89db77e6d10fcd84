"""Each update must be made from the one-device gradient."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch

from sharpcheck.engine import reference
from sharpcheck.engine.checks import values
from sharpcheck.features.replicas import closeness, shares
from sharpcheck.features.replicas.contributions import ExpectedGrad
from sharpcheck.features.replicas.drafts import DeviceDraft, Shown, draft_of, listed
from sharpcheck.features.replicas.members import DeclaredMember
from sharpcheck.features.replicas.rounds import ReplicatedParameter, ReplicaUpdate, Round
from sharpcheck.features.replicas.routes import Route, line_of
from sharpcheck.features.replicas.settings import last_change
from sharpcheck.model import events
from sharpcheck.model.findings import Code

UPDATE_ROUNDING = 1e-3

_PRECISE = 5e-3
_IF_SUMMED = "If the sum is intended, as when the rate makes up for it, declare the replicas with `summed: true`."


@dataclass
class Judgement:
    drafts: list[DeviceDraft] = field(default_factory=list)
    warnings: list[DeviceDraft] = field(default_factory=list)
    """Each is a finding of its own."""
    unchecked: list[tuple[events.Site, str]] = field(default_factory=list)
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


def rate_of(
    change: torch.Tensor, expected: ExpectedGrad, grad_rounding: float, write_rounding: torch.Tensor
) -> Rate | None:
    if change.numel() != expected.grad.numel() or not (largest := values.largest(expected.grad)):
        return None
    moved = values.largest(change)
    allowed = write_rounding + max(UPDATE_ROUNDING, grad_rounding * expected.size / largest) * moved
    if (found := closeness.factor_range(-change, expected.grad, allowed)) is None:
        return None
    return Rate(sum(found) / 2, (found[1] - found[0]) / 2)


def judge(round_: Round, updates: list[ReplicaUpdate], now: torch.Tensor, summed: bool, into: Judgement) -> None:
    """`now` holds the weights that the next step starts from."""
    if round_.grads.is_zero:
        return
    for update in updates:
        if update.grad is None:
            _judge_by_hand(round_, update, now, summed, into)
            continue
        into.rates.append(update.options.get("lr", 0.0))
        if not (_has_right_grad(round_, update, update.grad) or _weights_were_averaged(round_, now)):
            expected = round_.grads.expected[0]
            source, notes, cause = _describe(round_, update, update.grad, expected, summed)
            message = f"{update.site.title} updates {{parameter}} on {{devices}} from {source}"
            into.drafts.append(
                _draft(round_, update, message, update.grad, expected.grad, notes, _handing(round_) or cause)
            )
        elif update.times == len(round_.parameter.names) > 1:
            message = f"{update.site.title} is applied {update.times} times to {{parameter}} on {{devices}} in one step"
            into.drafts.append(_draft(round_, update, message, f"{update.times} updates", "one"))
    into.warnings = into.warnings or _uneven(round_, updates[0])


def never_updated(parameters: Sequence[ReplicatedParameter]) -> list[DeviceDraft]:
    """An optimizer is told what to train. A loop that updates by hand, or fills a master's grads, may skip one."""
    rounds = [each for one in parameters for each in (one.round, one.previous) if each is not None]
    made = [update for each in rounds for update in each.updates.values()]
    if not made or any(each.optimizer and each.member for each in made):
        return []
    site, notes = made[0].site, ("If it is frozen, set its requires_grad to false.",)
    message = f"{site.title} updates other parameters, but never {{parameter}}, which gets gradients"
    return [
        replace(
            draft_of(Code.NEVER_UPDATED, each.name, "every replica", "no update", "an update"),
            at=site,
            step=1,
            cause=next(iter(rounds[0].handlings.usual.values()), None),
            message=message,
            notes=notes,
        )
        for each in parameters
        if each.round and not (each.round.updates or each.previous or each.round.grads.is_zero)
    ]


def _has_right_grad(round_: Round, update: ReplicaUpdate, grad: torch.Tensor) -> bool:
    grads, lineage = round_.grads, update.lineage
    rounding = lineage.rounding if lineage else 0.0
    if grads.is_right(grad, rounding):
        return True
    if lineage is None or lineage.round is not round_ or not (lineage.is_reduced and lineage.processed):
        return False
    if lineage.is_only_rescaled:
        return True
    # One device could clip or unscale its gradient, but has no reason to scale it by the number of devices.
    return not any(grads.is_right(grad, rounding, times) for times in (len(grads), 1 / len(grads)))


def _weights_were_averaged(round_: Round, now: torch.Tensor) -> bool:
    """SGD is linear in the gradient, so the mean of the weights after local steps is the one-device step."""
    updates = [round_.updates[each] for each in round_.grads if each in round_.updates]
    if len(updates) < len(round_.grads) or any(
        each.optimizer != "SGD" or each.options != updates[0].options for each in updates
    ):
        return False
    if any(each.options != updates[0].options for each in updates):
        return False
    largest = torch.stack([each.after.abs() for each in updates]).amax(0)
    allowed = closeness.write_rounding(largest, now, round_.parameter.twin.dtype, len(updates) + 1)
    for expected in round_.grads.expected:
        grad = reference.reduce_grads([each.grad for each in updates], expected.shares)
        weights = reference.reduce_grads([each.after for each in updates], expected.shares)
        assert grad is not None and weights is not None
        if round_.grads.is_right(grad) and closeness.within(now, weights, allowed):
            return True
    return False


def _judge_by_hand(round_: Round, update: ReplicaUpdate, now: torch.Tensor, summed: bool, into: Judgement) -> None:
    lineage, grads = update.lineage, round_.grads
    assert lineage is not None and round_.start is not None
    change = (update.after if update.member is None else now) - round_.start
    allowed = closeness.write_rounding(round_.start, round_.start + change, round_.parameter.twin.dtype, len(grads) + 1)
    rounding = max(grads.rounding, lineage.rounding)
    fit = next(filter(None, (rate_of(change, each, rounding, allowed) for each in grads.expected)), None)
    rate = None if fit is None else fit.value
    if fit is not None and fit.spread < _PRECISE * abs(fit.value):
        into.rates.append(fit.value)
    is_whole = lineage.round is round_ and len(lineage.members) == len(grads)
    if lineage.round is round_ and lineage.is_reduced:
        return
    if rate is not None and not is_whole and len(grads) > 1:
        # Not every gradient was followed into it, so its values must rule out that it comes from the others alone.
        followed = grads.mixed([float(each in lineage.members) for each in grads])
        if rate_of(change, followed, rounding, allowed) is None:
            into.has_measured = True
        else:
            into.too_small = update.site
        return
    if rate is not None and (lineage.divided or summed or len(grads) == 1):
        return
    if rate is None and is_whole and update.is_partial:
        into.unchecked.append((update.site, "it updates part of a replica's parameter from part of the gradients"))
    else:
        cause = _scaling(round_, update, is_sum=rate is not None)
        if lineage.round is not round_:
            source = "the gradients of an earlier step"
        elif grads.never_cleared() and rate is None:
            source, cause = _not_cleared(round_), round_.handlings.cleared_at
        elif not is_whole:
            source = _alone(update, [str(each) for each in grads if each in lineage.members])
            cause = _leaving_out(round_, update, [each for each in grads if each not in lineage.members])
        else:
            source = "the sum of the replicas' gradients" if rate is not None else "some mix of the replicas' gradients"
        message = f"{update.site.title} updates {{parameter}} on {{devices}} from {source}, {_not_the(summed)}"
        notes = (_IF_SUMMED,) if is_whole and not summed else ()
        into.drafts.append(
            _draft(round_, update, message, source, f"their {'sum' if summed else 'mean'}", notes, cause)
        )


def _uneven(round_: Round, update: ReplicaUpdate) -> list[DeviceDraft]:
    """If every reading that the gradient fits makes some samples count more than others."""
    grads = round_.grads
    spreads = [shares.sample_weights(each.losses, each.shares) for each in grads.fitting]
    if not spreads or not all(spreads):
        return []
    used, (sizes, weights), devices = grads.fitting[0], spreads[0] or ((), ()), list(grads)
    mean = sum(size * weight for size, weight in zip(sizes, weights, strict=True)) / sum(sizes)
    even = grads.mixed([share * mean / weight for share, weight in zip(used.shares, weights, strict=True)]).grad
    error = float((used.grad - even).norm() / even.norm())
    most, least = (devices[weights.index(pick(weights))] for pick in (max, min))
    message = (
        f"parts of sizes {listed(f'{each:g}' for each in sizes)} are weighed equally, "
        f"so a sample on {most} counts {max(weights) / min(weights):.3g} times as much as one on {least}"
    )
    notes = (
        f"The gradient of {round_.parameter.name} is {error:.1%} off the one-device gradient.",
        "Weigh each gradient by its share of the samples, as SharpCheck.Training.DataParallel.AllReduceGrads() does.",
    )
    site = _mixed_at(update) or update.site
    draft = draft_of(Code.UNEVEN_PARTS, round_.parameter.name, update.device, used.grad, even, is_grad=True)
    return [replace(draft, at=site, message=message, notes=notes, step=round_.step)]


def _describe(
    round_: Round, update: ReplicaUpdate, grad: torch.Tensor, expected: ExpectedGrad, summed: bool
) -> tuple[str, tuple[str, ...], events.Site | None]:
    """What the gradient is, some notes, and the likely cause."""
    grads, but, skipped = round_.grads, _not_the(summed), _skipped(round_, update)
    members, rounding = list(grads), grads.fit_rounding
    if not grad.any():
        return f"no gradient, {but}", (), skipped or _backward_at(round_)
    if (times := closeness.factor_between(grad, expected.grad, rounding)) is not None and grad.numel() > 1:
        is_sum = closeness.about(times * expected.shares[0], 1)
        cause = _scaling(round_, update, is_sum=True)
        if is_sum and not summed:
            return f"the sum of the {len(members)} replicas' gradients, {but}", (_IF_SUMMED,), cause
        is_scaled = not summed and closeness.about(sum(expected.shares), len(members))
        notes = ("The losses already add up to one mean, so their gradients must be summed.",) if is_scaled else ()
        return f"{times:.4g} times the one-device gradient", notes, cause
    if clipped_at := _clipped_apart(update):
        return "gradients that were clipped before they were reduced", (), clipped_at
    for member in members:
        if closeness.factor_between(grad, grads.grad_of(member), rounding) is not None:
            cause = _leaving_out(round_, update, [each for each in members if each is not member])
            return f"{_alone(update, [str(member)])}, {but}", (), cause
    if (mix := closeness.mix_of(grad, [grads.grad_of(each) for each in members], rounding)) is not None:
        least = UPDATE_ROUNDING * max(map(abs, mix))
        shown = [[f"{each if abs(each) > least else 0:.3g}" for each in own] for own in (mix, expected.shares)]
        notes = (f"The shares of {listed(members)} are {listed(shown[0])}. They should be {listed(shown[1])}.",)
        if absent := [each for each, share in zip(members, mix, strict=True) if abs(share) <= least]:
            return f"a gradient that leaves out {listed(absent)}", notes, _leaving_out(round_, update, absent)
        return f"an uneven mix of the replicas' gradients, {but}", notes, _scaling(round_, update, is_sum=False)
    if grads.never_cleared():
        return _not_cleared(round_), (), round_.handlings.cleared_at
    return "a gradient that is not the one-device gradient", (), skipped or _mixed_at(update)


def _mixed_at(update: ReplicaUpdate) -> events.Site | None:
    return update.lineage.mixed_at if update.lineage else None


def _not_cleared(round_: Round) -> str:
    return f"a gradient that was not cleared on {listed(round_.grads.never_cleared())} after the step before"


def _route(round_: Round, update: ReplicaUpdate) -> Route:
    return update.lineage.route if update.lineage and update.lineage.round is round_ else {}


def _skipped(round_: Round, update: ReplicaUpdate) -> events.Site | None:
    return round_.handlings.skipped(_route(round_, update))


def _backward_at(round_: Round) -> events.Site | None:
    return next((each.lineage.site for each in round_.updates.values() if each.lineage), None)


def _leaving_out(round_: Round, update: ReplicaUpdate, absent: list[DeclaredMember]) -> events.Site | None:
    route = _route(round_, update)
    unread, skipped = round_.handlings.leaving_out(absent), _skipped(round_, update)
    # One whose gradient has passed no line has missed the reduction, or its result.
    found = (unread or skipped) if route else (skipped or unread)
    if found or _mixed_at(update) or not round_.handlings.has_read(absent):
        return found or _mixed_at(update) or next(iter(route.values()), None)
    # The others were read, and lost later.
    later = (site for line, site in round_.handlings.computed.items() if line != line_of(update.site))
    return next(reversed(list(later)), None)


def _scaling(round_: Round, update: ReplicaUpdate, is_sum: bool) -> events.Site | None:
    """Where all the gradients are in it, but with other factors. `is_sum` if those are in the right proportion."""
    lineage, losses = update.lineage, round_.grads.expected[0].losses
    skipped, handlings = _skipped(round_, update), round_.handlings
    # The replica on which they are added up needs no copy of the result.
    if lineage is None or (
        skipped and (line_of(skipped) in handlings.computed or line_of(skipped) not in handlings.ran)
    ):
        return skipped
    # An update by hand multiplies by its rate.
    scaled = [each for each in lineage.scaled_at if update.grad is not None or line_of(each) != line_of(update.site)]
    means = [each.means for each in losses if each.scaled_at and each.means]
    are_alike = all(closeness.about(each, means[0]) for each in means) and len(means) in (0, len(losses))
    are_usual = not means or any(closeness.about(sum(means), each) for each in (1, len(losses)))
    if (not are_alike and not is_sum) or not (are_usual or scaled):
        return next(each.scaled_at for each in losses if each.scaled_at)
    return scaled[-1] if scaled and (is_sum or scaled[-1].line != lineage.site.line) else lineage.mixed_at


def _handing(round_: Round) -> events.Site | None:
    """Where replicas step alone and their weights are then averaged, the call that should have made those right."""
    parameter = round_.parameter
    if round_.handlings.ran or round_.handlings.usual or parameter.handed_at is None:
        return None
    if round_.grads.never_cleared():
        return round_.handlings.cleared_at
    made, first = round_.updates.values(), round_.leading.options
    if unlike := [key for each in made for key, value in each.options.items() if first.get(key, value) != value]:
        return last_change(unlike, *(each.changes for each in made))
    if len(round_.grads) < len(round_.updates):
        return None
    return round_.made_at if len(round_.written) == len(parameter.names) else parameter.handed_at


def _clipped_apart(update: ReplicaUpdate) -> events.Site | None:
    lineage = update.lineage
    return lineage.clipped_at if lineage and len(lineage.members) > 1 else None


def _alone(update: ReplicaUpdate, devices: list[str]) -> str:
    return "its own gradient alone" if devices == [str(update.member)] else f"the gradient of {listed(devices)} alone"


def _not_the(summed: bool) -> str:
    return f"not the {'sum' if summed else 'mean'} over the replicas"


def _draft(
    round_: Round,
    update: ReplicaUpdate,
    message: str,
    has: Shown,
    should: Shown,
    notes: tuple[str, ...] = (),
    cause: events.Site | None = None,
) -> DeviceDraft:
    cause = cause or (update.lineage.site if update.lineage else None)
    draft = draft_of(Code.PARALLEL_UPDATE, round_.parameter.name, update.device, has, should, not isinstance(has, str))
    return replace(draft, at=update.site, message=message, cause=cause, notes=notes, step=round_.step)
