"""One parameter that a rank trains, from one update to the next. It may or may not be a replica of other ranks'."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.features.ranks.differences import GRADIENT
from sharpcheck.features.ranks.reports import Added, Averaging, Key, ParameterReport, Weights
from sharpcheck.features.ranks.watched import Writes
from sharpcheck.features.replicas import updates
from sharpcheck.features.replicas.backward import AddedGrad
from sharpcheck.features.replicas.contributions import Contributions, ExpectedGrad, GradSum
from sharpcheck.features.replicas.drafts import DeviceDraft
from sharpcheck.features.replicas.losses import LossScale
from sharpcheck.features.replicas.members import DeclaredMember, MemberParameter
from sharpcheck.features.replicas.rounds import ReplicatedParameter, ReplicaUpdate, Round
from sharpcheck.features.replicas.settings import Setting
from sharpcheck.model import events


class Rank(DeclaredMember):
    """Stands for a rank, with all its modules, in the rules for replicas. Only one's own has any tensors."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.parameters, self.buffers, self.prefixes, self.numbers = {}, {}, {}, {}

    def __str__(self) -> str:
        return f"rank {self.index}"


class RankGrads(Contributions[DeclaredMember]):
    has_met = False
    """Since this rank's latest backward. Until then, it is not known what the others have added."""
    may_be_summed = False
    """With no declaration, losses that are sums may be added up as well as averaged."""
    unsent_adjustment: torch.Tensor | None = None

    def adjust(self, key: DeclaredMember, grad: torch.Tensor) -> None:
        super().adjust(key, grad)
        self.unsent_adjustment = grad

    def add(self, key: DeclaredMember, added: GradSum, earlier: torch.Tensor | None, was_cleared: bool) -> None:
        self.has_met, self.unsent_adjustment = False, None
        self.may_be_summed &= added.loss.per_element is not None
        super().add(key, added, earlier, was_cleared)

    @property
    def expected(self) -> list[ExpectedGrad]:
        return [*super().expected, self.mixed([1.0] * len(self))] if self.may_be_summed else super().expected

    def is_right(self, grad: torch.Tensor, rounding: float = 0.0, times: float = 1.0) -> bool:
        return self.has_met and super().is_right(grad, rounding, times)


