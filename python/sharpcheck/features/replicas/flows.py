"""Follows the replicas' gradients through whatever the program does with them.

A tensor is marked as reduced when it is found to hold the one-device gradient. What is then made of it, by clipping
or by a hand-written optimizer, is what one device would make of it too.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeAlias
from weakref import WeakKeyDictionary

import torch

from sharpcheck.engine.checks import values
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.members import DeclaredMember
from sharpcheck.features.replicas.operations import Operation, Write
from sharpcheck.features.replicas.rounds import GradLineage, ReplicatedParameter, Round
from sharpcheck.features.replicas.routes import Route, line_of
from sharpcheck.model import events

Flow: TypeAlias = dict[ReplicatedParameter, GradLineage]


class Flows:
    """By storage, so that a view of a flat bucket has what the bucket has."""

    def __init__(self, twins: Twins) -> None:
        self._twins = twins
        self._flows: dict[int, Flow] = {}
        self._routes: dict[int, Route] = {}
        self._usual: WeakKeyDictionary[DeclaredMember, Route] = WeakKeyDictionary()
        """For each set of replicas, by its first."""
        self._cleared_at: events.Site | None = None

    def of(self, view: events.TensorView) -> Flow:
        return self._flows.get(view.storage, {})

    def take(self, view: events.TensorView) -> Flow:
        flow = self.arrive(view)
        self._flows.pop(view.storage, None)
        self._routes.pop(view.storage, None)
        return flow

    def arrive(self, view: events.TensorView) -> Flow:
        """At an update."""
        flow, route = self.of(view), self._routes.get(view.storage, {})
        routed = {parameter: replace(each, route=route) for parameter, each in flow.items() if _fits(view, each.round)}
        for each in routed.values():
            each.round.handlings.usual |= route
        return flow | routed

    def seed(self, grad: events.TensorView, lineage: GradLineage, is_added: bool) -> None:
        parameter, handlings = lineage.round.parameter, lineage.round.handlings
        handlings.usual = self._usual.setdefault(next(iter(parameter.names)), {})
        handlings.cleared_at, self._routes[grad.storage] = self._cleared_at, {}
        flow = self.of(grad) if is_added or not self.covers_storage(grad) else {}
        self._flows[grad.storage] = _merged([flow, {parameter: lineage}])

    def receive(self, view: events.TensorView, sent: list[Flow], site: events.Site, averages: bool) -> None:
        """A collective has overwritten the tensor with another, or with the sum or the mean of several."""
        flow = {parameter: replace(each, site=site) for parameter, each in _merged(sent).items()}
        if len(sent) > 1:
            flow = {
                parameter: replace(each, mixed_at=site, processed=True, divided=each.divided or averages)
                for parameter, each in flow.items()
            }
        self._routes[view.storage] = self._routes.get(view.storage, {}) | {line_of(site): site}
        for each in flow.values():
            each.round.handlings.ran[line_of(site)] = site
        self._flows[view.storage] = _rounded(flow if self.covers_storage(view) else self.of(view) | flow, view)

    def forget(self, freed: events.Freed) -> None:
        for storage in freed.storages:
            self._flows.pop(storage, None)
            self._routes.pop(storage, None)

    def inspect(self, call: events.Call) -> None:
        """Before a call uses a tensor made from every replica's gradients, see if it holds the expected one."""
        if not self._flows or meaning_of(call.site).reads_grad:
            return
        for view in events.tensor_views_in(call.arguments):
            if meaning_of(call.site).clips_grads:
                self.inspect_grad(view)
            elif call.site.returns not in ("Int64", "Int64[]", "Device", "ScalarType", "Boolean"):
                self._inspect(view, is_grad=False)

    def inspect_grad(self, parameter: events.TensorView) -> None:
        if parameter.grad is not None:
            self._inspect(parameter.grad, is_grad=True)

    def recognise(self, operation: Operation, rounds: Iterable[Round]) -> None:
        """Gradients may be combined in C# arrays, where they cannot be followed."""
        for view in operation.outputs:
            for each in rounds:
                if each.was_read and _fits(view, each) and each.grads.is_right(closeness.cpu_copy(view.data)):
                    each.note_reduced(closeness.cpu_copy(view.data))
                    lineage = GradLineage(each, frozenset(each.grads), operation.site, each.grads.revision)
                    self._flows[view.storage] = self.of(view) | {each.parameter: lineage}

    def follow(self, operation: Operation) -> None:
        if operation.clears_grads and (not operation.writes or self.of(operation.inputs[0])):
            self._cleared_at = operation.site
        if not self._flows:
            return
        self._note_route(operation)
        if operation.meaning.clips_grads:
            for grad in (each.grad for each in operation.inputs if each.grad is not None and self.of(each.grad)):
                self._flows[grad.storage] = {
                    parameter: _clipped(each, operation.site) for parameter, each in self.of(grad).items()
                }
            return
        inputs = operation.inputs
        self._note_adjustment(operation)
        for write in operation.writes:
            self._write(write, operation)
        if any(each.storage in self._flows for each in inputs):
            known = {each.storage for each in inputs}
            flow = self._passed_on(inputs, operation)
            for view in operation.outputs:
                if view.storage not in known:
                    self._flows[view.storage] = _rounded(flow, view)

    def covers_storage(self, view: events.TensorView) -> bool:
        twin = self._twins.tensors.get(view.id)
        if twin is None or twin.layout is not torch.strided:
            return True
        return twin.numel() * twin.element_size() >= twin.untyped_storage().nbytes()

    def _note_route(self, operation: Operation) -> None:
        site, meaning, line = operation.site, operation.meaning, line_of(operation.site)
        results = [*operation.outputs, *(each.target for each in operation.writes)]
        given = [each for write in operation.writes if write.overwrites for each in write.sources] or operation.inputs
        given = events.tensor_views_in(operation.result) if meaning.reads_grad else given
        sources = [each for each in given if self.of(each)]
        if not sources or not (results or meaning.reads_grad or meaning.sets_grad):
            return
        computes = not operation.dataflow.only_moves and any(each.data.dim() for each in results)
        for view in sources:
            for lineage in self.of(view).values():
                handlings = lineage.round.handlings
                handlings.ran[line] = site
                handlings.computed |= {line: site} if computes and not meaning.reads_grad else {}
                if self._routes.get(view.storage) == {}:
                    handlings.readers.setdefault(site, []).extend(lineage.members)
        route = {key: value for each in sources for key, value in self._routes.get(each.storage, {}).items()}
        known = {each.storage for each in given} - {each.target.storage for each in operation.writes}
        for view in sources if meaning.sets_grad else [each for each in results if each.storage not in known]:
            self._routes[view.storage] = route | {line: site}

    def _write(self, write: Write, operation: Operation) -> None:
        target = write.target
        flow = self._passed_on(write.sources if write.overwrites else [target, *write.sources], operation)
        if write.overwrites and not self.covers_storage(target):
            flow = _merged([self.of(target), flow])
        self._flows[target.storage] = _rounded(flow, target)
        if not flow:
            del self._flows[target.storage]

    def _passed_on(self, sources: list[events.TensorView], operation: Operation) -> Flow:
        flow = _merged([self.of(each) for each in sources])
        if operation.dataflow.only_moves:
            return flow
        mixes = operation.dataflow.reduces or sum(each.storage in self._flows for each in sources) > 1
        return _computed(flow, operation, mixes)

    def _inspect(self, view: events.TensorView, is_grad: bool) -> None:
        flow = self.of(view)
        for lineage in flow.values():
            lineage.round.was_read = True
        open_ = [
            each
            for each in flow.values()
            if not each.is_reduced and (is_grad or len(each.members) == len(each.round.grads))
        ]
        if alone := [each for each in open_ if _fits(view, each.round)]:
            grad = closeness.cpu_copy(view.data)
            found = [each for each in alone if each.round.grads.is_right(grad, each.rounding)]
        else:
            found = open_ if len(open_) == len(flow) > 1 and _is_right_bucket(view, open_) else []
        if found:
            grad = closeness.cpu_copy(view.data)
            for each in found:
                each.round.note_reduced(grad)
            marked = (replace(each, reduced_at=each.round.grads.revision, processed=False) for each in found)
            self._flows[view.storage] = flow | {each.round.parameter: each for each in marked}

    def _note_adjustment(self, operation: Operation) -> None:
        if not operation.dataflow.adjusts or len(operation.inputs) != 2:
            return
        grad, other = operation.inputs
        if len(self.of(grad)) != 1 or self.of(other) or other.data.shape != grad.data.shape or not other.data.any():
            return
        [lineage] = self.of(grad).values()
        member, *others = lineage.members
        if not others and _fits(grad, lineage.round) and isinstance(operation.result, events.TensorView):
            lineage.round.grads.adjust(member, closeness.cpu_copy(operation.result.data))


