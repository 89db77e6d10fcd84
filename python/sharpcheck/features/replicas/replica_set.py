"""Takes the replicas of one `Expect.Replicas` through their training, a round of each parameter at a time."""

from dataclasses import replace

import torch

from sharpcheck.engine.checks import values
from sharpcheck.engine.checks.log import Log
from sharpcheck.features.replicas import closeness, drafts, drift, equality, foreign, starting, updates
from sharpcheck.features.replicas.backward import AddedGrad, BackwardPass, has_grad, nonzero_grad
from sharpcheck.features.replicas.contributions import Contributions, GradSum
from sharpcheck.features.replicas.copies import Copies
from sharpcheck.features.replicas.declaration import Declaration
from sharpcheck.features.replicas.drafts import DeviceDraft
from sharpcheck.features.replicas.flows import Flow, Flows
from sharpcheck.features.replicas.inputs.steps import StepInputs
from sharpcheck.features.replicas.losses import LossScale
from sharpcheck.features.replicas.master_copies import MasterCopies
from sharpcheck.features.replicas.members import DeclaredMember
from sharpcheck.features.replicas.operations import Operation, Write
from sharpcheck.features.replicas.rounds import (
    GradLineage,
    Places,
    ReplicatedParameter,
    ReplicaUpdate,
    Round,
    places_of,
)
from sharpcheck.features.replicas.steps import SteppedParameter
from sharpcheck.features.replicas.weights import TrackedWeight
from sharpcheck.model import events


