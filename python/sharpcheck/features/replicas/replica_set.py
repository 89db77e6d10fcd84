"""Takes the replicas of one `Expect.Replicas` through their training, a round of each parameter at a time."""

from collections.abc import Callable, Iterator

import torch

from sharpcheck.engine.checks import values
from sharpcheck.engine.checks.log import Log
from sharpcheck.features.replicas import closeness, drift, equality, foreign, placement, updates
from sharpcheck.features.replicas.backward import Added, Backward, grad_held, has_grad
from sharpcheck.features.replicas.contributions import Contributions, Sum
from sharpcheck.features.replicas.copies import Copies
from sharpcheck.features.replicas.declaration import Declaration
from sharpcheck.features.replicas.faults import Fault
from sharpcheck.features.replicas.flows import Flow, Flows
from sharpcheck.features.replicas.losses import Loss
from sharpcheck.features.replicas.members import Member
from sharpcheck.features.replicas.operations import Operation, Write
from sharpcheck.features.replicas.rounds import Round, Slot, Trace, Update
from sharpcheck.features.replicas.steps import Stepped
from sharpcheck.features.replicas.weights import Weight
from sharpcheck.model import events


class ReplicaSet(Declaration):
    noun = "replica"

    def __init__(
        self,
        site: events.Site,
        members: list[Member],
        summed: bool,
        log: Log,
        flows: Flows,
        copies: Copies,
        owner: Callable[[Weight], Member | None],
    ) -> None:
        super().__init__(site, members, summed, log)
        self._flows, self._copies, self._owner = flows, copies, owner
        self._slots: list[Slot] = []
        self._cells: dict[Weight, tuple[Slot, Member]] = {}
        self._masters: dict[Weight, Slot] = {}
        self._cleared: set[Member] = set()
        self._self_updated: set[Member] = set()
        self._given_weights: set[Member] = set()
        self._backwards = 0
        self._has_updated = False
        self._judgement = updates.Judgement()
        self.rates: list[float] = []
        """The learning rates of the latest step that has been judged."""
        if not members[0].parameters:
            self.give_up("the replicas have no registered parameters")
        # The program may yet copy and move them. If it never trains them, they need only have been right once.
        self._was_ready = self.is_active and not any(self._unready())
        self._unequal_buffers = equality.unequal_buffers(members)

    @property
    def open_rounds(self) -> list[Round]:
        return [slot.round for slot in self._slots if slot.round is not None]

    def index_cells(self) -> None:
        self._cells = {slot.of(member).weight: (slot, member) for slot in self._slots for member in self.members}

    def before_backward(self, backward: Backward) -> None:
        self._cleared = {each for each in self.members if not any(map(has_grad, each.parameters.values()))}

    def after_backward(self, backward: Backward) -> None:
        self._backwards += 1
        added = {
            member: {name: got for name, held in member.parameters.items() if (got := backward.added_to(held))}
            for member in self.members
        }
        active = [member for member in self.members if added[member]]
        uses = self._copies.uses_in(backward.roots)
        if not self._slots and active:
            self._bind()
        self._check_placement(active)
        slots = self._slots
        if uses and not slots and not any(equality.unlike_parts(self.members, self.site)):
            # No replica has had a grad yet, which may be because all of them compute from other weights.
            slots = self._paired()
        if not (self.is_active and slots):
            return
        reached = {member: {slot for slot in slots if slot.names[member] in added[member]} for member in active}
        leaves = {id(held.twin): member for member in active for held in member.parameters.values()}
        shapes = {member: member.input_shape for member in active}
        losses = backward.graph.losses(lambda node: leaves.get(id(getattr(node, "variable", None))), shapes)

        if active:
            backward.rates.append(lambda: self.rates)
        self._judgement, unequal = updates.Judgement(), []
        step = self.step + 1
        for member in active:
            for slot in slots:
                got = added[member].get(slot.names[member])
                unequal += self._enter(slot, member, got is not None, step)
                self._contribute(slot, member, got, losses.get(member, Loss()), backward.site)
        self._conclude(unequal)
        self._report(foreign.foreign_weights(uses, slots, reached, self._owner, self.step))

    def after_step(self, stepped: Stepped) -> None:
        slot, member = self._cells.get(stepped.weight) or (self._master(stepped), None)
        if slot is None:
            return
        if stepped.optimizer == "LBFGS":
            self.give_up("LBFGS changes the weights many times within one step")
            return
        trace = stepped.flow.get(slot)
        update = Update(
            stepped.site,
            member,
            stepped.weight,
            stepped.device,
            trace,
            stepped.after,
            stepped.grad,
            stepped.optimizer,
            stepped.options,
        )
        self._record(slot, update)

    def after_write(self, operation: Operation, write: Write, weight: Weight, flow: Flow) -> None:
        twin = weight.twin()
        if twin is None:
            return
        self._given_weights.update(filter(None, [self._owner(weight)]))
        slot, member = self._cells.get(weight) or (self._slot_like(weight, flow, None), None)
        if slot is None or slot.round is None:
            return
        after = closeness.kept(twin)
        if slot in flow:
            is_partial = write.target.data.numel() < twin.numel() or operation.name == "set_TensorItems"
            self._record(
                slot, Update(operation.site, member, weight, weight.device, flow[slot], after, is_partial=is_partial)
            )
        elif member is not None:
            for each in filter(None, (slot.previous, slot.round)):
                if any(equality.is_copy_of(update, after, twin.dtype) for update in _of_others(each, weight)):
                    each.handed_to.add(member)
            is_added_to = not write.overwrites and any(each.storage != write.target.storage for each in write.sources)
            if is_added_to and slot.round.updates and member not in slot.round.updates:
                # It may be given the change, in place of the new weights.
                self._allow_drift()

    def finish(self, is_complete: bool) -> None:
        if not self.is_active:
            return
        if not self._slots:
            self._finish_untrained(is_complete)
            return
        self._judgement = updates.Judgement()
        unequal: list[Fault] = []
        for each in self.open_rounds:
            if each.updates and each.start is not None:
                leading = each.leading
                now = leading.after if leading.member is None else closeness.kept(each.slot.of(leading.member).twin)
                self._judge(each, now)
                unequal += self._unequal_at_end(each, now)
        self._conclude(unequal if is_complete else [])
        if unequal and self.is_active:
            self._note_unfinished_step()
        if not self._has_updated:
            self.give_up("the replicas got grads, but no update was seen to come from them")
        self._note_small_updates()

    def _paired(self) -> list[Slot]:
        """Tied parameters make one slot."""
        columns = zip(*(member.parameters for member in self.members), strict=True)
        slots = [Slot(dict(zip(self.members, names, strict=True))) for names in columns]
        distinct: dict[Weight, Slot] = {}
        for slot in slots:
            distinct.setdefault(slot.of(self.members[0]).weight, slot)
        return list(distinct.values())

    def _bind(self) -> None:
        """At the first backward, when the program has had its chance to tie, copy and move."""
        self._report(equality.unlike_parts(self.members, self.site))
        if self.is_active:
            self._slots = self._paired()
            self.index_cells()

    def _unready(self) -> Iterator[Fault]:
        yield from placement.shared(self.members, self.noun, by_storage=True)
        if unlike := list(equality.unlike_parts(self.members, self.site)):
            yield from unlike
            return
        first = self.members[0]
        for slot in self._paired():
            yield from equality.unequal_start(slot, first, closeness.kept(slot.of(first).twin))
        yield from placement.crowded(self.members, self.noun)

    def _finish_untrained(self, is_complete: bool) -> None:
        if not self._was_ready and (is_complete or any(each.has_run for each in self.members)):
            self._report(self._unready())
        if self._backwards and not any(each.has_run for each in self.members):
            self.give_up("no backward reached these replicas; if a lazy query builds them, store it in a list first")
        elif any(has_grad(each) for each in self.held):
            self.give_up("the replicas got their grads before this line; declare them before the first backward")

    def _enter(self, slot: Slot, member: Member, is_reached: bool, step: int) -> list[Fault]:
        """A replica has computed from this parameter. That may end one round, and it must fit the next."""
        held, current = slot.of(member), slot.round
        weights = closeness.kept(held.twin)
        if current is None or self._is_over(current, member, weights):
            self._begin_round(slot, weights, held.twin.dtype, step)
        current, previous = slot.round, slot.previous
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
            return list(equality.unequal_start(slot, current.first, current.start))
        return []

    def _begin_round(self, slot: Slot, weights: torch.Tensor, dtype: torch.dtype, step: int) -> None:
        grads: Contributions[Member] = Contributions(len(self._placements), self.summed, dtype)
        if (last := slot.round) is None:
            slot.round = Round(slot, self.step, grads)
            return
        self._judge(last, weights)
        if last.updates:
            self.step = step
        if last.start is None and slot.previous is not None:
            # No replica has used the parameter since then.
            last.start = slot.previous.start
        limit = last.drift_limit + drift.added_by(last, weights)
        slot.previous = last
        slot.round = Round(slot, max(self.step, last.step + 1), grads, drift=last.drift, drift_limit=limit)

    def _is_over(self, current: Round, member: Member, weights: torch.Tensor) -> bool:
        is_same = current.is_unchanged(member, weights)
        if member in current.grads:
            return bool(current.updates) or not is_same
        if not current.updates:
            return False
        # A replica that comes to the old weights only after another has stepped still belongs to that step.
        has_changed = current.start is not None and not torch.equal(current.leading.after, current.start)
        return not (is_same and has_changed)

    def _contribute(self, slot: Slot, member: Member, got: Added | None, loss: Loss, site: events.Site) -> None:
        current, held = slot.round, slot.of(member)
        assert current is not None
        before = grad_held(held) if got is None else got.held
        had_grad = member in current.grads and bool(current.grads.grad_of(member).any())
        was_cleared = member in self._cleared or (had_grad and before is None)
        grad = torch.zeros_like(closeness.kept(held.twin)) if got is None else got.grad
        current.grads.add(member, Sum(grad, loss), before, was_cleared)
        if got is not None:
            self._flows.seed(got.view, Trace(current, frozenset([member]), site), is_added=before is not None)

    def _master(self, stepped: Stepped) -> Slot | None:
        """A parameter outside the declaration that is stepped with the replicas' grads is a master copy."""
        slot = self._slot_like(stepped.weight, stepped.flow, stepped.before)
        if slot is None or slot.round is None or slot.round.start is None:
            return None
        start, before = slot.round.start, closeness.stored_as(stepped.before, slot.dtype)
        if slot.previous is None and not slot.round.updates and not closeness.within(before, start, 0.0):
            master = f"the master copy on {stepped.device}"
            for_whom = str(slot.round.first)
            self._report([equality.start_fault(slot.name, for_whom, master, start, stepped.before, self.site)])
        return slot

    def _slot_like(self, weight: Weight, flow: Flow, before: torch.Tensor | None) -> Slot | None:
        if weight in self._masters or self._owner(weight) is not None:
            return self._masters.get(weight)
        first = self.members[0]
        alike = [each for each in flow if first in each.names and each.of(first).twin.shape == weight.shape]

        def likeness(slot: Slot) -> tuple[bool, bool]:
            start = slot.round.start if slot.round else None
            is_equal = before is not None and start is not None and torch.equal(before, start)
            return is_equal, slot.name == weight.name

        slot = max(alike, key=likeness, default=None)
        if slot is None:
            return None
        self._masters[weight] = slot
        return slot

    def _record(self, slot: Slot, update: Update) -> None:
        current, previous, member = slot.round, slot.previous, update.member
        if current is None:
            return
        is_of_previous = update.trace is not None and update.trace.round is previous
        if previous and member and is_of_previous and member not in current.grads and member not in previous.updates:
            # Its thread is behind another, which has begun the next step.
            current = previous
        known = current.updates.get(member)
        if known is not None and known.weight is update.weight and update.grad is not None:
            if not update.grad.any():
                known.after = update.after
                return
            update.times = known.times + 1
        if not slot.may_drift and any(
            drift.may_round_apart(current, update, each) for each in _of_others(current, update.weight)[:1]
        ):
            self._allow_drift()
        current.updates[member] = update
        self._has_updated = True
        self._self_updated.update(filter(None, [member]))
        self._copies.epoch += 1
        if current.is_judged and current.start is not None:
            self._judgement = updates.Judgement()
            updates.judge(current, [update], update.after, self.summed, self._judgement)
            self._conclude([])

    def _allow_drift(self) -> None:
        """In all parameters, since clipping by a norm carries one's rounding to the others."""
        for slot in self._slots:
            slot.may_drift = True

    def _judge(self, round_: Round, now: torch.Tensor) -> None:
        round_.is_judged = True
        if round_.start is None:
            return
        if round_.updates:
            updates.judge(round_, list(round_.updates.values()), now, self.summed, self._judgement)
        elif round_.was_read and not round_.grads.is_zero:
            reason = f"{round_.slot.name} has changed, and it could not be followed how its grads went into that"
            self._judgement.doubts.append((self.site, reason))

    def _conclude(self, unequal: list[Fault]) -> None:
        """A wrong grad comes first, since it is why the replicas would part."""
        judgement = self._judgement
        self.rates = judgement.rates or self.rates
        self._report(judgement.faults or unequal or self._unequal_start_buffers())
        self._note_doubts(judgement)

    def _unequal_start_buffers(self) -> list[Fault]:
        """Once all have run. A buffer that has changed by then has been copied, or is the replica's own state."""
        if not self._unequal_buffers or len(self._placements) < len(self.members):
            return []
        declared, self._unequal_buffers = self._unequal_buffers, {}
        return [
            equality.start_fault(name, str(member), str(self.members[0]), *pair, self.site)
            for (member, name), pair in equality.unequal_buffers(self.members).items()
            if (member, name) in declared and all(map(torch.equal, pair, declared[member, name]))
        ]

    def _unequal_at_end(self, last: Round, now: torch.Tensor) -> Iterator[Fault]:
        """What the program does to a replica once training is over, such as loading a checkpoint, is its own affair."""
        leading = last.leading
        for member in self.members:
            held = last.slot.of(member)
            if member in last.handed_to or self._fetches(member, last):
                continue
            weights = closeness.kept(held.twin)
            own = [weights, *([last.updates[member].after] if member in last.updates else [])]
            if missed := equality.missed_update(last, member, weights):
                yield missed
            elif not any(
                equality.are_equal(last, member, one, leading.member, other)
                for one in own
                for other in (leading.after, now)
            ):
                yield equality.other_weights(last, member, weights, leading.member, leading.after)

    def _fetches(self, member: Member, last: Round) -> bool:
        """It is given the weights just before it computes, and so never those of the last update."""
        if member in self._self_updated or last.handed_to:
            return False
        if last.leading.member is None:
            return True
        has_optimizer = last.slot.of(member).weight.optimizer_at is not None
        return member in self._given_weights and (last.slot.previous is not None or not has_optimizer)


def _of_others(round_: Round, weight: Weight) -> list[Update]:
    return [each for each in round_.updates.values() if each.weight is not weight]