def _fits(view: events.TensorView, round_: Round) -> bool:
    return view.data.numel() == round_.parameter.twin.numel() and len(round_.grads) > 0


def _is_right_bucket(view: events.TensorView, lineages: list[GradLineage]) -> bool:
    """A flow lists its parameters in the order in which they were joined."""
    sizes = [each.round.parameter.twin.numel() for each in lineages]
    if view.data.numel() != sum(sizes):
        return False
    pieces = view.data.flatten().split(sizes)
    return all(
        each.round.grads.is_right(closeness.cpu_copy(piece), each.rounding)
        for each, piece in zip(lineages, pieces, strict=True)
    )


def _merged(flows: list[Flow]) -> Flow:
    flows = [each for each in flows if each]
    if len(flows) == 1:
        return flows[0]
    merged: Flow = {}
    for flow in flows:
        for parameter, lineage in flow.items():
            known = merged.get(parameter)
            # What is left of earlier rounds, as in a momentum, was judged in its own.
            if known is None or known.round.step < lineage.round.step:
                merged[parameter] = lineage
            elif known.round is lineage.round:
                merged[parameter] = GradLineage(
                    lineage.round,
                    known.members | lineage.members,
                    lineage.site,
                    lineage.reduced_at if known.reduced_at == lineage.reduced_at else None,
                    known.processed or lineage.processed,
                    known.divided or lineage.divided,
                    max(known.rounding, lineage.rounding),
                    lineage.mixed_at or known.mixed_at,
                    lineage.clipped_at or known.clipped_at,
                    scaled_at=lineage.scaled_at or known.scaled_at,
                )
    return merged