@dataclass(eq=False, kw_only=True)
class RankParameter(ReplicatedParameter):
    key: Key
    local: MemberParameter
    rank: Rank
    made_at: events.Site
    used_at: events.Site
    """By its latest backward."""
    model: int
    """The outermost module that is known to hold it."""

    declared_at: events.Site | None = None
    summed: bool = False
    is_wrapped: bool = False
    broadcast_at: events.Site | None = None
    """Where it was given another rank's weights before training."""
    reduced_at: events.Site | None = None
    """The first collective that has sent its gradient."""
    averaged_at: events.Site | None = None
    """One that has combined weights that were trained apart."""
    given_at: events.Site | None = None
    """The latest that has given it weights during training."""
    has_skipped_reduction: bool = False
    starts_equal: bool | None = None
    is_pooled: bool = False
    """Its gradient is added to that of a replica on another device of this rank."""
    has_own_options: bool = False
    is_updated: bool = False
    """On any rank."""

    writes: Writes = field(default_factory=list)
    setting: Setting = field(default_factory=Setting)
    mistakes: list[Draft] = field(default_factory=list)
    """The first ones, which count only if it turns out to be a replica."""
    wrong_updates: list[Draft] = field(default_factory=list)
    parting: list[Draft] = field(default_factory=list)
    """These two are no mistakes where the weights are averaged now and then."""
    uneven: DeviceDraft | None = None
    unchecked: list[tuple[events.Site, str]] = field(default_factory=list)
    too_small: events.Site | None = None
    is_measured: bool = False
    _news: ParameterReport = field(default_factory=ParameterReport)
    _received: tuple[torch.Tensor, events.Site] | None = None
    _told_lines: int = 0
    _grads: RankGrads | None = None

    def of(self, member: DeclaredMember) -> MemberParameter:
        return self.local

    def open_round(self) -> Round:
        """The one that a new gradient belongs to."""
        last, weights = self.round, self.local.values()
        if last is not None and not last.updates and last.is_unchanged(self.rank, weights):
            return last
        self.close_round()
        grads = self._grads = RankGrads(len(self.names), self.summed, self.twin.dtype)
        grads.may_be_summed = self.declared_at is None
        self.previous, self.round = last, Round(self, last.step + 1 if last else 1, grads, weights)
        self._news.added, self._told_lines = [], 0
        return self.round

    def close_round(self) -> None:
        if (last := self.round) is None:
            return
        now = self.local.values()
        if self._received is not None:
            (before, cause), self._received = self._received, None
            self._news.averaging = Averaging(before, now, self.local.weight.written_at, cause, last.step)
        if any(each.optimizer == "LBFGS" for each in last.updates.values()):
            self.unchecked = [(last.leading.site, "LBFGS changes the weights many times within one step")]
        elif last.updates and not now.isfinite().all():
            reason = f"{self.name} is no longer finite, so it cannot be told what its updates should be"
            self.unchecked = [(last.leading.site, reason)]
        elif last.updates and not (self._grads and self._grads.has_met):
            self.has_skipped_reduction = True
        elif last.updates and not (self.wrong_updates or self.is_pooled):
            judgement = updates.Judgement()
            updates.judge(last, list(last.updates.values()), now, self.summed, judgement)
            self.wrong_updates += judgement.drafts
            self.uneven = self.uneven or next(iter(judgement.warnings), None)
            self.unchecked = self.unchecked or judgement.unchecked
            self.too_small = self.too_small or judgement.too_small
            self.is_measured |= judgement.has_measured

    def add(self, got: AddedGrad, loss: LossScale, site: events.Site) -> Round:
        current = self.open_round()
        assert current.start is not None
        had_grad = self.rank in current.grads and bool(current.grads.grad_of(self.rank).any())
        added = Added(GradSum(got.grad, loss), got.earlier, had_grad and got.earlier is None)
        current.grads.add(self.rank, added.grads, added.earlier, added.was_cleared)
        self._news.added = _shortened([*self._news.added, added])
        self.used_at = site
        self._news.latest = self._weights(current.start, site)
        if self.starts_equal is None and self._news.first is None:
            self._news.first = self._news.latest
        return current

    def record(self, update: ReplicaUpdate) -> None:
        if self.round is None:
            return
        if (known := self.round.updates.get(update.member)) and known.grad is not None and update.grad is not None:
            if not update.grad.any():
                known.after = update.after
                return
            update.times = known.times + 1
        self.round.updates[update.member] = update
        lineage = update.lineage
        handled = {GRADIENT: (len(lineage.route) + lineage.is_only_rescaled, lineage.site)} if lineage else {}
        self.setting = Setting(update.options, update.changes | handled)
        self._news.is_updated = True
        self._news.added = []

    def receive(self, site: events.Site) -> None:
        """Its weights have been written with what other ranks have sent."""
        if self.round is None:
            self.broadcast_at = site
            return
        self.given_at = site
        if self.round.updates and not self.reduced_at:
            self.averaged_at = self.averaged_at if site.name == "Broadcast" else site
            self._received = self.round.leading.after, site

    def end(self) -> None:
        """A rank that has never stepped may fetch its weights just before it computes, and so not get the last."""
        self.close_round()
        if self.round is None and self.declared_at:
            self._news.first = self._weights(self.local.values(), self.declared_at)
        if self.round is not None and (self.setting.options or self.round.updates or not self.given_at):
            now, site = self.local.values(), self.local.weight.written_at
            updated = self.round.leading.after if self.round.updates else now
            self._news.ends = [self._weights(each, site) for each in (updated, now)]

    def take_news(self) -> ParameterReport | None:
        if self.round is not None and len(lines := self.round.handlings.ran) > self._told_lines:
            self._news.lines, self._told_lines = lines, len(lines)
        if self._grads is not None:
            self._news.adjusted, self._grads.unsent_adjustment = self._grads.unsent_adjustment, None
        news, self._news = self._news, ParameterReport()
        return news if news.adjusted is not None or any(vars(news).values()) else None

    def take(self, reports: Mapping[int, ParameterReport], ranks: Sequence[Rank]) -> None:
        """Adds the other ranks' gradients. A rank that has had no batch joins their step here."""
        self.is_updated |= any(each.is_updated for each in reports.values())
        if self.round is not None:
            handlings = self.round.handlings
            lines = (pair for each in reports.values() for pair in each.lines.items())
            handlings.usual |= {line: site for line, site in lines if line not in handlings.ran}
        others = {ranks[rank]: each.added for rank, each in reports.items() if each.added}
        has_own = others.pop(self.rank, None) is not None
        if others:
            grads = (self.round if has_own and self.round else self.open_round()).grads
            for rank, added in others.items():
                for each in added:
                    grads.add(rank, each.grads, each.earlier, each.was_cleared)
        if self._grads is not None:
            self._grads.has_met |= has_own or bool(others)
            for index, report in reports.items():
                if report.adjusted is not None and ranks[index] in self._grads:
                    self._grads.adjust(ranks[index], report.adjusted)
            self._grads.unsent_adjustment = None

    def _weights(self, values: torch.Tensor, site: events.Site) -> Weights:
        return Weights(values, list(self.writes), self.setting, site, self.round.step if self.round else 1)


def _shortened(added: list[Added]) -> list[Added]:
    """Only what came before the latest clearing, and what has come since, need be told apart."""
    if len(added) < 2 or (len(added) == 2 and added[1].was_cleared):
        return added
    at = 0 if added[-1].was_cleared else len(added) - 2
    one, other = added[at : at + 2]
    return [*added[:at], Added(one.grads + other.grads, one.earlier, one.was_cleared), *added[at + 2 :]]
