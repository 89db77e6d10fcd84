"""Holds the ranks to the rules for replicas, whether a wrapper reduces their gradients or the program does.

Each rank follows its own gradients. Wherever the ranks meet, it learns what the others' backwards have added, and what
went into the tensors that they sent. So it can judge its own updates as if all the replicas were in one process.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import torch

from sharpcheck.engine.mapping.meanings import meaning_of, news_in
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.twins import graph
from sharpcheck.features.ranks import comparing, sending
from sharpcheck.features.ranks.agreement import Agreement
from sharpcheck.features.ranks.conclusions import Conclusions
from sharpcheck.features.ranks.group import Group
from sharpcheck.features.ranks.inputs import RankInputs
from sharpcheck.features.ranks.parameters import RankParameter
from sharpcheck.features.ranks.reports import RankReport
from sharpcheck.features.ranks.roster import Roster
from sharpcheck.features.ranks.service import DistributedService
from sharpcheck.features.ranks.tables import RankTable
from sharpcheck.features.ranks.watched import arithmetic_of, note_write
from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.backward import BackwardPass, nonzero_grad
from sharpcheck.features.replicas.flows import Flow, Flows
from sharpcheck.features.replicas.losses import LossScale
from sharpcheck.features.replicas.members import DeclaredMember
from sharpcheck.features.replicas.operations import Operation, Write, argument
from sharpcheck.features.replicas.rounds import GradLineage, ReplicaUpdate
from sharpcheck.features.replicas.settings import Setting
from sharpcheck.features.replicas.steps import OptimizerStep, SteppedParameter
from sharpcheck.features.replicas.weights import TrackedWeight, WeightTracker, parameters_of
from sharpcheck.model import events

_COLLECTIVES = ("AllReduce", "AllGather", "Broadcast", "Barrier")


class Training(Observer):
    needs_twin_first = True

    def __init__(self, group: Group, service: DistributedService) -> None:
        self._group, self._service = group, service
        self._wrapped = Agreement(group, service, self._settings)
        self._begun: dict[int, tuple[BackwardPass, list[RankParameter]] | OptimizerStep] = {}
        self._received: dict[int, events.Site] = {}
        """For each storage that was made from what other ranks have sent, other than gradients, the collective."""
        self._unaveraged: dict[RankParameter, torch.Tensor | None] = {}
        self._tables: dict[TrackedWeight, RankTable] = {}
        self._has_gathered_grads = False

    def start(self, run_state: RunState) -> None:
        self._wrapped.start(run_state)
        self._run_state, self._twins = run_state, run_state.twins
        self._weights = WeightTracker(self._twins, run_state.twin_globals)
        self._flows = Flows(self._twins)
        self._roster = Roster(self._weights, self._group.rank, self._group.size)
        self._inputs = RankInputs(run_state, self._roster)
        self._conclusions = Conclusions(run_state.log, self._roster, self._inputs)

    @property
    def _is_active(self) -> bool:
        return self._group.size > 1 and not self._conclusions.is_over and not self._wrapped.has_diverged

    def before(self, event: events.Event) -> None:
        if isinstance(event, events.Return) and isinstance(begun := self._begun.get(event.call), tuple):
            # The twins are about to be given the mean.
            self._unaveraged = {each: nonzero_grad(each.local) for each in begun[1] if each.is_wrapped}
        self._wrapped.before(event)
        if not (isinstance(event, events.Call) and self._is_active):
            return
        for table in self._tables.values():
            table.before(event)
        first, meaning = event.arguments[0] if event.arguments else None, meaning_of(event.site)
        if event.site.type == "SharpCheck.Expect":
            self._declare(event)
        elif news_in(event) == "Wrapped":
            self._roster.note_module(event.arguments[0])
            for each in self._roster.enrol(self._weights.register(one, event.site) for one in _named(event)):
                each.is_wrapped = True
        elif meaning.runs_autograd and events.tensor_views_in(first):
            roots = (self._twins.tensors.get(each.id) for each in events.tensor_views_in(first))
            upstream = graph.upstream_of(each for each in roots if each is not None)
            reached = self._roster.enrol(each for each in self._weights if id(each.twin()) in upstream.leaves)
            watched = [each.local for each in reached]
            self._begun[event.id] = (
                BackwardPass(event, self._twins, [*watched, *(each.local for each in self._tables.values())]),
                reached,
            )
        else:
            self._flows.inspect(event)
            if meaning.is_step and isinstance(first, events.OptimizerView):
                self._begun[event.id] = OptimizerStep(event, self._weights, self._flows)

    def after(self, event: events.Event) -> None:
        self._wrapped.after(event)
        if isinstance(event, events.Freed):
            self._weights.forget(event)
            self._flows.forget(event)
            self._roster.forget(event)
            for table in self._tables.values():
                table.rows.forget(event)
            for storage in event.storages:
                self._received.pop(storage, None)
        elif isinstance(event, events.Return):
            begun = self._begun.pop(event.call, None)
            if isinstance(begun, tuple):
                begun[0].graph.close()
            if (call := self._run_state.ended) is not None and event.error is None and self._is_active:
                self._follow(call, Operation(call, event), begun)
            if self._wrapped.averaged:
                self._meet(None)
        elif isinstance(event, events.Call) and news_in(event) == "Received":
            self._inputs.note_received(events.tensor_views_in(event.arguments), is_direct=True)
            if self._service.latest.get("name") in _COLLECTIVES:
                self._after_collective(event)

    def finish(self, ending: events.Ending) -> None:
        self._wrapped.finish(ending)
        if ending.exception is None and not ending.exit_code and self._group.size > 1:
            for each in self._roster if self._is_active else ():
                each.end()
            everyone = self._group.leave(self._report(None))
            if everyone is not None:
                self._take(everyone)
            if self._is_active:
                for table in self._tables.values():
                    table.finish()
                self._inputs.finish(is_complete=ending.stopped_after is None and everyone is not None)
                self._conclusions.finish(is_complete=ending.stopped_after is None, has_met=everyone is not None)

    def _declare(self, call: events.Call) -> None:
        given = call.arguments[0]
        if isinstance(given, events.ModuleView):
            given = [*given.children.values(), *given.fields.values()]
        views = [each for each in events.views_in(given) if isinstance(each, events.ModuleView | events.TensorView)]
        members = [DeclaredMember(self._group.rank, view, call.site, self._weights) for view in views]
        weights = [each.weight for member in members for each in member.parameters.values()]
        if call.site.name != "Replicas" or len(members) != 1:
            self._roster.left_out.update(weights)
            if len(members) == 1 and not weights:
                self._run_state.log.list_unchecked(call.site, "the shard has no registered parameter")
            elif len(members) == 1 and weights[0] not in self._tables:
                self._tables[weights[0]] = RankTable(call, members[0], self._run_state, self._group.size, self._rates)
            return
        assert isinstance(views[0], events.ModuleView)
        self._roster.note_module(views[0])
        if not weights:
            self._run_state.log.list_unchecked(call.site, "the replica has no registered parameters")
        self._roster.same_batch = bool(argument(call.site, call.arguments, "sameBatch"))
        for each in self._roster.enrol(weights):
            each.declared_at, each.summed = call.site, argument(call.site, call.arguments, "summed")

    def _settings(self) -> dict[int, Setting]:
        return {id(each.twin): each.setting for each in self._roster}

    def _rates(self) -> list[float]:
        return [each.setting.options["lr"] for each in self._roster if "lr" in each.setting.options]

    def _follow(self, call: events.Call, operation: Operation, begun: object) -> None:
        self._weights.follow(operation)
        self._roster.follow(operation)
        self._inputs.follow(call, operation)
        self._flows.follow(operation)
        for table in self._tables.values():
            table.follow(operation)
        if any(isinstance(each, events.Numbers) for each in operation.arguments) and not operation.inputs:
            self._flows.recognise(operation, [each.round for each in self._roster if each.round is not None])
        if isinstance(begun, tuple):
            self._after_backward(operation, *begun)
        elif isinstance(begun, OptimizerStep):
            for stepped in begun.finish(operation.arguments[0]):
                self._after_step(stepped)
            self._note_writes(filter(None, map(self._weights.of, parameters_of(operation.arguments[0]))))
        if (source := self._source_of(operation.inputs)) and not operation.runs_module:
            self._received.update({each.storage: source for each in operation.outputs})
        for write in operation.writes:
            self._after_write(operation, write)

    def _after_backward(self, operation: Operation, backward: BackwardPass, reached: list[RankParameter]) -> None:
        backward.finish(operation)
        for at, table in enumerate(self._tables.values()):
            # Replicas that use the rows have their data checked already.
            if (rows := table.after_backward(backward)) and not reached:
                self._inputs.add_rows(backward, rows[0].twin, at, table.step)
        rank, leaves = self._roster.rank, {id(each.twin) for each in reached}
        losses = backward.graph.losses(
            lambda node: rank if id(getattr(node, "variable", None)) in leaves else None,
            {rank: self._roster.input_shape},
        )
        averaged = set(map(id, self._wrapped.averaged))
        added = {each: got for each in reached if (got := backward.added_to(each.local)) is not None}
        for parameter, got in added.items():
            members = [rank]
            if id(parameter.twin) in averaged:
                members, own = self._roster.ranks, self._unaveraged.get(parameter)
                own = torch.zeros_like(got.grad) if own is None else own
                got = replace(got, grad=own if got.earlier is None else own - got.earlier)
            current = parameter.add(got, losses.get(rank, LossScale()), backward.site)
            lineage = GradLineage(current, frozenset(members), backward.site, divided=len(members) > 1)
            self._flows.seed(got.view, lineage, is_added=got.earlier is not None)
        if added:
            self._inputs.add(backward, list(added), was_cleared=all(each.earlier is None for each in added.values()))
        self._conclusions.review()

    def _after_step(self, stepped: SteppedParameter) -> None:
        if table := self._tables.get(stepped.weight):
            table.after_step(stepped)
            return
        own = self._roster.by_weight.get(stepped.weight)
        if parameter := own if own and own.round else self._master(stepped.weight, stepped.flow):
            member = self._roster.rank if parameter is own else None
            lineage = stepped.flow.get(parameter)
            update = ReplicaUpdate(stepped.site, member, stepped.weight, stepped.device, lineage, stepped.after)
            update.grad, update.optimizer, update.options = stepped.grad, stepped.optimizer, stepped.options
            parameter.record(replace(update, changes=stepped.changes))

    def _master(self, weight: TrackedWeight, flow: Flow) -> RankParameter | None:
        """The parameter whose gradients this one is updated with, as one of higher precision is."""
        alike = [each for each in flow if isinstance(each, RankParameter) and each.key[1] == weight.shape]
        return alike[0] if len(alike) == 1 else None

    def _after_write(self, operation: Operation, write: Write) -> None:
        source, weights = self._source_of(write.sources), self._weights.under(write.target)
        if source and not weights:
            self._received[write.target.storage] = source
            self._inputs.note_received([write.target], is_direct=False)
        # Gradients end in a weight. They must not be followed on, into the next forward.
        flow = self._flows.take(write.target) if weights else {}
        for weight in weights:
            parameter, twin = self._roster.by_weight.get(weight), weight.twin()
            if parameter in flow and parameter is not None and twin is not None:
                after, rank = closeness.cpu_copy(twin), self._roster.rank
                is_partial = write.target.data.numel() < twin.numel() or operation.meaning.sets_elements
                update = ReplicaUpdate(operation.site, rank, weight, weight.device, flow[parameter], after)
                parameter.record(replace(update, is_partial=is_partial))
            elif source:
                for each in self._roster.enrol([weight]):
                    each.receive(source)
        self._note_writes(weights)

    def _source_of(self, views: list[events.TensorView]) -> events.Site | None:
        return next((self._received[each.storage] for each in views if each.storage in self._received), None)

    def _note_writes(self, weights: Iterable[TrackedWeight]) -> None:
        for weight in weights:
            if (parameter := self._roster.by_weight.get(weight)) is not None:
                note_write(parameter.writes, weight.written_at, parameter.twin)

    def _after_collective(self, call: events.Call) -> None:
        request, views = self._service.latest, events.tensor_views_in(call.arguments)
        site, everyone = _named_site(call.site, request["name"]), self._meet(views[0] if views else None)
        if not (views and self._is_active):
            return
        for table in self._tables.values():
            table.after_collective(views, site)
        if site.name == "Broadcast" and views[0].requires_grad and views[0].is_leaf:
            # A plain tensor may serve as a parameter.
            self._weights.register(views[0], site)
        flows = sending.received(everyone, self._roster, views[0].data.numel(), site)
        if request.get("op") not in (None, "Sum", "Average"):
            # No factor could have made the result right.
            flows = [{key: replace(each, scaled_at=()) for key, each in flow.items()} for flow in flows]
        if site.name == "AllGather":
            self._has_gathered_grads |= any(flows)
            given = {view: [flow] for view, flow in zip(views[1:], flows, strict=True)}
        else:
            given = {views[0]: flows if site.name == "AllReduce" else [flows[request["source"]]]}
        for view, sent in given.items():
            if weights := self._weights.under(view):
                for weight in weights:
                    weight.note_write(site)
                for each in self._roster.enrol(weights):
                    each.receive(site)
                self._note_writes(weights)
            else:
                self._flows.receive(view, sent, site, averages=request.get("op") == "Average")
                if not any(sent) and view.data.numel() > 1:
                    self._received[view.storage] = site

    def _meet(self, sent: events.TensorView | None) -> list[RankReport]:
        if self._group.size == 1:
            return []
        with self._group.meeting("sharpcheck's comparison of the ranks", self._report(sent)) as everyone:
            self._take(everyone)
        return everyone

    def _report(self, view: events.TensorView | None) -> RankReport:
        if not self._is_active:
            return RankReport({}, [], self._inputs.take_news(), [], "", has_failed=True)
        sent = sending.sent(self._flows.of(view)) if view else []
        news = {each.key: own for each in self._roster if (own := each.take_news())}
        first = next(iter(self._roster), None)
        tables = [each.take_news() for each in self._tables.values()]
        return RankReport(
            news, sent, self._inputs.take_news(), tables, arithmetic_of(first.twin) if first else "", has_failed=False
        )

    def _take(self, everyone: list[RankReport]) -> None:
        self._conclusions.is_over |= any(each.has_failed for each in everyone)
        keys = dict.fromkeys(key for each in everyone for key in each.parameters) if self._is_active else {}
        # Ranks that add up gathered gradients may each do so in their own order.
        may_round = self._has_gathered_grads or len({each.arithmetic for each in everyone}) > 1
        for parameter in filter(None, map(self._roster.by_key.get, keys)):
            key = parameter.key
            reports = {rank: each.parameters[key] for rank, each in enumerate(everyone) if key in each.parameters}
            parameter.take(reports, self._roster.ranks)
            comparing.compare(parameter, reports, may_round)
        if self._is_active:
            self._inputs.take([each.inputs for each in everyone])
            self._conclusions.review()
            for at, table in enumerate(self._tables.values()):
                if all(len(each.tables) == len(self._tables) for each in everyone):
                    table.take([each.tables[at] for each in everyone])


def _named(wrapping: events.Call) -> list[events.TensorView]:
    return events.tensor_views_in(wrapping.arguments[2])


@cache
def _named_site(site: events.Site, name: str) -> events.Site:
    return replace(site, name=name)
