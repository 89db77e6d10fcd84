"""Records a PyTorch program step by step. The same code records the original, and the twins of the port's calls."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

import torch
from torch import nn

from sharpcheck.features.ports import draws
from sharpcheck.features.ports.calls import MOVES, TorchCall, op_of, tensors_in
from sharpcheck.features.ports.inventory import Inventory
from sharpcheck.features.ports.lineage import Lineage, Lineages, Step
from sharpcheck.features.ports.records import Backward, Draw, Kind, Place, Stretch, Update, Values, Weight
from sharpcheck.features.ports.tape import Origin, Tape, ancestors, array_of, has_values

FINE_SETTINGS = {"gelu": ("approximate", "none")} | {
    f"{kind}_norm": ("eps", 1e-5) for kind in ("layer", "batch", "group", "instance")
}
"""Arguments, with their defaults, whose effect can be smaller than rounding at the start of training."""

_MOST_DRAWS = 20_000
_MOST_BACKWARDS = 10_000
_ALIASING = ("data", "detach", "grad")
_NO_OPS = (*MOVES, "contiguous", "as_tensor")


@dataclass(slots=True)
class _Operands:
    """A call's tensors, as they were before it."""

    made: Origin
    nodes: list[int] | None
    tracked: list[bool]
    written: list[torch.Tensor]
    is_initialising: bool


