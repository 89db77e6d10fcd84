"""Takes the shards of one `Expect.Shards` through their training."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations, pairwise

import torch

from sharpcheck.engine.checks import values
from sharpcheck.engine.mapping.dataflow import dataflow_of
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.observers.observer import RunState
from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.backward import BackwardPass, has_grad, nonzero_grad
from sharpcheck.features.replicas.contributions import Contributions, GradSum
from sharpcheck.features.replicas.declaration import Declaration
from sharpcheck.features.replicas.flows import Flow
from sharpcheck.features.replicas.inputs.samples import picked_at
from sharpcheck.features.replicas.inputs.steps import StepInputs
from sharpcheck.features.replicas.lookups import Lookups
from sharpcheck.features.replicas.losses import LossScale, Node
from sharpcheck.features.replicas.members import DeclaredMember
from sharpcheck.features.replicas.operations import Operation, Write
from sharpcheck.features.replicas.shadows import Gathered, Shadows
from sharpcheck.features.replicas.shard_updates import Shard, ShardUpdate, TableStep
from sharpcheck.features.replicas.steps import SteppedParameter
from sharpcheck.features.replicas.weights import TrackedWeight
from sharpcheck.model import events
from sharpcheck.model.findings import Code


class ShardSet(Declaration):
    noun = "shard"

    def __init__(
        self,
        site: events.Site,
        members: list[DeclaredMember],
        summed: bool,
        run: RunState,
        dim: int,
        rate: float | None,
        inputs: StepInputs,
    ) -> None:
        super().__init__(site, members, summed, run.log)
        self._rate, self._dim, self._inputs = rate, dim % 2, inputs
        self._replicas_rates: list[Callable[[], list[float]]] = []
        self._shards: list[Shard] = []
        self._grad_storages: dict[int, Shard] = {}
        self._probed: set[events.Site] = set()
        self._were_cleared = True
        self._has_trained = self._has_judged = self._has_looked_up = False
        self._backwards = 0
        self._cleared_at: events.Site | None = None
        self._scaled_at: events.Site | None = None
        self._is_divided = False
        self._width: int | None = None
        if reason := why_invalid(members, dim, rate):
            self.give_up(reason)
        else:
            named = [next(iter(member.parameters.items())) for member in members]
            self._shards = [Shard(name or "the table", each, self._no_grads(each.twin)) for name, each in named]
            self._width = sum(parameter.twin.size(1) for _, parameter in named) if dim % 2 else None
        shards = [each.parameter for each in self._shards]
        self.shadows = Shadows(shards, self._width or (shards[0].twin.size(1) if shards else None), run)
        self._lookups = Lookups(shards, self._shards[0].name if shards else "", dim % 2, run.twins)

    def before_call(self, call: events.Call) -> None:
        self.shadows.before(call)
        if not self._has_looked_up and any(
            each.data.dtype is torch.int64 for each in events.tensor_views_in(call.arguments)
        ):
            self._has_looked_up = True
            self._check_slices()
        if meaning_of(call.site).clips_grads or dataflow_of(call.site).clamps:
            for view in events.tensor_views_in(call.arguments):
                grad = view.grad if meaning_of(call.site).clips_grads else view
                shard = self._grad_storages.get(grad.storage) if grad else None
                if grad is not None and shard is not None and shard.unclipped is None:
                    shard.unclipped = closeness.cpu_copy(grad.data)

    def after_call(self, call: events.Call, operation: Operation) -> None:
        self.shadows.after(call, operation)
        self._lookups.follow(operation)
        for view in events.tensor_views_in(operation.arguments[:1]):
            shard = next((each for each in self._shards if each.parameter.weight.id == view.id), None)
            if view.grad is not None and shard is not None:
                self._grad_storages[view.grad.storage] = shard
                if operation.meaning.sets_grad:
                    shard.grad_site, shard.unclipped = operation.site, None
        reads_grad = any(each.storage in self._grad_storages for each in operation.inputs)
        if operation.clears_grads and (reads_grad or not operation.writes):
            self._cleared_at = operation.site
        elif reads_grad and (operation.dataflow.divides or operation.dataflow.multiplies):
            self._scaled_at = operation.site
            self._is_divided = operation.dataflow.divides and any(type(each) is int for each in operation.arguments)
        for write in operation.writes:
            if (shard := self._grad_storages.get(write.target.storage)) and not operation.dataflow.clamps:
                shard.grad_site, shard.unclipped = operation.site, None

    def forget(self, freed: events.Freed) -> None:
        self.shadows.forget(freed)
        self._lookups.forget(freed)
        for storage in freed.storages:
            self._grad_storages.pop(storage, None)

    def before_backward(self, backward: BackwardPass) -> None:
        self._were_cleared = not any(has_grad(each.parameter) for each in self._shards)

    def after_backward(self, backward: BackwardPass) -> None:
        self._backwards += 1
        arrived = self._arrived()
        if arrived:
            self._check_placement(self.members)
            self._conclude(is_complete=True)
        for shard in self._shards:
            if (added := backward.added_to(shard.parameter)) is not None:
                self._has_trained = True
                shard.grad_site, shard.unclipped = backward.site, None
                if shard.is_cleared is None:
                    shard.is_cleared = added.earlier is None
                self._grad_storages[added.view.storage] = shard
        if arrived and self.is_active:
            self._has_trained = True
            self._replicas_rates = backward.rates
            self._contribute(arrived, backward)
        self._check_rows()

    def after_step(self, stepped: SteppedParameter) -> None:
        if shard := self._shard_of(stepped.weight):
            grad = stepped.grad if shard.unclipped is None else shard.unclipped
            change, rate = stepped.after - stepped.before, stepped.options.get("lr")
            self._record(shard, ShardUpdate(stepped.site, change, grad, stepped.optimizer, rate))

    def after_write(self, operation: Operation, write: Write, weight: TrackedWeight, flow: Flow) -> None:
        shard = self._shard_of(weight)
        if shard is None:
            return
        # What follows an optimizer's step, such as normalising the rows, is no part of the update.
        if shard.start is None or operation.module is not None or (shard.update and shard.update.optimizer):
            self.shadows.reset()
            return
        twin = shard.parameter.twin
        grad = nonzero_grad(shard.parameter) if shard.unclipped is None else shard.unclipped
        if shard.update is not None and shard.update.grad is not None:
            grad = shard.update.grad
        writes = 1 + (shard.update.writes if shard.update else 0)
        self._record(shard, ShardUpdate(operation.site, closeness.cpu_copy(twin) - shard.start, grad, writes=writes))

    def finish(self, is_complete: bool) -> None:
        if not self.is_active:
            return
        if is_complete and not self._placements:
            self._check_placement(self.members)
        self._conclude(is_complete)
        if not self._has_judged and (self._has_trained or self._backwards):
            self.give_up("no update of these shards was seen to follow from a backward")
        self._note_small_updates()
        self._inputs.close()

    def _shard_of(self, weight: TrackedWeight) -> Shard | None:
        return next((each for each in self._shards if each.parameter.weight is weight), None)

    def _no_grads(self, twin: torch.Tensor) -> Contributions[torch.device]:
        return Contributions(len(self.members), self.summed, twin.dtype)

    def _arrived(self) -> dict[Gathered, torch.Tensor]:
        """The gradients that this backward has brought to gathered rows, each counted once."""
        gathered = self.shadows.gathered
        fired = {key: rows for key, rows in gathered.items() if rows.grads and not rows.is_relay}
        for key, rows in list(fired.items()):
            for source in rows.made_from & gathered.keys():
                # One shard's part may have been watched only because a figure was logged from it.
                is_as_whole = gathered[source].is_whole or not rows.is_whole
                if source in fired and gathered[source].device == rows.device and is_as_whole:
                    fired.pop(key, None)
        for rows in list(fired.values()):
            for source in rows.made_from & gathered.keys():
                gathered[source].is_relay = True
        arrived = {rows: torch.stack(rows.grads).sum(0) for rows in fired.values() if not rows.is_relay}
        for rows in gathered.values():
            rows.grads.clear()
        return arrived

    def _contribute(self, arrived: dict[Gathered, torch.Tensor], backward: BackwardPass) -> None:
        by_device: dict[torch.device, list[torch.Tensor]] = {}
        for rows, grad in arrived.items():
            self._check_columns(rows)
            grads = self.shadows.table_grads(rows, grad)
            known = by_device.get(rows.device)
            by_device[rows.device] = grads if known is None else list(map(torch.add, known, grads))
        nodes = {rows.twin.grad_fn: rows.device for rows in arrived if rows.twin.grad_fn is not None}
        leaves = {id(rows.twin): rows.device for rows in arrived}

        def owner(node: Node) -> torch.device | None:
            return nodes.get(node) or leaves.get(id(getattr(node, "variable", None)))

        losses = backward.graph.losses(owner, {rows.device: tuple(rows.twin.shape) for rows in arrived})
        # Replicas that use the rows have their data checked already.
        if not backward.rates:
            passes = {str(key): own for key, own in self._inputs.tracker.passes_by(backward, owner, by_device).items()}
            self._inputs.add(self.step, passes, passes if self._were_cleared else ())
        for device, grads in by_device.items():
            for shard, grad in zip(self._shards, grads, strict=True):
                shard.start = shard.parameter.values()
                shard.grads.add(device, GradSum(grad, losses.get(device, LossScale())), None, self._were_cleared)

    def _check_slices(self) -> None:
        """Where the shards were cut from one table, each must have its own part of that."""
        twins = [each.parameter.twin for each in self._shards]
        parts = [self._inputs.tracker.origins.batch(each, self.site) for each in twins if each.numel()]
        if len(parts) < len(twins) or any(each.is_whole or len(each.axes) != 2 for each in parts):
            return
        if any(each.source != parts[0].source or each.source.is_constant for each in parts):
            return
        slices = [each.axes[self._dim].tolist() for each in parts]
        self._lookups.is_interleaved = all(own[0] < later[0] < own[-1] for own, later in pairwise(slices))
        for at, later in combinations(range(len(parts)), 2):
            if common := sorted({*slices[at]} & {*slices[later]}):
                site, noun = picked_at(parts[later], parts[at], len(parts)), "column" if self._dim else "row"
                device = self._shards[at].parameter.weight.device
                message = (
                    f"the shards of {{parameter}} on {device} and {{devices}} are both cut from its {noun} {common[0]}"
                )
                draft = self._shards[later].draft(site or self.site, message, f"{noun} {common[0]} twice", "once")
                self._report([replace(draft, code=Code.GATHERED_ROWS, step=1)])

    def _check_rows(self) -> None:
        lookups = self._lookups
        self._report(replace(each, step=self.step) for each in lookups.faults[:1])
        if self.is_active and lookups.unfollowed is not None:
            reason = (
                "no tensor was found to hold the ids of these rows, so they were not compared with the whole table's"
            )
            self._log.list_unchecked(lookups.unfollowed, reason, essential=True)
        lookups.unfollowed = None

    def _check_columns(self, rows: Gathered) -> None:
        """Two probes show which of the table's columns each of the rows' columns was taken from."""
        width, shape = self._width, rows.shadow.shape
        if width is None or shape[-1:] != (width,) or rows.site in self._probed:
            return
        self._probed.add(rows.site)
        ones = torch.ones_like(rows.shadow, requires_grad=False)
        numbers = torch.arange(1, width + 1, dtype=ones.dtype, device=ones.device)
        counts = torch.cat(self.shadows.table_grads(rows, ones), dim=1)
        expected = counts * closeness.cpu_copy(numbers)
        allowed = self._shards[0].grads.rounding * values.largest(expected)
        found = []
        for dim in (each for each in range(-1, -len(shape) - 1, -1) if shape[each] == width):
            probe = ones * numbers.view(-1, *[1] * (-dim - 1))
            found.append(torch.cat(self.shadows.table_grads(rows, probe), dim=1))
            if closeness.within(found[-1], expected, allowed):
                return
        column = int((found[0] - expected).abs().amax(0).argmax())
        place = round(float(found[0][:, column].sum() / counts[:, column].sum())) - 1
        widths = torch.tensor([each.parameter.twin.size(1) for each in self._shards], device="cpu")
        shard = self._shards[int((widths.cumsum(0) <= column).sum())]
        message = (
            f"{rows.site.title} does not gather the rows of {{parameter}} in the declared order: "
            f"column {column}, from the shard on {{devices}}, is misplaced on {rows.device}"
        )
        self._report([shard.draft(rows.site, message, f"column {place}", f"column {column}", step=self.step)])

    def _record(self, shard: Shard, update: ShardUpdate) -> None:
        self.shadows.reset()
        if len(shard.grads):
            shard.update = update
            self._inputs.updated.add(self.step)
        elif update.change.any():
            self.give_up("a shard was updated, but no backward was seen to reach rows gathered from all the shards")

    def _conclude(self, is_complete: bool) -> None:
        updated = [each for each in self._shards if each.update is not None]
        if not updated:
            return
        if not is_complete and len(updated) < len(self._shards):
            self._note_unfinished_step()
            return
        rates = [each for latest in self._replicas_rates for each in latest()]
        judgement = TableStep(
            self._shards, rates, self._rate, self._cleared_at, self._scaled_at, self._is_divided
        ).judge()
        self._report(replace(each, step=self.step) for each in judgement.drafts)
        self._note_unchecked(judgement)
        for shard in self._shards:
            shard.grads = self._no_grads(shard.parameter.twin)
            shard.start = shard.update = shard.unclipped = shard.is_cleared = None
        self._has_judged = True
        self.step += 1


def why_invalid(members: list[DeclaredMember], dim: int, rate: float | None) -> str | None:
    if dim not in (0, 1, -1, -2):
        return f"a table has no dimension {dim}; give 1 for columns or 0 for rows"
    if rate is not None and not 0 < rate < float("inf"):
        return f"the rate must be a positive number, and is {rate}"
    if any(len(each.parameters) != 1 for each in members):
        return "each shard must be a module with one parameter; declare the parameters themselves instead"
    shapes = [parameter.twin.shape for each in members for parameter in each.parameters.values()]
    if any(len(each) != 2 for each in shapes) or len({each[1 - dim % 2] for each in shapes}) > 1:
        return f"shards of shapes {[list(each) for each in shapes]} do not make one table along dimension {dim}"
    return None
