"""Records each call of a PyTorch program. The same code records the original, and the twins of the port's calls."""

import abc
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from sharpcheck.features.ports.closeness import FLOAT32_EPS
from sharpcheck.features.ports.recording import draws
from sharpcheck.features.ports.recording.calls import DECISIONS, MOVES, TorchCall, op_of, tensors_in
from sharpcheck.features.ports.recording.lineage import Lineage, LineageCall, Lineages
from sharpcheck.features.ports.recording.steps import StepRecorder, storage_of
from sharpcheck.features.ports.recording.tape import TensorOrigin
from sharpcheck.features.ports.records import Location, NodeKind, TorchDraw, Weight, WeightUpdate

FINE_SETTINGS = {"gelu": ("approximate", "none")} | {
    f"{kind}_norm": ("eps", 1e-5) for kind in ("layer", "batch", "group", "instance")
}
"""Arguments, with their defaults, whose effect can be smaller than rounding at the start of training."""

_MOST_DRAWS = 20_000
_ALIASING = ("data", "detach", "grad")
_NO_OPS = (*MOVES, "contiguous", "as_tensor")


@dataclass(slots=True)
class _Operands:
    """A call's tensors, as they were before it."""

    made: TensorOrigin
    nodes: list[int] | None
    tracked: list[bool]
    written: list[torch.Tensor]
    is_initialising: bool


