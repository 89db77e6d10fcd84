"""Each shard must get its own slice of the one-device update."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.closeness import about
from sharpcheck.features.replicas.contributions import Contributions
from sharpcheck.features.replicas.drafts import DeviceDraft, Shown, draft_of
from sharpcheck.features.replicas.members import MemberParameter
from sharpcheck.features.replicas.updates import UPDATE_ROUNDING, Judgement, rate_of
from sharpcheck.model import events
from sharpcheck.model.findings import Code

# The others divide by the gradient's own size, so a factor on the gradient does not reach the update.
_LINEAR_OPTIMIZERS = ("SGD", "ASGD")
_RATE_ROUNDING = 5e-3
# A rate that is known no better than this could be taken for half or twice itself.
_WIDEST_SPREAD = 0.25
_GIVE_RATE = "give the table's one-device rate as `rate:`"


@dataclass
class ShardUpdate:
    site: events.Site
    change: torch.Tensor
    grad: torch.Tensor | None
    """As it was before any clipping."""
    optimizer: str = ""
    rate: float | None = None
    """None for an update by hand."""
    writes: int = 1


@dataclass(eq=False)
class Shard:
    name: str
    parameter: MemberParameter
    grads: Contributions[torch.device]
    start: torch.Tensor | None = None
    unclipped: torch.Tensor | None = None
    grad_site: events.Site | None = None
    """The last call that wrote its gradient."""
    update: ShardUpdate | None = None
    first_rate: float | None = None
    is_cleared: bool | None = None
    """Before the first backward of this step."""

    def draft(self, site: events.Site, message: str, has: Shown, should: Shown, **fields: Any) -> DeviceDraft:
        device, is_grad = self.parameter.weight.device, not isinstance(has, str)
        return draft_of(Code.SHARD_UPDATE, self.name, device, has, should, is_grad, at=site, message=message, **fields)


@dataclass
class TableStep:
    """Judges one step of a table. `rates` are the replicas', and `declared` is the one that the program has given."""

    shards: Sequence[Shard]
    rates: Sequence[float]
    declared: float | None
    cleared_at: events.Site | None = None
    scaled_at: events.Site | None = None
    """These are the latest calls that cleared a gradient, and that multiplied or divided a shard's."""
    is_divided: bool = False
    """The latter has divided by a whole number, which no clipping does."""
    judgement: Judgement = field(default_factory=Judgement)

    def judge(self) -> Judgement:
        updated = [each for each in self.shards if each.update is not None]
        for shard in self.shards:
            if shard.grads.is_zero:
                continue
            if shard.update is None:
                assert updated[0].update is not None
                site = updated[0].update.site
                message = f"{site.title} updates other shards of {{parameter}}, but not the one on {{devices}}"
                self.judgement.drafts.append(shard.draft(site, message, "no update", "an update"))
            elif shard.update.rate is None:
                self._by_hand(shard, shard.update)
            else:
                self._by_optimizer(shard, shard.update, shard.update.rate)
        return self.judgement

    def _by_optimizer(self, shard: Shard, update: ShardUpdate, rate: float) -> None:
        assert update.grad is not None
        factors = _factors(shard, update.grad)
        if not factors:
            self._wrong_grad(shard, update, update.grad)
            return
        shard.first_rate = shard.first_rate or rate
        declared = self.declared and shard.first_rate and self.declared * rate / shard.first_rate
        if update.optimizer not in _LINEAR_OPTIMIZERS and factors[0] > 0:
            factors = [1.0]
        if rate:
            self._judge_rate(shard, update, [each * rate for each in factors], factors, declared)

    def _by_hand(self, shard: Shard, update: ShardUpdate) -> None:
        now, grads, dtype = shard.parameter.values(), shard.grads, shard.parameter.twin.dtype
        allowed = len(grads) * closeness.weight_rounding(now, dtype)
        written = closeness.write_rounding(now - update.change, now, dtype, update.writes)
        rates = [rate for each in grads.expected if (rate := rate_of(update.change, each, grads.rounding, written))]
        factors = [] if update.grad is None else _factors(shard, update.grad)
        if rates and rates[0].spread < _WIDEST_SPREAD * abs(rates[0].value):
            self.judgement.has_measured = True
            # Nothing shows a schedule that is written by hand, so a declared rate is for the first step alone.
            if shard.first_rate is None or not self.declared:
                spread = rates[0].spread / abs(rates[0].value)
                self._judge_rate(shard, update, [each.value for each in rates], factors, self.declared, spread)
            shard.first_rate = rates[0].value
        elif rates and (factors or update.grad is None):
            if self.declared or self.rates or not any(_is_one(shard, each) for each in factors):
                self.judgement.too_small = update.site
        elif any(_is_one(shard, each) for each in factors):
            return
        elif update.grad is not None and not factors:
            self._wrong_grad(shard, update, update.grad)
        elif not rates and self._source(shard, update.change, allowed):
            self._wrong_grad(shard, update, update.change, allowed)
        else:
            self._skip(update, "the shard's update is not plain SGD, and its gradient is not one device's")

    def _judge_rate(
        self,
        shard: Shard,
        update: ShardUpdate,
        rates: list[float],
        factors: list[float],
        declared: float | None,
        spread: float = 0.0,
    ) -> None:
        """`rates` are those at which one device would make this update, and `factors` relate the gradients likewise."""
        expected = [declared] if declared else [each for each in self.rates if each]
        count = max(len(shard.grads), len(self.shards))
        rounding = max(_RATE_ROUNDING, shard.grads.rounding, 1.5 * spread)
        if any(about(each, other, rounding) for each in rates for other in expected):
            return
        has_right_grad = any(_is_one(shard, each) for each in factors)
        # With the right gradient, a table may have a rate of its own, but not the replicas' divided by their number.
        wrong = [1 / count] if has_right_grad else [count, 1 / count, len(shard.grads)]
        off = [other for other in expected if any(about(rates[0] / other, each, rounding) for each in wrong)]
        is_clipped = bool(factors) and not any(_is_one(shard, factors[0] / each) for each in (1, *wrong))
        is_clipped &= not self.is_divided
        if off or (declared and not is_clipped):
            self._wrong_rate(shard, update, rates[0], (off or expected)[0], factors)
        elif is_clipped:
            self._skip(update, f"the shard's gradient is {factors[0]:.4g} times one device's, for no known reason")
        elif not has_right_grad:
            self._skip(update, f"it is not known if the shard's rate makes up for the number of devices; {_GIVE_RATE}")

    def _wrong_rate(
        self, shard: Shard, update: ShardUpdate, rate: float, expected: float, factors: list[float]
    ) -> None:
        message = (
            f"{update.site.title} moves {{parameter}} {rate / expected:.3g} times as far as one device would, "
            "in its shards on {devices}"
        )
        notes = (
            [] if self.declared else [f"The one-device rate is taken from the replicas. If it is not, {_GIVE_RATE}."]
        )
        if factors and not _is_one(shard, factors[0]):
            notes.insert(0, f"Its gradient is {factors[0]:.3g} times one device's. Divide it, or the rate, by that.")
        sides, cause = (f"in effect a rate of {rate:.3g}", f"{expected:.3g}"), shard.parameter.weight.optimizer_at
        if factors and not _is_one(shard, factors[0]):
            loss = shard.grads.expected[0].losses[0]
            cause = self.scaled_at or (None if about(loss.means, 1) else loss.scaled_at) or cause
        self.judgement.drafts.append(shard.draft(update.site, message, *sides, cause=cause, notes=tuple(notes)))

    def _wrong_grad(self, shard: Shard, update: ShardUpdate, grad: torch.Tensor, allowed: float = 0.0) -> None:
        source = self._source(shard, grad, allowed) or "a gradient that is not its slice of the one-device gradient"
        cause = shard.grad_site
        if shard.is_cleared is False:
            source, cause = "a gradient that was not cleared after the step before", self.cleared_at
        message = f"{update.site.title} updates the shard of {{parameter}} on {{devices}} from {source}"
        expected = shard.grads.expected[0].grad
        shown = (grad, expected) if grad is update.grad else (source, "its own slice")
        self.judgement.drafts.append(shard.draft(update.site, message, *shown, cause=cause))

    def _source(self, shard: Shard, grad: torch.Tensor, allowed: float) -> str | None:
        rounding = max(UPDATE_ROUNDING, shard.grads.rounding)
        if not grad.any():
            return "no gradient"
        slices = [each for each in self.shards if each.parameter.twin.shape == shard.parameter.twin.shape]
        if any(_factors(each, grad, allowed) for each in slices):
            return "the slice of the gradient that belongs to another shard"
        total = torch.stack([each.grads.expected[0].grad for each in slices]).sum(0)
        if closeness.factor_between(grad, total, rounding, allowed):
            return "an average over the shards, though each holds another part of the table"
        if any(closeness.factor_between(grad, shard.grads.grad_of(each), rounding, allowed) for each in shard.grads):
            return "the samples of one device alone"
        return None

    def _skip(self, update: ShardUpdate, reason: str) -> None:
        self.judgement.unchecked.append((update.site, reason))


def _factors(shard: Shard, grad: torch.Tensor, allowed: float = 0.0) -> list[float]:
    """How many times the one-device gradient it is, by each reading that fits."""
    rounding = UPDATE_ROUNDING if allowed else shard.grads.fit_rounding
    found = (closeness.factor_between(grad, each.grad, rounding, allowed) for each in shard.grads.expected)
    return sorted((each for each in found if each), key=lambda each: not _is_one(shard, each))


def _is_one(shard: Shard, factor: float) -> bool:
    return about(factor, 1) or about(factor, 1, shard.grads.rounding)
