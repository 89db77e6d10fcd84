"""Hands a run's events to the declarations, and to the trackers that they share."""

from collections.abc import Iterator
from typing import TypeVar

from torch import distributed

from sharpcheck.engine.mapping.meanings import meaning_of, news_in
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.features.replicas.backward import BackwardPass
from sharpcheck.features.replicas.copies import Copies
from sharpcheck.features.replicas.declaration import Declaration
from sharpcheck.features.replicas.flows import Flows
from sharpcheck.features.replicas.inputs.audit import Audit
from sharpcheck.features.replicas.inputs.passes import PassTracker
from sharpcheck.features.replicas.inputs.steps import StepInputs
from sharpcheck.features.replicas.members import DeclaredMember
from sharpcheck.features.replicas.operations import Operation, Write, argument
from sharpcheck.features.replicas.replica_set import ReplicaSet
from sharpcheck.features.replicas.shard_set import ShardSet
from sharpcheck.features.replicas.steps import OptimizerStep
from sharpcheck.features.replicas.undeclared import UnlikeGrads
from sharpcheck.features.replicas.weights import TrackedWeight, WeightTracker
from sharpcheck.model import events
from sharpcheck.model.events import tensor_views_in

EXPECT = "SharpCheck.Expect"
_MOST_CALLS_AHEAD = 20_000


D = TypeVar("D", bound=Declaration)