class ReplicaSet(Declaration):
    noun = "replica"

    def __init__(
        self,
        site: events.Site,
        members: list[DeclaredMember],
        summed: bool,
        log: Log,
        flows: Flows,
        copies: Copies,
        inputs: StepInputs,
    ) -> None:
        super().__init__(site, members, summed, log)
        self._flows, self._copies, self._owner = flows, copies, copies.owner
        self._inputs = inputs
        self._parameters: list[ReplicatedParameter] = []
        self._places: Places = {}
        self._masters = MasterCopies(members[0], copies.owner)
        self._cleared: set[DeclaredMember] = set()
        """As each one's latest backward began. Those of several threads can be open at once."""
        self._self_updated: set[DeclaredMember] = set()
        self._given_weights: set[DeclaredMember] = set()
        self._backwards = 0
        self._has_updated = False
        self._judgement = updates.Judgement()
        self.rates: list[float] = []
        """The learning rates of the latest step that has been judged."""
        if not members[0].parameters:
            self.give_up("the replicas have no registered parameters")
        # The program may yet copy and move them. If it never trains them, they need only have been right once.
        self._was_ready = self.is_active and not any(starting.unready(self.members, self.site))
        self._unequal_buffers = starting.unequal_buffers(members)

    @property
    def open_rounds(self) -> list[Round]:
        return [parameter.round for parameter in self._parameters if parameter.round is not None]

    def index_weights(self) -> None:
        self._places = places_of(self._parameters)

    def before_backward(self, backward: BackwardPass) -> None:
        reachable = set(filter(backward.may_reach, self.members))
        self._cleared -= reachable
        self._cleared |= {each for each in reachable if not any(map(has_grad, each.parameters.values()))}

    def after_backward(self, backward: BackwardPass) -> None:
        self._backwards += 1
        added = {
            member: {name: got for name, local in member.parameters.items() if (got := backward.added_to(local))}
            for member in filter(backward.may_reach, self.members)
        }
        active = [member for member, own in added.items() if own]
        uses = self._copies.uses_in(backward.roots)
        if not self._parameters and active:
            # Not before, so that the program has had its chance to tie, copy and move.
            self._report(starting.unlike_parts(self.members, self.site))
            if self.is_active:
                self._parameters = starting.paired(self.members)
                self.index_weights()
        self._check_placement(active)
        parameters = self._parameters
        if uses and not parameters and not any(starting.unlike_parts(self.members, self.site)):
            # No replica has had a gradient yet, which may be because all of them compute from other weights.
            parameters = starting.paired(self.members)
        if not (self.is_active and parameters):
            return
        reached = {member: {each for each in parameters if each.names[member] in added[member]} for member in active}
        leaves = {id(local.twin): member for member in active for local in member.parameters.values()}
        shapes = {member: member.input_shape for member in active}
        losses = backward.graph.losses(lambda node: leaves.get(id(getattr(node, "variable", None))), shapes)

        if active:
            backward.rates.append(lambda: self.rates)
        self._judgement, unequal = updates.Judgement(), []
        step = self.step + 1
        for member in active:
            for parameter in parameters:
                got = added[member].get(parameter.names[member])
                unequal += self._enter(parameter, member, got is not None, step)
                assert parameter.round is not None
                self._contribute(parameter.round, member, got, losses.get(member, LossScale()), backward.site)
        self._conclude(unequal)
        self._report(foreign.foreign_weights(uses, parameters, reached, self._owner, self.step))
        if active:
            passes = {str(member): own for member, own in self._inputs.tracker.passes(backward, active).items()}
            cleared = {str(member) for member in active if member in self._cleared}
            self._inputs.add(max(each.step for each in self.open_rounds), passes, cleared)

    def after_step(self, stepped: SteppedParameter) -> None:
        parameter, member = self._places.get(stepped.weight) or (self._master(stepped), None)
        if parameter is None:
            return
        if stepped.optimizer == "LBFGS":
            self.give_up("LBFGS changes the weights many times within one step")
            return
        lineage = stepped.flow.get(parameter)
        update = ReplicaUpdate(stepped.site, member, stepped.weight, stepped.device, lineage, stepped.after)
        update.grad, update.optimizer, update.options = stepped.grad, stepped.optimizer, stepped.options
        self._record(parameter, replace(update, changes=stepped.changes))

    def after_write(self, operation: Operation, write: Write, weight: TrackedWeight, flow: Flow) -> None:
        twin = weight.twin()
        if twin is None:
            return
        self._given_weights.update(filter(None, [self._owner(weight)]))
        parameter, member = self._places.get(weight) or (self._masters.find(weight, flow, None), None)
        if parameter is None or parameter.round is None:
            return
        after = closeness.cpu_copy(twin)
        if parameter in flow:
            is_partial = write.target.data.numel() < twin.numel() or operation.meaning.sets_elements
            update = ReplicaUpdate(operation.site, member, weight, weight.device, flow[parameter], after)
            self._record(parameter, replace(update, is_partial=is_partial))
        elif member is not None:
            parameter.round.written.add(member)
            parameter.round.made_at = self._copies.made_at(write.sources) or operation.site
            for other in self._parameters:
                other.handed_at = operation.site
            for each in filter(None, (parameter.previous, parameter.round)):
                if any(equality.is_copy_of(update, after, twin.dtype) for update in each.other_updates(weight)):
                    each.handed_to.add(member)
            is_added_to = not write.overwrites and any(each.storage != write.target.storage for each in write.sources)
            if is_added_to and parameter.round.updates and member not in parameter.round.updates:
                # It may be given the change, in place of the new weights.
                self._allow_drift()

    def finish(self, is_complete: bool) -> None:
        if not self.is_active:
            return
        if not self._parameters:
            self._finish_untrained(is_complete)
            return
        self._judgement = updates.Judgement()
        unequal: list[DeviceDraft] = []
        for each in self.open_rounds:
            if each.updates and each.start is not None:
                leading = each.leading
                now = leading.after if leading.member is None else each.parameter.of(leading.member).values()
                self._judge(each, now)
                due = [member for member in self.members if not self._fetches(member, each)]
                unequal += equality.unequal_at_end(each, due, now)
        self._conclude(unequal if is_complete else [])
        if unequal and self.is_active:
            self._note_unfinished_step()
        if not self._has_updated:
            self.give_up("the replicas got gradients, but no update was seen to come from them")
        self._note_left_out(is_complete)
        self._note_small_updates()
        self._inputs.close()

    def _note_left_out(self, is_complete: bool) -> None:
        if is_complete and self.is_active and (found := updates.never_updated(self._parameters)):
            drafts.report(self._log, found)

    def _finish_untrained(self, is_complete: bool) -> None:
        if not self._was_ready and (is_complete or any(each.has_run for each in self.members)):
            self._report(starting.unready(self.members, self.site))
        if self._backwards and not any(each.has_run for each in self.members):
            self.give_up("no backward reached these replicas; if a lazy query builds them, store it in a list first")
        elif any(has_grad(each) for each in self.parameters):
            self.give_up("the replicas got their gradients before this line; declare them before the first backward")

    def _enter(
        self, parameter: ReplicatedParameter, member: DeclaredMember, is_reached: bool, step: int
    ) -> list[DeviceDraft]:
        """A replica has computed from this parameter. That may end one round, and it must fit the next."""
        current, weights = parameter.round, parameter.of(member).values()
        if current is None or current.is_over(member, weights):
            self._begin_round(parameter, weights, parameter.of(member).twin.dtype, step)
        current, previous = parameter.round, parameter.previous
        assert current is not None
        if previous is not None and not is_reached:
            return []
        if previous is not None and (missed := equality.missed_update(previous, member, weights)):
            return [missed]
        if current.start is None:
            current.start, current.first = weights, member
        elif equality.are_equal(previous, member, weights, current.first, current.start):
            if gap := values.largest(weights - current.start):
                current.drift, current.own_starts[member] = max(current.drift, gap), weights
        elif previous is not None:
            return [equality.other_weights(previous, member, weights, current.first, current.start)]
        else:
            assert current.first is not None
            return list(starting.unequal_start(parameter, current.first, current.start))
        return []

    def _begin_round(
        self, parameter: ReplicatedParameter, weights: torch.Tensor, dtype: torch.dtype, step: int
    ) -> None:
        grads: Contributions[DeclaredMember] = Contributions(len(self._placements), self.summed, dtype)
        if (last := parameter.round) is None:
            parameter.round = Round(parameter, self.step, grads)
            return
        self._judge(last, weights)
        if last.updates:
            self.step = step
        if last.start is None and parameter.previous is not None:
            # No replica has used the parameter since then.
            last.start = parameter.previous.start
        limit = last.drift_limit + drift.added_by(last, weights)
        parameter.previous = last
        parameter.round = Round(parameter, max(self.step, last.step + 1), grads, drift=last.drift, drift_limit=limit)

    def _contribute(
        self, current: Round, member: DeclaredMember, got: AddedGrad | None, loss: LossScale, site: events.Site
    ) -> None:
        local = current.parameter.of(member)
        before = nonzero_grad(local) if got is None else got.earlier
        had_grad = member in current.grads and bool(current.grads.grad_of(member).any())
        was_cleared = member in self._cleared or (had_grad and before is None)
        grad = torch.zeros_like(local.values()) if got is None else got.grad
        current.grads.add(member, GradSum(grad, loss), before, was_cleared)
        if got is not None:
            self._flows.seed(got.view, GradLineage(current, frozenset([member]), site), is_added=before is not None)

    def _master(self, stepped: SteppedParameter) -> ReplicatedParameter | None:
        parameter = self._masters.find(stepped.weight, stepped.flow, stepped.before)
        if parameter is None or parameter.round is None or parameter.round.start is None:
            return None
        start, before = parameter.round.start, closeness.stored_as(stepped.before, parameter.twin.dtype)
        if parameter.previous is None and not parameter.round.updates and not closeness.within(before, start):
            master = f"the master copy on {stepped.device}"
            for_whom = str(parameter.round.first)
            self._report([starting.start_draft(parameter.name, for_whom, master, start, stepped.before, self.site)])
        return parameter

    def _record(self, parameter: ReplicatedParameter, update: ReplicaUpdate) -> None:
        current, previous, member = parameter.round, parameter.previous, update.member
        if current is None:
            return
        is_of_previous = update.lineage is not None and update.lineage.round is previous
        if previous and member and is_of_previous and member not in current.grads and member not in previous.updates:
            # Its thread is behind another, which has begun the next step.
            current = previous
        known = current.updates.get(member)
        if known is not None and known.weight is update.weight and update.grad is not None:
            if not update.grad.any():
                known.after = update.after
                return
            update.times = known.times + 1
        if not parameter.may_drift and any(
            drift.may_round_apart(current, update, each) for each in current.other_updates(update.weight)[:1]
        ):
            self._allow_drift()
        current.updates[member] = update
        self._has_updated = True
        self._inputs.updated.add(current.step)
        self._self_updated.update(filter(None, [member]))
        self._copies.epoch += 1
        if current.is_judged and current.start is not None:
            self._judgement = updates.Judgement()
            updates.judge(current, [update], update.after, self.summed, self._judgement)
            self._conclude([])

    def _allow_drift(self) -> None:
        """In all parameters, since clipping by a norm carries one's rounding to the others."""
        for parameter in self._parameters:
            parameter.may_drift = True

    def _judge(self, round_: Round, now: torch.Tensor) -> None:
        round_.is_judged = True
        if round_.start is None:
            return
        if round_.updates and not now.isfinite().all():
            reason = f"{round_.parameter.name} is no longer finite, so it cannot be told what its updates should be"
            self._judgement.unchecked.append((self.site, reason))
        if round_.updates:
            updates.judge(round_, list(round_.updates.values()), now, self.summed, self._judgement)
        elif round_.was_read and not round_.grads.is_zero:
            reason = f"{round_.parameter.name} has changed, and it could not be followed how its gradients were used"
            self._judgement.unchecked.append((self.site, reason))

    def _conclude(self, unequal: list[DeviceDraft]) -> None:
        """A wrong gradient comes first, since it is why the replicas would diverge."""
        judgement = self._judgement
        self.rates = judgement.rates or self.rates
        self._report(judgement.drafts or unequal or self._unequal_start_buffers())
        self._note_unchecked(judgement)
        for warning in judgement.warnings if self.is_active else ():
            drafts.report(self._log, [replace(warning, cause=self._inputs.split_at(warning.step))])

    def _unequal_start_buffers(self) -> list[DeviceDraft]:
        """Checked once, when all the replicas have run."""
        if not self._unequal_buffers or len(self._placements) < len(self.members):
            return []
        declared, self._unequal_buffers = self._unequal_buffers, {}
        return starting.still_unequal(declared, self.members, self.site)

    def _fetches(self, member: DeclaredMember, last: Round) -> bool:
        """It is given the weights just before it computes, and so never those of the last update."""
        if member in self._self_updated or last.handed_to:
            return False
        if last.leading.member is None:
            return True
        has_optimizer = last.parameter.of(member).weight.optimizer_at is not None
        return member in self._given_weights and (last.parameter.previous is not None or not has_optimizer)
