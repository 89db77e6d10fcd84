"""For twins on devices with kernels of their own: a second set of twins on the CPU checks each event first.

What differs on the devices, and not on the CPU, is the devices' doing.
"""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import torch

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.checks.log import Log
from sharpcheck.engine.lockstep import Lockstep
from sharpcheck.engine.observers.observer import RunState
from sharpcheck.engine.placement.on_cpu import OnCpu
from sharpcheck.engine.placement.relocation import Relocation
from sharpcheck.engine.twins.coroutine import Raised
from sharpcheck.model import events
from sharpcheck.model.findings import Severity

_HOLD_TENSORS = (
    *(events.Call, events.Return, events.Enter, events.Exit, events.Plumbing),
    *(events.TensorView, events.ModuleView, events.OptimizerView, events.GroupView, events.ObjectView, events.Listing),
)


class ControlledRelocation(Relocation):
    """`party` is what a warning calls the devices."""

    def __init__(self, gpus: Sequence[torch.device], party: str) -> None:
        super().__init__(gpus)
        self._party, self._on_cpu = party, OnCpu(len(gpus))
        self._has_error = self._has_agreed = False

    def start(self, run_state: RunState) -> None:
        super().start(run_state)
        self._on_cpu.platform = self.platform
        log = Log("", False, lambda _: None, memoryview(bytearray(16)).cast("q"))
        log.watchers.append(self._note_finding)
        self._control = Lockstep(log, [self._on_cpu], twin_globals=self._on_cpu)

    def before(self, event: events.Event) -> None:
        control, self._has_error = self._control, False
        check = control.state.open.get(event.call) if isinstance(event, events.Return | events.Enter) else None
        compared = control.log.compared
        self._on_cpu.expect(self.record)
        control.handle(_on_cpu(event))
        if isinstance(event, events.Return | events.Enter):
            made, own = check and check.twin_call, self.run_state.open.get(event.call)
            # Both sets of twins leave out the gradients that pass through a call that differed.
            is_whole = isinstance(event, events.Enter) or control.log.compared > compared or (own and own.is_partial)
            self._has_agreed = bool(made and not isinstance(made.state, Raised) and is_whole and not self._has_error)
        self.draws_elsewhere = self._on_cpu.draws_elsewhere

    def after(self, event: events.Event) -> None:
        self._has_agreed = False

    def party_shown(self) -> str | None:
        return self._party if self._has_agreed else None

    def _note_finding(self, _site: events.Site, drafts: list[Draft], _cause: events.Site | None) -> None:
        self._has_error |= any(each.code.severity is Severity.ERROR for each in drafts)


def _on_cpu(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        if value.is_meta:
            return value
        with torch.inference_mode(value.is_inference()):
            return value.cpu()
    if type(value) in (list, tuple):
        return type(value)(map(_on_cpu, value))
    if type(value) is dict:
        return {key: _on_cpu(item) for key, item in value.items()}
    if isinstance(value, _HOLD_TENSORS):
        return replace(value, **{each.name: _on_cpu(getattr(value, each.name)) for each in fields(value)})
    return value