class CallRecorder(StepRecorder):
    """A subclass says where the program is, and what happens to its draws and starting weights."""

    def __init__(self) -> None:
        super().__init__()
        self.lineages = Lineages()
        self._first_uses = itertools.count()

    @abc.abstractmethod
    def locate(self) -> tuple[Location | None, nn.Module | None]:
        """The program's line that is running, and the innermost module that is being called."""

    @abc.abstractmethod
    def fail(self, error: Exception) -> None:
        """The recorder itself has raised. The program must not see that."""

    @abc.abstractmethod
    def start_weight(self, weight: Weight, tensor: torch.Tensor) -> None:
        """Before each use of a weight, until it has met data."""

    @abc.abstractmethod
    def drew(self, call: TorchCall, result: Any, draw: TorchDraw) -> Any:
        """Returns the result that the program gets."""

    @abc.abstractmethod
    def picked(self, scores: torch.Tensor, places: torch.Tensor) -> None:
        """After `argmax` along the last dimension, where the model computes in half precision."""

    def lineage_of(self, tensor: torch.Tensor) -> Lineage | None:
        return self.lineages.of(tensor) or self.lineages.of_values(tensor)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            with torch._C.DisableTorchFunction():
                yield
        except Exception as error:
            self.fail(error)

    def record(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make a call of the program's."""
        if (op := op_of(function)) is None:
            return function(*args, **kwargs)
        if op == "set_data_" and self._is_moved(args[1]):
            # cuDNN then moves an RNN's weights once more, with no call that could be seen.
            with self.guarded():
                self.lineages.remember_values(args[1])
            return function(*args, **kwargs)
        call, operands = TorchCall(op, function, args, kwargs), None
        if op == "backward":
            return self._record_backward(call)
        family, lineage = draws.family_of(call), None
        with self.guarded():
            operands = self._prepare(call)
            lineage = self._lineage_call_of(call, operands.made.kind, family)
        if operands is None:
            return call.run()
        result, draw = (call.run(), None) if family is None else self._draw(call, family, operands)
        with self.guarded():
            if op == "argmax" and self.step.rounding > FLOAT32_EPS and _is_of_rows(call):
                self.picked(call.tensors[0], result)
            if lineage is not None:
                self.lineages.after(lineage, call, result, draw)
            self._note(call, operands, result, None if operands.is_initialising else draw)
        return result

    def record_made(self, op: str, inputs: list[torch.Tensor], results: list[torch.Tensor]) -> None:
        """For a call that has been made elsewhere."""
        call = TorchCall(op, lambda: None, tuple(inputs), {})
        operands = self._prepare(call)
        operands.tracked = [each.requires_grad and any(it.requires_grad for it in results) for each in inputs]
        self._note(call, operands, results, None)

    def _is_moved(self, tensor: torch.Tensor) -> bool:
        """`Module.to` assigns each parameter its own values, from another device or from the same."""
        origin: TensorOrigin | None = self.tape.origins.get(tensor)
        return origin is not None and (origin.is_weight or (origin.op in MOVES and origin.kind is not NodeKind.DATA))

    def _record_backward(self, call: TorchCall) -> Any:
        with self.guarded():
            losses = call.args[0] if call.args else call.kwargs.get("tensors")
            self.begin_backward(list(tensors_in(losses)), self.locate()[0])
        result = call.run()
        with self.guarded():
            self.end_backward()
        return result

    def _lineage_call_of(self, call: TorchCall, kind: NodeKind, family: str | None) -> LineageCall | None:
        if kind not in (NodeKind.DATA, NodeKind.WEIGHT):
            return None
        if call.op == "detach" and kind is NodeKind.WEIGHT:
            self.lineages.remember_values(call.tensors[0])
        return self.lineages.before(call, family in draws.OF_WEIGHTS)

    def _prepare(self, call: TorchCall) -> _Operands:
        place, module = self.locate()
        tensors, written = call.tensors, call.written
        if call.is_only_a_template:
            tensors = []
        origins = [self._origin_of(each, place) for each in tensors]
        is_tracking = torch.is_grad_enabled() and call.op not in _ALIASING
        tracked = [is_tracking and each.requires_grad for each in tensors]
        changed = self._changed_weights(call, written, place)
        kind = _kind_of(call.op, {each.kind for each in origins}, any(tracked), bool(changed))
        keys = tuple(dict.fromkeys(key for each in origins if each.kind is NodeKind.WEIGHT for key in each.weights))
        weights = [self.inventory.weights[key] for key in keys if key in self.inventory.weights]
        is_use = kind is NodeKind.ACTIVATION and bool(keys)
        if is_use:
            self.close_step()
        if not changed and (is_use or any(tracked) or (module is not None and kind is NodeKind.WEIGHT)):
            self._start_weights(weights, call.op)
        nodes = None
        is_worth_keeping = kind in (NodeKind.DATA, NodeKind.ACTIVATION) or (kind is NodeKind.WEIGHT and any(tracked))
        # To fill a tensor element by element would otherwise copy it each time.
        is_filling = kind is NodeKind.DATA and call.op == "setitem_"
        if is_worth_keeping and not is_filling and self.tape.has_room(any(tracked), is_outcome=call.op in DECISIONS):
            nodes = [self.tape.node_of(each, self._origin_of(each, place)) for each in tensors]
        if is_use:
            given = [at for at, each in zip(nodes or (), origins, strict=False) if each.kind is not NodeKind.WEIGHT]
            self._feed_weights(weights, (self.tape.number, *given), any(tracked))
        made = TensorOrigin(kind, call.op, place, self.inventory.layer_of(module), keys)
        return _Operands(made, nodes, tracked, written, bool(changed) and not changed[0].is_fed)

    def _draw(self, call: TorchCall, family: str, operands: _Operands) -> tuple[Any, TorchDraw | None]:
        is_in_place = bool(call.kwargs.get("inplace"))
        if is_in_place:
            # It may have to be made twice.
            call = replace(call, kwargs=call.kwargs | {"inplace": False})
        result, draw = draws.run_and_note(call, family, operands.made.place, self.is_training())
        if draw is not None and not operands.is_initialising:
            with self.guarded():
                self.close_step()
                result = self.drew(call, result, draw)
        if is_in_place and result is not operands.written[0]:
            result = operands.written[0].copy_(result)
        return result, draw

    def keep_draw(self, draw: TorchDraw) -> None:
        if len(self.step.draws) < _MOST_DRAWS:
            self.step.draws.append(draw)
        else:
            self.step.has_lost_draws = True

    def _note(self, call: TorchCall, operands: _Operands, result: Any, draw: TorchDraw | None) -> None:
        made, tape = operands.made, self.tape
        for tensor in operands.written or tensors_in(result):
            is_same = call.op in _NO_OPS and bool(call.args) and tensor is call.args[0]
            if is_same or isinstance(tensor, nn.Parameter) or self.inventory.find(tensor) is not None:
                continue
            if operands.nodes is None:
                tape.origins[tensor] = made
            else:
                node = tape.add(tensor, made, operands.nodes, operands.tracked)
                node.settings, node.is_draw, node.mode_set = call.settings, draw is not None, self.mode_set
                if draw is not None and draw.node is None:
                    draw.node = node.index
            if made.kind is NodeKind.ACTIVATION and tensor.is_floating_point():
                self.step.rounding = max(self.step.rounding, torch.finfo(tensor.dtype).eps)
            if operands.written and (base := tensor._base) is not None and self.inventory.find(base) is None:
                self._note_base(base, tensor, made)
        if made.kind is NodeKind.ACTIVATION and call.op in FINE_SETTINGS:
            self.step.fine_settings.add((call.op, call.kwargs.get(*FINE_SETTINGS[call.op])))

    def _note_base(self, base: torch.Tensor, view: torch.Tensor, made: TensorOrigin) -> None:
        """A write to a view changes the whole."""
        tape = self.tape
        old, new = tape.origins.get(base), tape.origins[view]
        if made.kind is NodeKind.ACTIVATION and new.tape == tape.number:
            inputs = [new.index, *([old.index] if old is not None and old.tape == tape.number else [])]
            tape.add(base, replace(made, weights=()), inputs, [view.requires_grad] * len(inputs))
        elif old is None or old.kind is NodeKind.DATA:
            tape.origins[base] = made

    def _changed_weights(self, call: TorchCall, written: list[torch.Tensor], place: Location | None) -> list[Weight]:
        changed: list[Weight] = []
        for tensor in written:
            origin = self._origin_of(tensor, place)
            if call.op == "set_grad_" or (origin.kind is NodeKind.GRAD and storage_of(tensor) in self._grad_storages):
                self._edit_grads(place)
                continue
            for key in origin.weights if origin.kind is NodeKind.WEIGHT else ():
                own = self.inventory.tensor(key)
                if own is not None and storage_of(own) == storage_of(tensor):
                    changed.append(self.inventory.weights[key])
        step = self.step
        uses_grads = any(self._origin_of(each).kind is NodeKind.GRAD for each in call.tensors) if changed else False
        for weight in changed:
            is_new = weight.key not in step.updates
            if is_new and weight.key in step.raw_grads and (uses_grads or not self._is_cut) and not self._in_step:
                self._begin_update({weight.key: WeightUpdate(place)})
                self._cut()
            elif not weight.is_fed:
                weight.initialised, self.inventory.has_changed = place, True
            self._writes[weight.key] = place
        return changed

    def _start_weights(self, weights: list[Weight], op: str) -> None:
        for weight in weights:
            if weight.is_fed:
                continue
            self.close_step()
            self.inventory.survey()
            for each in (weight, *self.inventory.statistics_beside(weight)):
                if not each.first_op:
                    each.first_use, each.first_op = next(self._first_uses), op
                    self.inventory.has_changed = True
                if (tensor := self.inventory.tensor(each.key)) is not None:
                    each.is_random |= self.lineages.of(tensor) is not None
                    self.start_weight(each, tensor)

    def _feed_weights(self, weights: list[Weight], given: tuple[int, ...], is_tracked: bool) -> None:
        uses = self.step.uses
        for weight in weights:
            uses[weight.key, is_tracked] = uses.get((weight.key, is_tracked), 0) + 1
            if not weight.is_fed:
                weight.is_fed, weight.first_input = True, given
                if (tensor := self.inventory.tensor(weight.key)) is not None:
                    self.lineages.forget(tensor)


def _is_of_rows(call: TorchCall) -> bool:
    scores = call.tensors[0]
    dim = call.args[1] if len(call.args) > 1 else call.kwargs.get("dim")
    return scores.is_floating_point() and scores.dim() > 0 and (scores.dim() == 1 or dim in (-1, scores.dim() - 1))


def _kind_of(op: str, given: set[NodeKind], is_tracked: bool, changes_weights: bool) -> NodeKind:
    if changes_weights:
        return NodeKind.WEIGHT
    if NodeKind.ACTIVATION in given:
        return NodeKind.ACTIVATION
    if (op == "grad" and given == {NodeKind.WEIGHT}) or (NodeKind.GRAD in given and not is_tracked):
        return NodeKind.GRAD
    if NodeKind.WEIGHT in given:
        return NodeKind.WEIGHT if len(given) == 1 else NodeKind.ACTIVATION
    return NodeKind.DATA