def _clipped(lineage: GradLineage, site: events.Site) -> GradLineage:
    if lineage.is_reduced:
        return replace(lineage, site=site, processed=True, is_only_rescaled=not lineage.processed)
    return replace(lineage, clipped_at=site) if len(lineage.members) == 1 else lineage


def _computed(flow: Flow, operation: Operation, mixes: bool) -> Flow:
    numbers = [abs(each) for each in operation.arguments if type(each) in (int, float) and each]
    dataflow = operation.dataflow

    def divides(count: int) -> bool:
        factors = [1 / each if dataflow.divides else each for each in numbers]
        return dataflow.averages or (count > 1 and any(closeness.about(each * count, 1) for each in factors))

    def rescales(count: int) -> bool:
        if not (dataflow.divides or dataflow.multiplies):
            return False
        factors = numbers or [values.largest(each.data) for each in operation.inputs[1:] if not each.data.dim()]
        return len(factors) == 1 and not any(closeness.about(factors[0], each) for each in (count, 1 / count))

    return {
        parameter: replace(
            each,
            is_only_rescaled=not each.processed and rescales(len(each.round.grads)),
            site=operation.site,
            processed=True,
            divided=each.divided or divides(len(each.round.grads)),
            mixed_at=operation.site if mixes and len(each.members) > 1 else each.mixed_at,
            scaled_at=(*each.scaled_at[-2:], operation.site)
            if dataflow.divides or dataflow.multiplies
            else each.scaled_at,
        )
        for parameter, each in flow.items()
    }


def _rounded(flow: Flow, view: events.TensorView) -> Flow:
    """Gradients may be sent in half precision."""
    rounding = values.rounding_of(view.data.dtype)
    if rounding <= closeness.LEAST_ROUNDING:
        return flow
    return {parameter: replace(each, rounding=max(each.rounding, rounding)) for parameter, each in flow.items()}
