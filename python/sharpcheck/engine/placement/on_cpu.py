"""Replaying with no GPUs at all. The twins cannot show where a tensor should be, so that is said, and not passed."""

import re
from typing import Any

import torch

from sharpcheck.engine import reference
from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.checks.log import Place
from sharpcheck.engine.mapping import Effect, Rule
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.placement.relocation import Relocation, device_in
from sharpcheck.engine.twins import registration
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.model import events
from sharpcheck.model.findings import Code

_CPU = torch.device("cpu")
_ABOUT_DEVICES = re.compile(r"cuda|device|gpu", re.IGNORECASE)
# Errors that one device's kernels can give and the other's not, over dtypes, layouts and derivatives.
_ABOUT_KERNELS = re.compile(
    r"cudnn|cuFFT|No available kernel|not implemented for '|_backward is not implemented|Unsupported dtype|mixed dtype"
    r"|expected scalar type|invalid dtype for bias|not the same dtype|x is not contiguous|view size is not compatible"
    r"|output 0 of (CudnnRnn|ScaledDotProduct)|should not be set when is_causal"
)
_OTHER_KERNELS = "it throws on one side, over a rule in which the CPU's kernels differ from a GPU's"


class OnCpu(Relocation):
    def __init__(self, count: int) -> None:
        super().__init__([_CPU] * count)
        self._has_used_gpu = self._has_said_so = False
        self._on_gpu: set[int] = set()
        """The open calls that involve one."""
        self._moves: dict[int, reference.Layout] = {}
        """What the reference expects of each open move, in the trace's devices."""

    def run(self, rule: Rule, call: Invocation) -> Any:
        try:
            result = super().run(rule, call)
        except RuntimeError as error:
            if (self._has_used_gpu or self.record.uses_gpu) and _ABOUT_KERNELS.search(str(error)):
                raise Unmapped(_OTHER_KERNELS) from error
            raise
        is_transfer = isinstance(call.receiver, torch.Tensor) and meaning_of(call.site).moves_tensor
        if is_transfer and result is call.receiver:
            # Between two devices it would have made a copy.
            stays = self._target_of(call) in (None, self.record.homes[call.raw_receiver.id])
            return result if stays else result.clone()
        event = self.record.event
        if rule.effect is Effect.MOVE and isinstance(event, events.Call) and (target := self._target_of(call)):
            self._moves[event.id] = reference.after_move(reference.layout_of(result), target)
        return result

    def stand_in(self, device: torch.device) -> torch.device:
        self._has_used_gpu = True
        return super().stand_in(device)

    def gpu_of(self, device: torch.device) -> torch.device | None:
        return next((home for home in self.record.homes.values() if home.type == "cuda"), None)

    def as_recorded(self, device: torch.device) -> torch.device:
        if self._has_used_gpu:
            raise Unmapped("it asks for a device, and on the CPU the twin has none")
        return device

    def before(self, event: events.Event) -> None:
        self._note_draws(event)
        if not isinstance(event, events.Return) or (check := self.run_state.open.get(event.call)) is None:
            return
        self._has_used_gpu |= self.record.uses_gpu
        if event.error is not None and _ABOUT_DEVICES.search(event.error.message):
            check.abandon("it threw over its devices, and on the CPU the twin has none")
        elif event.error is not None and self._has_used_gpu and _ABOUT_KERNELS.search(event.error.message):
            check.abandon(_OTHER_KERNELS)
        if self._has_used_gpu and not self._has_said_so:
            self._has_said_so = True
            reason = "on the CPU, devices are not compared from here on, except those that a module's move leaves"
            self.run_state.log.list_unchecked(check.site, reason, essential=True)

    def after(self, event: events.Event) -> None:
        if isinstance(event, events.Return) and (expected := self._moves.pop(event.call, None)) and not event.error:
            self._check_move(expected, event.arguments[0])

    def _note_draws(self, event: events.Event) -> None:
        """The CPU's generator also stands for those of the GPUs."""
        self.draws_elsewhere = False
        if not isinstance(event, events.Call | events.Enter | events.Exit | events.Return):
            return
        call = event.id if isinstance(event, events.Call) else event.call
        if self.record.uses_gpu:
            self._on_gpu.add(call)
        if isinstance(event, events.Enter | events.Return) and (check := self.run_state.open.get(call)):
            self.site, made = check.site, check.twin_call
            self.draws_elsewhere = call in self._on_gpu and made is not None and made.has_drawn_by_default
        if isinstance(event, events.Return):
            self._on_gpu.discard(call)

    def _target_of(self, call: Invocation) -> torch.device | None:
        """In the trace's terms."""
        for argument in call.given:
            if isinstance(argument.raw, events.TensorView):
                return self.record.homes[argument.raw.id]
            if (device := device_in(argument)) is not None:
                device = argument.raw if isinstance(argument.raw, torch.device) else device
                return torch.device("cuda", device.index or 0) if device.type == "cuda" else torch.device(device.type)
        if (kind := meaning_of(call.site).moves_to) == "cuda":
            return torch.device("cuda", max([0, *(each.value for each in call.given if each.type == "Int32")]))
        return _CPU if kind == "cpu" else None

    def _check_move(self, expected: reference.Layout, root: events.ModuleView) -> None:
        """The reference needs no devices to say where a module's tensors and grads belong."""
        twins, wanted = self.run_state.twins, {slot.name: slot.placement.device for slot in expected.slots}
        drafts = []
        for path, _, parts in registration.walk(root, twins):
            for name, view in (*parts.parameters.items(), *parts.buffers.items()):
                if isinstance(view, events.TensorView) and view.id in twins.tensors and path + name in wanted:
                    drafts += self._misplaced(view, twins.tensors[view.id], wanted[path + name])
        if drafts:
            self.run_state.log.record(Place(self.site, is_move=True), drafts, None)

    def _misplaced(self, view: events.TensorView, twin: torch.Tensor, device: torch.device) -> list[Draft]:
        homes, notes = self.record.homes, notes_of(twin)
        if homes[view.id] != device:
            return [Draft(Code.STATE_DEVICE, notes.name, str(homes[view.id]), str(device), twin=twin)]
        # A grad that an earlier move left behind has been reported there.
        if view.grad is None or homes[view.grad.id] == device or notes.last_seen.get("stranded") == view.grad.id:
            return []
        notes.last_seen["stranded"] = view.grad.id
        return [
            Draft(
                Code.GRAD_DEVICE, f"{notes.name}.grad", str(homes[view.grad.id]), str(device), twin=twin, of_grad=True
            )
        ]
