"""Divides a run into steps, and records the weights, gradients and updates of each."""

import abc
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import nn

from sharpcheck.features.ports.recording import draws
from sharpcheck.features.ports.recording.inventory import ModelInventory
from sharpcheck.features.ports.recording.tape import Tape, TensorOrigin, ancestors, array_of, has_values
from sharpcheck.features.ports.records import (
    Location,
    NodeKind,
    RecordedBackward,
    RecordedStep,
    Values,
    WeightUpdate,
    kept_once,
)

_MOST_BACKWARDS = 10_000


class StepRecorder(abc.ABC):
    """A step is cut at its first update. It is closed when the next begins, since more optimizers may step."""

    def __init__(self) -> None:
        self.inventory = ModelInventory()
        self.step = RecordedStep()
        self.tape = Tape()
        self.steps = 0
        self.mode_set: Location | None = None
        self._is_evaluating = False
        self._is_cut = False
        self._in_step = False
        self._grad_storages: set[int] = set()
        self._writes: dict[int, Location | None] = {}
        # The program may end, and let go of its model, before the step is closed.
        self._stepped: dict[int, torch.Tensor] = {}

    @abc.abstractmethod
    def deliver(self, step: RecordedStep) -> None: ...

    def set_mode(self, module: nn.Module, place: Location | None) -> None:
        """After its `train()` or `eval()`. A target network's mode says nothing of what the program is doing."""
        self.mode_set = place
        self.inventory.survey()
        if any((weight := self.inventory.find(each)) and weight.is_held for each in module.parameters()):
            self._is_evaluating = not module.training

    def is_training(self, with_grad: bool | None = None) -> bool:
        """Whether what is drawn now looks meant for training, and not for a log."""
        return (torch.is_grad_enabled() if with_grad is None else with_grad) and not self._is_evaluating

    def grads_made(self) -> None:  # noqa: B027
        """After a backward."""

    def tape_cut(self) -> None:  # noqa: B027
        """What is computed or drawn from now on belongs to the next step."""

    def weights_noted(self) -> None:  # noqa: B027
        """`step.before` has been filled."""

    def grads_noted(self, keys: Sequence[int]) -> None:  # noqa: B027
        """These weights are about to be stepped."""

    def weights_stepped(self, keys: Sequence[int]) -> None:  # noqa: B027
        """`step.after` has them."""

    def read_out(self, tensor: torch.Tensor, place: Location | None) -> None:
        """A weight is compared as a weight, and until its first use it is not the port's."""
        if not has_values(tensor) or not tensor.numel():
            return
        origin = self._origin_of(tensor)
        weights = [self.inventory.weights.get(key) for key in origin.weights if origin.kind is NodeKind.WEIGHT]
        if not origin.is_weight and all(each and each.is_fed for each in weights):
            self.tape.read_out(tensor, origin, place)

    def begin_backward(self, losses: Sequence[torch.Tensor], place: Location | None) -> None:
        self.close_step()
        step = self.step
        if not step.backwards:
            step.uncleared = {
                key for key in self.inventory.weights for grad in self._grads([key]).values() if grad.any()
            }
        if step.has_closure and step.backwards:
            return
        for loss in losses:
            node = self.tape.node_of(loss, self._origin_of(loss)) if self.tape.has_room(True) else None
            step.backwards.append(RecordedBackward(place, node, float(array_of(loss).sum())))
        del step.backwards[_MOST_BACKWARDS:]

    def end_backward(self) -> None:
        step = self.step
        if not (step.has_closure and step.raw_grads):
            step.raw_grads, step.grad_edits = {}, {}
            step.raw_grads |= self._grads(self.inventory.weights)
            self.grads_made()
        self._grad_storages = {storage_of(each.grad) for _, each in self.inventory.live() if _has_grad(each)}

    def clear_grads(self, tensors: Iterable[torch.Tensor], place: Location | None) -> None:
        cleared = {weight.key: place for each in tensors if (weight := self.inventory.find(each))}
        self.step.cleared |= cleared
        if cleared.keys() & self.step.raw_grads.keys():
            self._edit_grads(place)

    def begin_step(self, held: Iterable[tuple[torch.Tensor, WeightUpdate]], *, has_closure: bool = False) -> None:
        """Before an optimizer changes these tensors."""
        updates = {self.inventory.add(tensor, None).key: update for tensor, update in held if has_values(tensor)}
        if has_closure or any(each.optimizer for key, each in self.step.updates.items() if key in updates):
            self.close_step()
        self._in_step = True
        self.step.has_closure |= has_closure
        self._begin_update(updates)

    def end_step(self) -> None:
        self._in_step = False
        if self.step.has_closure:
            self.step.grads = {key: each for key, each in self.step.raw_grads.items() if key in self.step.updates}
        self._end_update()
        self._cut()

    def close_step(self) -> None:
        """Something that belongs to the next step is about to happen."""
        if self._is_cut and not self._in_step:
            self._close()

    def finish(self) -> None:
        """The last step, which has no step."""
        self._in_step = False
        self.close_step()
        self.inventory.survey()
        self.step.updates, self.step.grads, self._stepped = {}, self.step.raw_grads, {}
        self._cut()
        self._close()

    def _origin_of(self, tensor: torch.Tensor, place: Location | None = None) -> TensorOrigin:
        origin: TensorOrigin | None = self.tape.origins.get(tensor)
        if origin is not None and (origin.is_weight or not _is_trainable(tensor)):
            return origin
        weight = self.inventory.find(tensor)
        # After the first step, a new leaf that no module or optimizer holds is an input that wants its gradient.
        is_bare = _is_trainable(tensor) and not self.steps
        if weight is None and (isinstance(tensor, nn.Parameter) or is_bare) and has_values(tensor):
            weight = self.inventory.add(tensor, origin.place if origin else place)
        if weight is not None and not weight.is_statistic:
            origin = self.tape.origins[tensor] = TensorOrigin(
                NodeKind.WEIGHT, "", weight.made, None, (weight.key,), True
            )
        return origin or TensorOrigin(NodeKind.DATA, place=place)

    def _edit_grads(self, place: Location | None) -> None:
        if not self._is_cut:
            self.step.grad_edits[place] = None

    def _grads(self, keys: Iterable[int]) -> Values:
        tensors = ((key, self.inventory.tensor(key)) for key in keys)
        return {key: array_of(each.grad) for key, each in tensors if each is not None and _has_grad(each)}  # type: ignore[arg-type]

    def _begin_update(self, updates: dict[int, WeightUpdate]) -> None:
        step = self.step
        if not step.before:
            self.inventory.survey()
        new = [key for key in updates if key not in step.updates]
        step.updates |= updates
        self._stepped |= {key: each for key in updates if (each := self.inventory.tensor(key)) is not None}
        if not step.has_closure:
            for key in new:
                if (grad := self._grads([key]).get(key)) is not None:
                    step.grads[key] = kept_once(grad, step.raw_grads.get(key))
            self.grads_noted(new)
        # Last, since the original has by now let go of the gradients that equal the port's.
        if not step.before:
            step.before = {weight.key: array_of(tensor) for weight, tensor in self.inventory.live()}
            step.writes, self._writes = self._writes, {}
            self.weights_noted()

    def _end_update(self) -> None:
        keys = list(self._stepped)
        self.step.after |= {key: array_of(tensor) for key, tensor in self._stepped.items()}
        self.weights_stepped(keys)
        self._writes = {key: place for key, place in self._writes.items() if key not in self._stepped}
        self._stepped = {}

    def _cut(self) -> None:
        if not self._is_cut:
            self._is_cut = True
            step, tape, self.tape = self.step, self.tape, Tape(self.tape.origins)
            step.nodes, step.is_tape_full = tape.nodes, not tape.has_room(False)
            step.readouts, step.has_lost_readouts = tape.readouts, tape.has_lost_readouts
            self.tape_cut()

    def _close(self) -> None:
        step, inventory = self.step, self.inventory
        self._end_update()
        for key in step.grads:
            inventory.weights[key].is_fed = True
        if inventory.has_changed:
            step.weights = {key: replace(weight) for key, weight in inventory.weights.items()}
            inventory.has_changed = False
        trained = ancestors(step.nodes, (each.node for each in step.backwards))
        step.has_side_passes = any(node.is_use and node.index not in trained for node in step.nodes)
        draws.note_purposes(step.draws, step.nodes, trained)
        self.step = RecordedStep(cleared={key: each for key, each in step.cleared.items() if key in inventory.weights})
        self._is_cut = False
        self.steps += 1
        self.deliver(step)
        inventory.forget_dead()


def _is_trainable(tensor: torch.Tensor) -> bool:
    """A view of a weight that is taken under no_grad also claims to be a leaf that requires gradient."""
    return tensor.requires_grad and not (tensor._base is not None and tensor._base.requires_grad) and tensor.is_leaf


def _has_grad(tensor: torch.Tensor) -> bool:
    return tensor.is_leaf and tensor.grad is not None


def storage_of(tensor: torch.Tensor | None) -> int:
    is_plain = tensor is not None and tensor.layout is torch.strided and has_values(tensor)
    return tensor.untyped_storage()._cdata if tensor is not None and is_plain else id(tensor)
