"""Follows which modules there are, and which device each of their tensors, gradients and optimizer states is on."""

from collections.abc import Callable, Iterable

import torch

from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.features.history.timeline import Changes
from sharpcheck.model import events
from sharpcheck.model.history import GRAD, ITSELF, ListedTensor, Module, Row, TensorSlot

MOST_MODULES = MOST_SLOTS = 10_000


class DeviceInventory:
    """What it sees gathers in `new_modules` and `changes`, until the caller takes them."""

    def __init__(self, twins: Twins, device_of: Callable[[events.TensorView], torch.device]) -> None:
        self.new_modules: dict[int, Module] = {}
        self.changes: Changes = {}
        self.is_full = False
        self._twins, self._device_of = twins, device_of
        self._modules: dict[int, Module] = {}
        self._digests: dict[int, int | None] = {}
        self._occupants: dict[TensorSlot, int] = {}
        self._slots: dict[int, list[TensorSlot]] = {}
        """By tensor. One that a move has replaced keeps its slots, since an optimizer may still hold it."""
        self._devices: dict[TensorSlot, dict[str, torch.device]] = {}
        self._loose = 0

    def has_module(self, identity: int | None) -> bool:
        return identity in self._modules

    def has_tensor(self, view: events.TensorView) -> bool:
        return view.id in self._slots

    def knows(self, view: events.ModuleView) -> bool:
        return view.id in self._modules and self._digests[view.id] == view.digest

    def see_module(self, view: events.ModuleView, site: events.Site, even_if_empty: bool = False) -> None:
        """A loop may make a loss or an activation in every step. Those hold nothing, and are passed over."""
        if even_if_empty or view.children or view.parameters or view.buffers or view.fields:
            self._walk(view, site.line, set())
        if site.kind == "constructed" and (known := self._modules.get(view.id)) is not None:
            # One of the program's own classes was first seen inside its constructor.
            self._modules[view.id] = self.new_modules[view.id] = known._replace(line=site.line)

    def see_optimizer(self, view: events.OptimizerView) -> None:
        for parameter, state in view.held:
            if isinstance(parameter, events.TensorView):
                self.see_tensor(parameter, is_trained=True)
                tensors = {name: each for name, each in state.items() if isinstance(each, events.TensorView)}
                for slot in self._slots.get(parameter.id, ()):
                    for part in (*tensors, *self._devices[slot]):
                        if part not in (ITSELF, GRAD):
                            self._put(slot, part, tensors.get(part))

    def see_leaves(self, leaves: Iterable[events.TensorView]) -> None:
        for view in leaves:
            self.see_tensor(view, is_trained=view.grad is not None and view.is_parameter)

    def see_tensor(self, view: events.TensorView, is_trained: bool = False) -> None:
        if is_trained and view.id not in self._slots:
            self._loose += 1
            twin = self._twins.tensors.get(view.id)
            made = None if twin is None else notes_of(twin).placed_at
            self._fill(TensorSlot(None, f"tensor {self._loose}" + (f" (line {made.line})" if made else "")), view)
        for slot in self._slots.get(view.id, ()):
            if self._occupants.get(slot) == view.id:
                self._fill(slot, view)

    def forget(self, freed: events.Freed) -> None:
        for tensor in freed.tensors:
            self._slots.pop(tensor, None)

    def slots_of(self, twins: Iterable[object]) -> tuple[TensorSlot, ...]:
        wanted, known = set(map(id, twins)) - {id(None)}, self._twins.tensors
        return tuple(slot for slot, tensor in self._occupants.items() if id(known.get(tensor)) in wanted)

    def module_of(self, twin: object) -> int | None:
        known = self._twins.objects
        return None if twin is None else next((each for each in self._modules if known.get(each) is twin), None)

    def _walk(self, view: events.ModuleView, line: int, walked: set[int]) -> None:
        if view.id in walked or not self._has_room(view.id in self._modules or len(self._modules) < MOST_MODULES):
            return
        walked.add(view.id)
        # A part that the program has forgotten to register is still in a field.
        fields = view.fields.items()
        children = view.children | {name: each for name, each in fields if isinstance(each, events.ModuleView)}
        registered = {getattr(each, "id", None) for each in view.parameters.values()}
        loose = {name: each for name, each in fields if isinstance(each, events.TensorView) and each.is_parameter}
        others = {name: each for name, each in loose.items() if each.id not in registered}
        held = []
        for name, tensor in (view.parameters | others | view.buffers).items():
            if isinstance(tensor, events.TensorView):
                held.append(ListedTensor(name, tuple(tensor.data.shape), name in view.buffers))
                self._fill(TensorSlot(view.id, name), tensor)
        known, parts = self._modules.get(view.id), tuple((name, each.id) for name, each in children.items())
        module = Module(view.type, parts, tuple(held), known.line if known else line)
        if known and view.only is not None:
            module = _with_excerpt(known, module)
        if module != known:
            self._modules[view.id] = self.new_modules[view.id] = module
        if view.only is None or not known:
            self._digests[view.id] = view.digest
        for child in children.values():
            self._walk(child, line, walked)

    def _fill(self, slot: TensorSlot, view: events.TensorView) -> None:
        if not self._has_room(slot in self._devices or len(self._devices) < MOST_SLOTS):
            return
        if self._occupants.get(slot) != view.id:
            self._occupants[slot] = view.id
            self._devices.setdefault(slot, {})
            slots = self._slots.setdefault(view.id, [])
            for loose in [each for each in slots if each.module is None]:
                slots.remove(loose)
                del self._occupants[loose]
                for part in list(self._devices[loose]):
                    self._put(loose, part, None)
            if slot not in slots:
                slots.append(slot)
        self._put(slot, ITSELF, view)
        self._put(slot, GRAD, view.grad)

    def _put(self, slot: TensorSlot, part: str, view: events.TensorView | None) -> None:
        devices, device = self._devices[slot], None if view is None else self._device_of(view)
        if devices.get(part) == device:
            return
        if device is None:
            del devices[part]
        else:
            devices[part] = device
        self.changes[Row(slot, part)] = None if device is None else str(device)

    def _has_room(self, fits: bool) -> bool:
        self.is_full |= not fits
        return fits


def _with_excerpt(whole: Module, excerpt: Module) -> Module:
    if all(each in whole.children for each in excerpt.children) and all(it in whole.tensors for it in excerpt.tensors):
        return whole
    tensors = {each.name: each for each in (*whole.tensors, *excerpt.tensors)}
    children = dict(whole.children) | dict(excerpt.children)
    return whole._replace(children=tuple(children.items()), tensors=tuple(tensors.values()))
