"""Follows the replicas' grads through whatever the program does with them.

A tensor is marked as reduced when it is found to hold the one-device grad. What is then made of it, by clipping or by
a hand-written optimizer, is what one device would make of it too.
"""

from collections.abc import Iterable
from dataclasses import replace

import torch

from sharpcheck.engine.checks import values
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.operations import CLIPS, MOVES, Operation, Write, tensors_in
from sharpcheck.features.replicas.rounds import Round, Slot, Trace
from sharpcheck.model import events

type Flow = dict[Slot, Trace]

_ADJUSTS = ("add", "add_", "op_Addition", "mul", "mul_", "op_Multiply", "masked_fill", "masked_fill_")


class Flows:
    """By storage, so that a view of a flat bucket has what the bucket has."""

    def __init__(self, twins: Twins) -> None:
        self._twins = twins
        self._flows: dict[int, Flow] = {}

    def of(self, view: events.TensorView) -> Flow:
        return self._flows.get(view.storage, {})

    def take(self, view: events.TensorView) -> Flow:
        return self._flows.pop(view.storage, {})

    def seed(self, grad: events.TensorView, trace: Trace, is_added: bool) -> None:
        slot = trace.round.slot
        flow = self.of(grad) if is_added or not self.covers_storage(grad) else {}
        self._flows[grad.storage] = _merged([flow, {slot: trace}])

    def forget(self, freed: events.Freed) -> None:
        for storage in freed.storages:
            self._flows.pop(storage, None)

    def inspect(self, call: events.Call) -> None:
        """Before a call uses a tensor that every replica's grads have gone into, see if it holds the right grad."""
        if not self._flows or meaning_of(call.site).reads_grad:
            return
        for view in tensors_in(call.arguments):
            if meaning_of(call.site).clips_grads:
                self.inspect_grad(view)
            elif call.site.returns not in ("Int64", "Int64[]", "Device", "ScalarType", "Boolean"):
                self._inspect(view, is_grad=False)

    def inspect_grad(self, parameter: events.TensorView) -> None:
        if parameter.grad is not None:
            self._inspect(parameter.grad, is_grad=True)

    def recognise(self, operation: Operation, rounds: Iterable[Round]) -> None:
        """Grads may be combined in C# arrays, where they cannot be followed."""
        for view in operation.outputs:
            for each in rounds:
                if each.was_read and _fits(view, each) and each.grads.is_right(closeness.kept(view.data)):
                    each.note_reduced(closeness.kept(view.data))
                    trace = Trace(each, frozenset(each.grads), operation.site, each.grads.revision)
                    self._flows[view.storage] = self.of(view) | {each.slot: trace}

    def follow(self, operation: Operation) -> None:
        if not self._flows:
            return
        if operation.name in CLIPS:
            for grad in (each.grad for each in operation.inputs if each.grad is not None and self.of(each.grad)):
                self._flows[grad.storage] = {
                    slot: _clipped(each, operation.site) for slot, each in self.of(grad).items()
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
        if operation.name in MOVES:
            return flow
        mixes = operation.name in ("sum", "mean") or sum(each.storage in self._flows for each in sources) > 1
        return _computed(flow, operation, mixes)

    def _inspect(self, view: events.TensorView, is_grad: bool) -> None:
        flow = self.of(view)
        for trace in flow.values():
            trace.round.was_read = True
        open_ = [
            each
            for each in flow.values()
            if not each.is_reduced and (is_grad or len(each.members) == len(each.round.grads))
        ]
        if alone := [each for each in open_ if _fits(view, each.round)]:
            held = closeness.kept(view.data)
            found = [each for each in alone if each.round.grads.is_right(held, each.rounding)]
        else:
            found = open_ if len(open_) == len(flow) > 1 and _is_right_bucket(view, open_) else []
        if found:
            held = closeness.kept(view.data)
            for each in found:
                each.round.note_reduced(held)
            marked = (replace(each, reduced_at=each.round.grads.revision, processed=False) for each in found)
            self._flows[view.storage] = flow | {each.round.slot: each for each in marked}

    def _note_adjustment(self, operation: Operation) -> None:
        if operation.name not in _ADJUSTS or len(operation.inputs) != 2:
            return
        grad, other = operation.inputs
        if len(self.of(grad)) != 1 or self.of(other) or other.data.shape != grad.data.shape or not other.data.any():
            return
        [trace] = self.of(grad).values()
        member, *others = trace.members
        if not others and _fits(grad, trace.round) and isinstance(operation.result, events.TensorView):
            trace.round.grads.adjust(member, closeness.kept(operation.result.data))


def _numel(round_: Round) -> int:
    return round_.slot.of(next(iter(round_.slot.names))).twin.numel()


def _fits(view: events.TensorView, round_: Round) -> bool:
    return view.data.numel() == _numel(round_) and len(round_.grads) > 0


def _is_right_bucket(view: events.TensorView, traces: list[Trace]) -> bool:
    """A flow lists its parameters in the order in which they were joined."""
    sizes = [_numel(each.round) for each in traces]
    if view.data.numel() != sum(sizes):
        return False
    pieces = view.data.flatten().split(sizes)
    return all(
        each.round.grads.is_right(closeness.kept(piece), each.rounding)
        for each, piece in zip(traces, pieces, strict=True)
    )


def _merged(flows: list[Flow]) -> Flow:
    flows = [each for each in flows if each]
    if len(flows) == 1:
        return flows[0]
    merged: Flow = {}
    for flow in flows:
        for slot, trace in flow.items():
            known = merged.get(slot)
            # What is left of earlier rounds, as in a momentum, was judged in its own.
            if known is None or known.round.step < trace.round.step:
                merged[slot] = trace
            elif known.round is trace.round:
                merged[slot] = Trace(
                    trace.round,
                    known.members | trace.members,
                    trace.site,
                    trace.reduced_at if known.reduced_at == trace.reduced_at else None,
                    known.processed or trace.processed,
                    known.divided or trace.divided,
                    max(known.rounding, trace.rounding),
                    trace.mixed_at or known.mixed_at,
                    trace.clipped_at or known.clipped_at,
                )
    return merged


def _clipped(trace: Trace, site: events.Site) -> Trace:
    if trace.is_reduced:
        return replace(trace, site=site, processed=True, is_only_rescaled=not trace.processed)
    return replace(trace, clipped_at=site) if len(trace.members) == 1 else trace


def _computed(flow: Flow, operation: Operation, mixes: bool) -> Flow:
    numbers = [abs(each) for each in operation.arguments if type(each) in (int, float) and each]
    may_divide = "div" in operation.name.lower()

    def divides(count: int) -> bool:
        factors = [1 / each if may_divide else each for each in numbers]
        return operation.name == "mean" or any(closeness.about(each * count, 1) for each in factors)

    def rescales(count: int) -> bool:
        if not (may_divide or "mul" in operation.name.lower()):
            return False
        factors = numbers or [values.largest(each.data) for each in operation.inputs[1:] if not each.data.dim()]
        return len(factors) == 1 and not any(closeness.about(factors[0], each) for each in (count, 1 / count))

    return {
        slot: replace(
            each,
            is_only_rescaled=not each.processed and rescales(len(each.round.grads)),
            site=operation.site,
            processed=True,
            divided=each.divided or divides(len(each.round.grads)),
            mixed_at=operation.site if mixes and len(each.members) > 1 else each.mixed_at,
        )
        for slot, each in flow.items()
    }


def _rounded(flow: Flow, view: events.TensorView) -> Flow:
    """Grads may be sent in half precision."""
    rounding = values.rounding_of(view.data.dtype)
    if rounding <= closeness.LEAST_ROUNDING:
        return flow
    return {slot: replace(each, rounding=max(each.rounding, rounding)) for slot, each in flow.items()}