class Recorder(abc.ABC):
    """A stretch is cut at its first update. It is closed when the next begins, since more optimizers may step."""

    def __init__(self) -> None:
        self.inventory = Inventory()
        self.stretch = Stretch()
        self.tape = Tape()
        self.lineages = Lineages()
        self.steps = 0
        self.mode_set: Place | None = None
        self._is_evaluating = False
        self._is_cut = False
        self._in_step = False
        self._grad_storages: set[int] = set()
        self._writes: dict[int, Place | None] = {}
        # The program may end, and let go of its model, before the stretch is closed.
        self._stepped: dict[int, torch.Tensor] = {}
        self._first_uses = itertools.count()

    @abc.abstractmethod
    def locate(self) -> tuple[Place | None, nn.Module | None]:
        """The program's line that is running, and the innermost module that is being called."""

    @abc.abstractmethod
    def fail(self, error: Exception) -> None:
        """The recorder itself has raised. The program must not see that."""

    @abc.abstractmethod
    def start_weight(self, weight: Weight, tensor: torch.Tensor) -> None:
        """Before each use of a weight, until it has met data."""

    @abc.abstractmethod
    def drew(self, call: TorchCall, result: Any, draw: Draw) -> Any:
        """Returns the result that the program gets."""

    @abc.abstractmethod
    def deliver(self, stretch: Stretch) -> None: ...

    def set_mode(self, module: nn.Module, place: Place | None) -> None:
        """After its `train()` or `eval()`. A target network's mode says nothing of what the program is doing."""
        self.mode_set = place
        self.inventory.survey()
        if any((weight := self.inventory.find(each)) and weight.is_held for each in module.parameters()):
            self._is_evaluating = not module.training

    def is_training(self, with_grad: bool | None = None) -> bool:
        """Whether what is drawn now looks meant for training, and not for a log."""
        return (torch.is_grad_enabled() if with_grad is None else with_grad) and not self._is_evaluating

    def lineage_of(self, tensor: torch.Tensor) -> Lineage | None:
        return self.lineages.of(tensor) or self.lineages.of_values(tensor)

    def grads_made(self) -> None:  # noqa: B027
        """After a backward."""

    def tape_cut(self) -> None:  # noqa: B027
        """What is computed or drawn from now on belongs to the next stretch."""

    def weights_noted(self) -> None:  # noqa: B027
        """`stretch.before` has been filled."""

    def grads_noted(self, keys: Sequence[int]) -> None:  # noqa: B027
        """These weights are about to be stepped."""

    def weights_stepped(self, keys: Sequence[int]) -> None:  # noqa: B027
        """`stretch.after` has them."""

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
        family, step = draws.family_of(call), None
        with self.guarded():
            operands = self._prepare(call)
            step = self._step_of(call, operands.made.kind, family)
        if operands is None:
            return call.run()
        result, draw = (call.run(), None) if family is None else self._draw(call, family, operands)
        with self.guarded():
            if step is not None:
                self.lineages.after(step, call, result, draw)
            self._note(call, operands, result, None if operands.is_initialising else draw)
        return result

    def record_made(self, op: str, inputs: list[torch.Tensor], results: list[torch.Tensor]) -> None:
        """For a call that has been made elsewhere."""
        call = TorchCall(op, lambda: None, tuple(inputs), {})
        operands = self._prepare(call)
        operands.tracked = [each.requires_grad and any(it.requires_grad for it in results) for each in inputs]
        self._note(call, operands, results, None)

    def begin_backward(self, losses: Sequence[torch.Tensor], place: Place | None) -> None:
        self.close_step()
        stretch = self.stretch
        if not stretch.backwards:
            stretch.uncleared = {key for key, grad in self._grads().items() if grad.any()}
        if stretch.has_closure and stretch.backwards:
            return
        for loss in losses:
            node = self.tape.node_of(loss, self._origin_of(loss)) if self.tape.has_room(True) else None
            stretch.backwards.append(Backward(place, node, float(array_of(loss).sum())))
        del stretch.backwards[_MOST_BACKWARDS:]

    def end_backward(self) -> None:
        stretch = self.stretch
        if not (stretch.has_closure and stretch.raw_grads):
            stretch.raw_grads, stretch.grad_edits = self._grads(), {}
            self.grads_made()
        self._grad_storages = {_storage_of(each.grad) for _, each in self.inventory.live() if _has_grad(each)}

    def clear_grads(self, tensors: Iterable[torch.Tensor], place: Place | None) -> None:
        cleared = {weight.key: place for each in tensors if (weight := self.inventory.find(each))}
        self.stretch.cleared |= cleared
        if cleared.keys() & self.stretch.raw_grads.keys():
            self._edit_grads(place)

    def begin_step(self, held: Iterable[tuple[torch.Tensor, Update]], *, has_closure: bool = False) -> None:
        """Before an optimizer changes these tensors."""
        updates = {self.inventory.add(tensor, None).key: update for tensor, update in held if has_values(tensor)}
        if has_closure or any(each.optimizer for key, each in self.stretch.updates.items() if key in updates):
            self.close_step()
        self._in_step = True
        self.stretch.has_closure |= has_closure
        self._begin_update(updates)

    def end_step(self) -> None:
        self._in_step = False
        if self.stretch.has_closure:
            self.stretch.grads = {
                key: each for key, each in self.stretch.raw_grads.items() if key in self.stretch.updates
            }
        self._end_update()
        self._cut()

    def close_step(self) -> None:
        """Something that belongs to the next step is about to happen."""
        if self._is_cut and not self._in_step:
            self._close()

    def finish(self) -> None:
        """The last stretch, which has no step."""
        self._in_step = False
        self.close_step()
        self.inventory.survey()
        self.stretch.updates, self.stretch.grads, self._stepped = {}, self.stretch.raw_grads, {}
        self._cut()
        self._close()

    def _is_moved(self, tensor: torch.Tensor) -> bool:
        """`Module.to` assigns each parameter its own values, from another device or from the same."""
        origin: Origin | None = self.tape.origins.get(tensor)
        return origin is not None and (origin.is_weight or (origin.op in MOVES and origin.kind is not Kind.DATA))

    def _record_backward(self, call: TorchCall) -> Any:
        with self.guarded():
            losses = call.args[0] if call.args else call.kwargs.get("tensors")
            self.begin_backward(list(tensors_in(losses)), self.locate()[0])
        result = call.run()
        with self.guarded():
            self.end_backward()
        return result

    def _step_of(self, call: TorchCall, kind: Kind, family: str | None) -> Step | None:
        if kind not in (Kind.DATA, Kind.WEIGHT):
            return None
        if call.op == "detach" and kind is Kind.WEIGHT:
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
        keys = tuple(dict.fromkeys(key for each in origins if each.kind is Kind.WEIGHT for key in each.weights))
        weights = [self.inventory.weights[key] for key in keys if key in self.inventory.weights]
        is_use = kind is Kind.LEARNED and bool(keys)
        if is_use:
            self.close_step()
        if not changed and (is_use or any(tracked) or (module is not None and kind is Kind.WEIGHT)):
            self._start_weights(weights, call.op)
        nodes = None
        is_worth_keeping = kind in (Kind.DATA, Kind.LEARNED) or (kind is Kind.WEIGHT and any(tracked))
        # To fill a tensor element by element would otherwise copy it each time.
        is_filling = kind is Kind.DATA and call.op == "setitem_"
        if is_worth_keeping and not is_filling and self.tape.has_room(any(tracked)):
            nodes = [self.tape.node_of(each, self._origin_of(each, place)) for each in tensors]
        if is_use:
            given = [at for at, each in zip(nodes or (), origins, strict=False) if each.kind is not Kind.WEIGHT]
            self._feed_weights(weights, (self.tape.number, *given), any(tracked))
        made = Origin(kind, call.op, place, self.inventory.layer_of(module), keys)
        return _Operands(made, nodes, tracked, written, bool(changed) and not changed[0].is_fed)

    def _draw(self, call: TorchCall, family: str, operands: _Operands) -> tuple[Any, Draw | None]:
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

    def keep_draw(self, draw: Draw) -> None:
        if len(self.stretch.draws) < _MOST_DRAWS:
            self.stretch.draws.append(draw)
        else:
            self.stretch.has_lost_draws = True

    def _note(self, call: TorchCall, operands: _Operands, result: Any, draw: Draw | None) -> None:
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
            if made.kind is Kind.LEARNED and tensor.is_floating_point():
                self.stretch.rounding = max(self.stretch.rounding, torch.finfo(tensor.dtype).eps)
            if operands.written and (base := tensor._base) is not None and self.inventory.find(base) is None:
                self._note_base(base, tensor, made)
        if made.kind is Kind.LEARNED and call.op in FINE_SETTINGS:
            self.stretch.fine_settings.add((call.op, call.kwargs.get(*FINE_SETTINGS[call.op])))

    def _note_base(self, base: torch.Tensor, view: torch.Tensor, made: Origin) -> None:
        """A write to a view changes the whole."""
        tape = self.tape
        old, new = tape.origins.get(base), tape.origins[view]
        if made.kind is Kind.LEARNED and new.tape == tape.number:
            inputs = [new.index, *([old.index] if old is not None and old.tape == tape.number else [])]
            tape.add(base, replace(made, weights=()), inputs, [view.requires_grad] * len(inputs))
        elif old is None or old.kind is Kind.DATA:
            tape.origins[base] = made

    def _origin_of(self, tensor: torch.Tensor, place: Place | None = None) -> Origin:
        origin: Origin | None = self.tape.origins.get(tensor)
        if origin is not None and (origin.is_weight or not _is_trainable(tensor)):
            return origin
        weight = self.inventory.find(tensor)
        # After the first step, a new leaf that no module or optimizer holds is an input that wants its grad.
        is_bare = _is_trainable(tensor) and not self.steps
        if weight is None and (isinstance(tensor, nn.Parameter) or is_bare) and has_values(tensor):
            weight = self.inventory.add(tensor, origin.place if origin else place)
        if weight is not None and not weight.is_statistic:
            origin = self.tape.origins[tensor] = Origin(Kind.WEIGHT, "", weight.made, None, (weight.key,), True)
        return origin or Origin(Kind.DATA, place=place)

    def _changed_weights(self, call: TorchCall, written: list[torch.Tensor], place: Place | None) -> list[Weight]:
        changed: list[Weight] = []
        for tensor in written:
            origin = self._origin_of(tensor, place)
            if call.op == "set_grad_" or (origin.kind is Kind.GRAD and _storage_of(tensor) in self._grad_storages):
                self._edit_grads(place)
                continue
            for key in origin.weights if origin.kind is Kind.WEIGHT else ():
                own = self.inventory.tensor(key)
                if own is not None and _storage_of(own) == _storage_of(tensor):
                    changed.append(self.inventory.weights[key])
        stretch = self.stretch
        uses_grads = any(self._origin_of(each).kind is Kind.GRAD for each in call.tensors) if changed else False
        for weight in changed:
            is_new = weight.key not in stretch.updates
            if is_new and weight.key in stretch.raw_grads and (uses_grads or not self._is_cut) and not self._in_step:
                self._begin_update({weight.key: Update(place)})
                self._cut()
            elif not weight.is_fed:
                weight.initialised, self.inventory.has_changed = place, True
            self._writes[weight.key] = place
        return changed

    def _edit_grads(self, place: Place | None) -> None:
        if not self._is_cut:
            self.stretch.grad_edits[place] = None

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
                    self.start_weight(each, tensor)

    def _feed_weights(self, weights: list[Weight], given: tuple[int, ...], is_tracked: bool) -> None:
        uses = self.stretch.uses
        for weight in weights:
            uses[weight.key, is_tracked] = uses.get((weight.key, is_tracked), 0) + 1
            if not weight.is_fed:
                weight.is_fed, weight.first_input = True, given
                if (tensor := self.inventory.tensor(weight.key)) is not None:
                    self.lineages.forget(tensor)

    def _grads(self, keys: Iterable[int] | None = None) -> Values:
        tensors = (
            (key, self.inventory.tensor(key)) for key in (list(self.inventory.weights) if keys is None else keys)
        )
        return {key: array_of(each.grad) for key, each in tensors if each is not None and _has_grad(each)}  # type: ignore[arg-type]

    def _begin_update(self, updates: dict[int, Update]) -> None:
        stretch = self.stretch
        if not stretch.before:
            self.inventory.survey()
            stretch.before = {weight.key: array_of(tensor) for weight, tensor in self.inventory.live()}
            stretch.writes, self._writes = self._writes, {}
            self.weights_noted()
        new = [key for key in updates if key not in stretch.updates]
        stretch.updates |= updates
        self._stepped |= {key: each for key in updates if (each := self.inventory.tensor(key)) is not None}
        if not stretch.has_closure:
            stretch.grads |= self._grads(new)
            self.grads_noted(new)

    def _end_update(self) -> None:
        keys = list(self._stepped)
        self.stretch.after |= {key: array_of(tensor) for key, tensor in self._stepped.items()}
        self.weights_stepped(keys)
        self._writes = {key: place for key, place in self._writes.items() if key not in self._stepped}
        self._stepped = {}

    def _cut(self) -> None:
        if not self._is_cut:
            self._is_cut = True
            self.stretch.nodes, self.tape = self.tape.nodes, Tape(self.tape.origins)
            self.tape_cut()

    def _close(self) -> None:
        stretch, inventory = self.stretch, self.inventory
        self._end_update()
        for key in stretch.grads:
            inventory.weights[key].is_fed = True
        if inventory.has_changed:
            stretch.weights = {key: replace(weight) for key, weight in inventory.weights.items()}
            inventory.has_changed = False
        trained = ancestors(stretch.nodes, (each.node for each in stretch.backwards))
        stretch.has_side_passes = any(node.is_use and node.index not in trained for node in stretch.nodes)
        draws.note_purposes(stretch.draws, stretch.nodes, trained)
        self.stretch = Stretch(cleared={key: each for key, each in stretch.cleared.items() if key in inventory.weights})
        self._is_cut = False
        self.steps += 1
        self.deliver(stretch)
        inventory.forget_dead()


