"""A table of which each rank has one shard. Its rows must be the whole table's, and so must its updates.

Autograd does not see the collectives, so the one-device gradient is worked out from the gradient of each rank's rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.observers.observer import RunState
from sharpcheck.features.ranks.reports import RowGrads, TableReport
from sharpcheck.features.ranks.rows import RowTracker, WholeRows
from sharpcheck.features.replicas import closeness, drafts
from sharpcheck.features.replicas.backward import BackwardPass, nonzero_grad
from sharpcheck.features.replicas.contributions import Contributions, GradSum
from sharpcheck.features.replicas.losses import LossScale
from sharpcheck.features.replicas.members import DeclaredMember
from sharpcheck.features.replicas.operations import Operation, argument
from sharpcheck.features.replicas.rows import Table
from sharpcheck.features.replicas.shard_set import why_invalid
from sharpcheck.features.replicas.shard_updates import Shard, ShardUpdate, TableStep
from sharpcheck.features.replicas.steps import SteppedParameter
from sharpcheck.model import events
from sharpcheck.model.findings import Code

_ADVICE = "Subtract the first row of the rank's shard from the ids, and keep its result only for the ids that it holds."


class RankTable:
    def __init__(
        self, call: events.Call, member: DeclaredMember, run: RunState, size: int, rates: Callable[[], list[float]]
    ) -> None:
        """`rates` gives those of the replicas."""
        self._site, self._log, self._rank, self._size, self._rates = call.site, run.log, member.index, size, rates
        dim, self._summed, self._rate = (argument(call.site, call.arguments, key) for key in ("dim", "summed", "rate"))
        self._dim, self.is_active = dim % 2, True
        name, self.local = next(iter(member.parameters.items()))
        self._shard = Shard(name or "the table", self.local, self._no_grads())
        self.rows = RowTracker(self.local, self._rank, run.twins)
        self._news = TableReport()
        self._sent_version: int | None = None
        self._grad_storage: int | None = None
        self._cleared_at: events.Site | None = None
        self._scaled_at: events.Site | None = None
        self.step = 1
        if reason := why_invalid([member], dim, self._rate):
            self.give_up(reason)

    def before(self, call: events.Call) -> None:
        self.rows.before(call)
        if meaning_of(call.site).clips_grads and self._shard.unclipped is None:
            self._shard.unclipped = nonzero_grad(self.local)

    def follow(self, operation: Operation) -> None:
        self.rows.follow(operation)
        if operation.clears_grads and (not operation.writes or operation.inputs[0].storage == self._grad_storage):
            self._cleared_at = operation.site
        elif (operation.dataflow.divides or operation.dataflow.multiplies) and self._shard.start is not None:
            self._scaled_at = operation.site if self._shard.update is None else self._scaled_at
        for view in events.tensor_views_in(operation.arguments[:1]):
            if view.id == self.local.weight.id and view.grad is not None:
                self._grad_storage = view.grad.storage
                self._shard.grad_site = operation.site if operation.meaning.sets_grad else self._shard.grad_site
        for write in operation.writes:
            self._note_grad_write(write.target, operation.site)
            if write.target.storage == self.local.weight.storage and self._shard.start is not None:
                self._note_update_by_hand(operation.site)

    def after_collective(self, views: list[events.TensorView], site: events.Site) -> None:
        self._note_grad_write(views[0], site)
        self.rows.receive(views, site)

    def after_backward(self, backward: BackwardPass) -> list[WholeRows]:
        """Returns the rows that it has reached."""
        if (added := backward.added_to(self.local)) is not None:
            if self._shard.is_cleared is None:
                self._shard.is_cleared = added.earlier is None
            self._shard.grad_site, self._shard.unclipped = backward.site, None
        reached = [each for each in self.rows.gathered.values() if each.grads]
        for rows in reached:
            grad, rows.grads[:] = torch.stack(rows.grads).sum(0), []
            if self.is_active and self.rows.tables and (ids := self._ids_of(rows)) is not None:
                self._shard.start = self.local.values()
                self._news.grads.append(self._row_grads(rows, ids, grad, backward))
        return reached

    def after_step(self, stepped: SteppedParameter) -> None:
        grad = stepped.grad if self._shard.unclipped is None else self._shard.unclipped
        change, rate = stepped.after - stepped.before, stepped.options.get("lr")
        self._shard.update = ShardUpdate(stepped.site, change, grad, stepped.optimizer, rate)

    def take_news(self) -> TableReport:
        news, self._news = self._news, TableReport()
        if self._sent_version != self.local.weight.version:
            self._sent_version, news.shard = self.local.weight.version, self.local.values()
        news.updated_at = self._shard.update.site if self._shard.update else None
        news.has_failed = not self.is_active
        return news

    def take(self, everyone: Sequence[TableReport]) -> None:
        self.is_active &= not any(each.has_failed for each in everyone)
        for rank, report in enumerate(everyone) if self.is_active else ():
            for each in report.grads:
                self._shard.grads.add(
                    torch.device("meta", rank), GradSum(self._own_slice(each), each.loss), None, False
                )
        if self.is_active and (site := next(filter(None, (each.updated_at for each in everyone)), None)):
            self._judge(site)
        if self.is_active and any(each.shard is not None for each in everyone):
            self._take_shards([each.shard for each in everyone])

    def finish(self) -> None:
        if self.step == 1:
            self.give_up("no update of these shards was seen to follow from a backward through their gathered rows")

    def give_up(self, reason: str) -> None:
        if self.is_active:
            self._log.list_unchecked(self._site, reason)
        self.is_active = False

    def _take_shards(self, sent: list[torch.Tensor | None]) -> None:
        known = self.rows.tables[0].shards if self.rows.tables else sent
        shards = [
            each for new, old in zip(sent, known, strict=True) if (each := old if new is None else new) is not None
        ]
        if len({each.size(1 - self._dim) for each in shards}) > 1:
            shapes = [list(each.shape) for each in shards]
            self.give_up(f"shards of shapes {shapes} do not make one table along dimension {self._dim}")
        elif self.rows.tables:
            self.rows.tables = [replace(each, shards=shards) for each in self.rows.tables]
        else:
            table = Table(shards, self._dim)
            self.rows.tables = [table, *([replace(table, is_interleaved=True)] if table.can_interleave else [])]

    def _ids_of(self, rows: WholeRows) -> torch.Tensor | None:
        route = rows.route
        if route.wrong is not None and route.gathered_at is not None:
            wrong, site = route.wrong, route.gathered_at
            message = "the gathered rows are not those of {parameter}: "
            message += f"for id {wrong.id}, {site.title} gives {wrong.what}"
            draft = drafts.draft_of(Code.GATHERED_ROWS, self._shard.name, f"rank {self._rank}", wrong.has, wrong.should)
            self._report(
                [replace(draft, at=site, message=message, cause=route.cause or route.looked_up_at, notes=(_ADVICE,))]
            )
        elif (ids := self.rows.ids_of(rows)) is not None and rows.values.any():
            return ids
        self.give_up("no tensor was found to hold the ids of the gathered rows")
        return None

    def _row_grads(self, rows: WholeRows, ids: torch.Tensor, grad: torch.Tensor, backward: BackwardPass) -> RowGrads:
        """The rows may have been scaled on the way."""
        table, twin = self.rows.tables[0], rows.twin
        expected, values = table.rows(ids).sum(1), closeness.cpu_copy(rows.values).reshape(len(ids), -1)
        factors = ((values * expected).sum(1) / expected.square().sum(1)).nan_to_num(1, 1, 1)
        losses = backward.graph.losses(
            lambda node: True if node is twin.grad_fn or getattr(node, "variable", None) is twin else None,
            {True: tuple(twin.shape)},
        )
        return RowGrads(ids, grad.reshape(len(ids), -1) * factors.unsqueeze(1), losses.get(True, LossScale()))

    def _own_slice(self, sent: RowGrads) -> torch.Tensor:
        table, ids = self.rows.tables[0], sent.ids.flatten()
        grads, is_own = sent.grads.repeat_interleave(sent.ids.size(1), 0), (ids >= 0) & (ids < table.length)
        if self._dim:
            grads = grads.split([each.size(1) for each in table.shards], 1)[self._rank]
        else:
            owners, ids = table.place_of(ids)
            is_own &= owners == self._rank
        return torch.zeros_like(table.shards[self._rank]).index_add(0, ids[is_own], grads[is_own])

    def _note_grad_write(self, view: events.TensorView, site: events.Site) -> None:
        if view.storage == self._grad_storage:
            self._shard.grad_site, self._shard.unclipped = site, None

    def _note_update_by_hand(self, site: events.Site) -> None:
        """What follows an optimizer's step, such as normalising the rows, is no part of the update."""
        shard, known = self._shard, self._shard.update
        if shard.start is not None and not (known and known.optimizer):
            grad = nonzero_grad(self.local) if shard.unclipped is None else shard.unclipped
            grad = known.grad if known and known.grad is not None else grad
            shard.update = ShardUpdate(
                site, self.local.values() - shard.start, grad, writes=1 + (known.writes if known else 0)
            )

    def _judge(self, site: events.Site) -> None:
        shard = self._shard
        if not len(shard.grads):
            self.give_up("a shard was updated, but no backward was seen to reach rows gathered from all the shards")
        elif shard.update is not None:
            judgement = TableStep(
                [shard], self._rates(), self._rate, self._cleared_at, self._scaled_at or shard.grad_site
            ).judge()
            self._report(judgement.drafts)
            for at, reason in judgement.unchecked[:1]:
                self._log.list_unchecked(at, reason)
        elif not shard.grads.is_zero:
            message = f"{site.title} updates other shards of {{parameter}}, but not the one on {{devices}}"
            self._report([shard.draft(site, message, "no update", "an update")])
        shard.grads = self._no_grads()
        shard.start = shard.update = shard.unclipped = shard.is_cleared = None
        self.rows.gathered = {}
        self.step += 1

    def _report(self, found: list[drafts.DeviceDraft]) -> None:
        if found:
            drafts.report(self._log, [replace(each, step=self.step) for each in found])
            self.give_up("these shards are not checked after their first error")

    def _no_grads(self) -> Contributions[torch.device]:
        return Contributions(self._size, self._summed, self.local.twin.dtype)