class MultiDevice(Observer):
    def __init__(self, will_declare: bool = False) -> None:
        self._calls_ahead = _MOST_CALLS_AHEAD * will_declare
        """For how long to follow the data with no declaration, since it may be split before one."""

    def start(self, run_state: RunState) -> None:
        self._run_state, self._log, self._twins = run_state, run_state.log, run_state.twins
        self._weights = WeightTracker(self._twins, run_state.twin_globals)
        self._flows = Flows(self._twins)
        self._owners: dict[TrackedWeight, DeclaredMember] = {}
        self._members: dict[int, DeclaredMember] = {}
        """By the id of any module in their trees."""
        self._copies = Copies(self._weights, self._owners.get)
        self._unlike = UnlikeGrads(self._log, self._weights, self._owners.__contains__)
        self._declarations: list[Declaration] = []
        self._passes = PassTracker(run_state, self._replicas)
        self._audits: list[Audit] = []
        self._inputs: dict[events.Site, StepInputs] = {}
        """Of the latest declaration at each place."""
        self._inside: dict[int | None, DeclaredMember | None] = {}
        """For each open call, the replica whose forward it is part of."""
        self._begun: dict[int, BackwardPass | OptimizerStep] = {}

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        """Before a declaration, only calls on weights, their copies and their gradients matter."""
        if self._calls_ahead or (self._declarations and self._active()):
            return False
        for view in tensors:
            if view.is_parameter or self._weights.under(view) or self._copies.knows(view) or self._unlike.knows(view):
                return False
        return True

    def before(self, event: events.Event) -> None:
        if not isinstance(event, events.Call):
            return
        if event.site.type == EXPECT:
            self._declare(event)
            return
        self._inside[event.id] = self._running(event)
        if not self._active():
            return
        if _comes_from_other_ranks(event):
            for each in self._active():
                each.give_up("tensors come from other ranks, and this one has several of them; give each rank one")
            return
        self._flows.inspect(event)
        for shards in self._active_of(ShardSet):
            shards.before_call(event)
        first = event.arguments[0] if event.arguments else None
        if meaning_of(event.site).runs_autograd and tensor_views_in(first):
            watched = [local for each in self._active() for local in each.parameters]
            backward = self._begun[event.id] = BackwardPass(event, self._twins, watched)
            for each in self._active():
                each.before_backward(backward)
        elif meaning_of(event.site).is_step and isinstance(first, events.OptimizerView):
            self._begun[event.id] = OptimizerStep(event, self._weights, self._flows)

    def after(self, event: events.Event) -> None:
        if isinstance(event, events.Freed):
            for tracker in (self._weights, self._flows, self._copies, self._unlike):
                tracker.forget(event)
            for shards in self._active_of(ShardSet):
                shards.forget(event)
            for identity in event.objects:
                self._members.pop(identity, None)
        elif isinstance(event, events.Return):
            inside, begun = self._inside.pop(event.call, None), self._begun.pop(event.call, None)
            if isinstance(begun, BackwardPass):
                begun.graph.close()
            if (call := self._run_state.ended) is not None and event.error is None:
                self._follow(call, Operation(call, event), inside, begun)

    def finish(self, ending: events.Ending) -> None:
        is_complete = ending.exception is None and not ending.exit_code and ending.stopped_after is None
        for each in self._active():
            each.finish(is_complete)
        self._unlike.finish()
        used = self._passes.take_used()
        for audit in self._audits:
            audit.note_used(used)
            for draft in audit.finish(is_complete):
                self._log.report([draft])

    def _replicas(self) -> list[DeclaredMember]:
        return [member for each in self._active_of(ReplicaSet) for member in each.members]

    def _active(self) -> list[Declaration]:
        return [each for each in self._declarations if each.is_active]

    def _active_of(self, kind: type[D]) -> Iterator[D]:
        return (each for each in self._declarations if each.is_active and isinstance(each, kind))

    def _running(self, call: events.Call) -> DeclaredMember | None:
        module = call.arguments[0] if meaning_of(call.site).runs_module and call.arguments else None
        member = self._members.get(module.id) if isinstance(module, events.ModuleView) else None
        if member is not None and isinstance(module, events.ModuleView):
            member.has_run = True
            if call.modes.grad and (given := tensor_views_in(call.arguments)):
                member.note_input(module, given[0].data.shape)
        return self._inside.get(call.parent) or member

    def _follow(self, call: events.Call, operation: Operation, inside: DeclaredMember | None, begun: object) -> None:
        self._weights.follow(operation)
        replaced = self._refresh(operation)
        is_declared = bool(self._active())
        self._copies.follow(operation, inside, is_declared)
        self._unlike.follow(operation)
        if is_declared or self._calls_ahead:
            self._passes.follow(call, operation)
        if not is_declared:
            is_too_late = operation.meaning.is_backward and not self._declarations
            self._calls_ahead = 0 if is_too_late else max(self._calls_ahead - 1, 0)
            return
        self._flows.follow(operation)
        if any(isinstance(each, events.Numbers) for each in operation.arguments) and not operation.inputs:
            self._flows.recognise(operation, [one for each in self._active_of(ReplicaSet) for one in each.open_rounds])
        for shards in self._active_of(ShardSet):
            shards.after_call(call, operation)
        if isinstance(begun, BackwardPass):
            begun.finish(operation)
            for each in self._active():
                each.after_backward(begun)
        elif isinstance(begun, OptimizerStep):
            for stepped in begun.finish(operation.arguments[0]):
                for each in self._active():
                    each.after_step(stepped)
        for write in (*operation.writes, *replaced):
            weights = self._weights.under(write.target)
            # Gradients end in a weight. They must not be followed on, into the next forward.
            flow = self._flows.take(write.target) if weights else {}
            for weight in weights:
                for each in self._active():
                    each.after_write(operation, write, weight, flow)

    def _refresh(self, operation: Operation) -> list[Write]:
        """Returns the parameters that the call has put in the place of a member's."""
        module = operation.module
        member = self._members.get(module.id) if module is not None and not operation.runs_module else None
        if member is None or module is None:
            return []
        before = {each.weight for each in member.parameters.values()}
        member.refresh(module, operation.site)
        self._adopt(member)
        new = {each.weight for each in member.parameters.values()} - before
        for each in self._active_of(ReplicaSet) if new else ():
            each.index_weights()
        return [Write(view, [], True) for view in tensor_views_in(operation.arguments) if self._weights.of(view) in new]

    def _adopt(self, member: DeclaredMember) -> None:
        self._members.update(dict.fromkeys(member.prefixes, member))
        self._owners.update({each.weight: member for each in member.parameters.values()})

    def _declare(self, call: events.Call) -> None:
        site, given = call.site, call.arguments[0]
        if isinstance(given, events.ModuleView):
            given = [*given.children.values(), *given.fields.values()]
        items = given.items if isinstance(given, events.Listing) else given
        if not isinstance(items, list) or not items:
            self._log.list_unchecked(site, "it is given nothing to check, or a collection that cannot be read", True)
            return
        if not all(isinstance(each, events.ModuleView | events.TensorView) for each in items):
            self._log.list_unchecked(site, "some of what it is given is null or has been disposed", True)
            return
        if len(items) == 1 and _is_one_of_several_ranks():
            # features/ranks checks it, together with those of the other ranks.
            return
        members = [DeclaredMember(index, view, site, self._weights) for index, view in enumerate(items)]
        identities = [each.identity for each in members]
        if any([member.identity for member in each.members] == identities for each in self._declarations):
            return
        self._retire(identities)
        self._copies.declared_in = self._copies.epoch = self._copies.epoch + 1
        self._calls_ahead = _MOST_CALLS_AHEAD
        for member in members:
            self._adopt(member)
        summed, dim, rate = (argument(site, call.arguments, name) for name in ("summed", "dim", "rate"))
        inputs = self._inputs_at(site, bool(argument(site, call.arguments, "sameBatch")))
        if site.name == "Replicas":
            self._declarations.append(ReplicaSet(site, members, summed, self._log, self._flows, self._copies, inputs))
        else:
            self._declarations.append(ShardSet(site, members, summed, self._run_state, dim, rate, inputs))
        # A table's rate is judged against that of the replicas in the same step.
        self._declarations.sort(key=lambda each: isinstance(each, ShardSet))

    def _inputs_at(self, site: events.Site, same_batch: bool) -> StepInputs:
        """A program that builds its replicas anew for each step is still one run of training."""
        earlier = self._inputs.get(site)
        if earlier is not None and earlier.last_step <= 1:
            audit = earlier.audit
        else:
            self._audits.append(audit := Audit(same_batch))
        self._inputs[site] = StepInputs(self._passes, audit, self._audits, self._log)
        return self._inputs[site]

    def _retire(self, identities: list[tuple[type, int]]) -> None:
        """A program may build its replicas anew for each step, or declare some of them again."""
        for old in list(self._declarations):
            is_gone = all(each.prefixes and self._members.keys().isdisjoint(each.prefixes) for each in old.members)
            if is_gone or any(each.identity in identities for each in old.members):
                old.finish(is_complete=True)
                self._declarations.remove(old)
                for local in old.parameters:
                    self._owners.pop(local.weight, None)


def _comes_from_other_ranks(call: events.Call) -> bool:
    """A single number is a loss or a count, for a log."""
    is_received = news_in(call) == "Received" and any(each.data.numel() > 1 for each in tensor_views_in(call.arguments))
    return is_received and _is_one_of_several_ranks()


def _is_one_of_several_ranks() -> bool:
    return distributed.is_initialized() and distributed.get_world_size() > 1