def innermost_module(frame: FrameType | None) -> nn.Module | None:
    """Hooks would miss a `forward` that is called directly."""
    while frame is not None:
        if frame.f_code.co_name == "forward" and isinstance(module := frame.f_locals.get("self"), nn.Module):
            return module
        frame = frame.f_back
    return None


def updates_of(
    optimizer: torch.optim.Optimizer, inventory: Inventory, place: Place | None
) -> Iterator[tuple[torch.Tensor, Update]]:
    schedule = inventory.schedule_of(optimizer, place)
    kind = type(optimizer)
    # A program's own class may share a name with one of PyTorch's, and not its formula.
    name = kind.__name__ if kind.__module__.startswith("torch.optim") else f"the program's {kind.__name__}"
    for group in optimizer.param_groups:
        options = {key: plain for key, value in group.items() if (plain := _option(value)) is not None}
        update = Update(place, name, options, schedule.made, schedule.scheduler_made, schedule.rate_set)
        yield from ((tensor, update) for tensor in group["params"])


def _option(value: Any) -> Any:
    if isinstance(value, tuple):
        parts = tuple(map(_option, value))
        return None if None in parts else parts
    if isinstance(value, torch.Tensor):
        return value.item() if value.numel() == 1 else None
    return next((kind(value) for kind in (bool, float, int, str) if isinstance(value, kind)), None)


def _kind_of(op: str, given: set[Kind], is_tracked: bool, changes_weights: bool) -> Kind:
    if changes_weights:
        return Kind.WEIGHT
    if Kind.LEARNED in given:
        return Kind.LEARNED
    if (op == "grad" and given == {Kind.WEIGHT}) or (Kind.GRAD in given and not is_tracked):
        return Kind.GRAD
    if Kind.WEIGHT in given:
        return Kind.WEIGHT if len(given) == 1 else Kind.LEARNED
    return Kind.DATA


def _is_trainable(tensor: torch.Tensor) -> bool:
    """A view of a weight that is taken under no_grad also claims to be a leaf that requires grad."""
    return tensor.requires_grad and not (tensor._base is not None and tensor._base.requires_grad) and tensor.is_leaf


def _has_grad(tensor: torch.Tensor) -> bool:
    return tensor.is_leaf and tensor.grad is not None


def _storage_of(tensor: torch.Tensor | None) -> int:
    is_plain = tensor is not None and tensor.layout is torch.strided and has_values(tensor)
    return tensor.untyped_storage()._cdata if tensor is not None and is_plain else id(tensor)
