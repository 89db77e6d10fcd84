"""Replaying on other devices than those of the run: the CPU, real GPUs for virtual ones, or XLA's.

None of them draws the numbers that the run's GPUs drew, so those are taken as input.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from sharpcheck.engine.mapping import Rule
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.placement.guard import GuardedGlobals
from sharpcheck.engine.placement.masks import Masks
from sharpcheck.engine.twins.argument import Argument
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.model import events
from sharpcheck.model.errors import UsageError

_GPU_NAME = re.compile(r"cuda(:[0-9]{1,2})?")

_QUESTIONS: dict[str, Callable[[torch.device], Any]] = {
    "get_device": lambda device: device,
    "get_default_device": lambda device: device,
    "get_device_type": lambda device: device.type,
    "get_device_index": lambda device: -1 if device.index is None else device.index,
    "get_is_cuda": lambda device: device.type == "cuda",
    "is_cpu": lambda device: device.type == "cpu",
}
"""The members that ask where something is."""


@dataclass(frozen=True)
class Recorded:
    """What a trace says of the run's devices at one event."""

    event: object
    homes: dict[int, torch.device]
    """The device that the run had each of the event's tensors on."""
    generators: dict[torch.device, torch.Tensor]
    """The states of those that have changed since the last event."""

    @property
    def uses_gpu(self) -> bool:
        return any(device.type == "cuda" for device in self.homes.values())


class Relocation(GuardedGlobals, Observer):
    """`gpus[n]` stands for the trace's cuda:n."""

    def __init__(self, gpus: Sequence[torch.device]) -> None:
        super().__init__()
        self.gpus = list(gpus)
        self._offsets: list[int] = []
        self._drawing: set[int] = set()
        """The open calls whose twins have drawn on a stand-in in their latest stretch."""
        self._masks = Masks(self.gpu_of)

    def start(self, run_state: RunState) -> None:
        self.run_state = run_state

    def expect(self, record: Recorded) -> None:
        """This one is checked next."""
        self.record = record
        if not self.platform.has_real_gpus:
            self._masks.follow(record.generators)

    def place(self, device: torch.device) -> torch.device:
        if device.type != "cuda":
            return device
        if not 0 <= (device.index or 0) < len(self.gpus):
            raise UsageError(f"the trace uses {device}, and only {len(self.gpus)} devices are here to stand for GPUs.")
        return self.gpus[device.index or 0]

    def stand_in(self, device: torch.device) -> torch.device:
        try:
            return self.place(device)
        except UsageError:
            raise Unmapped(f"no device stands for {device} here") from None

    def relocated(self, argument: Argument) -> Argument:
        device = device_in(argument)
        if device is None or device.type != "cuda":
            return argument
        return replace(argument, value=self.stand_in(device), raw=device)

    def watch(self, devices: object) -> None:
        """The GPUs' generators have no counterparts here."""

    def before(self, event: events.Event) -> None:
        self.draws_elsewhere = isinstance(event, events.Enter | events.Return) and event.call in self._drawing
        if isinstance(event, events.Enter | events.Return):
            self._drawing.discard(event.call)
        elif isinstance(event, events.Call | events.Exit):
            self._offsets = self._read_offsets()

    def after(self, event: events.Event) -> None:
        if isinstance(event, events.Call | events.Exit) and self._read_offsets() != self._offsets:
            self._drawing.add(event.id if isinstance(event, events.Call) else event.call)

    def _read_offsets(self) -> list[int]:
        """The stand-ins' generators are not rewound."""
        if self.gpus:
            torch.cuda.init()
        return [torch.cuda.default_generators[gpu.index].get_offset() for gpu in self.gpus]

    def run(self, rule: Rule, call: Invocation) -> Any:
        name, kind = call.site.name, call.site.type.removeprefix("TorchSharp.")
        if kind in ("torch", "torch.Tensor") and name in _QUESTIONS:
            return _QUESTIONS[name](
                self.as_recorded(call.receiver.device if call.site.has_receiver else self.default_device)
            )
        if kind == "torch.Tensor" and meaning_of(call.site).moves_to == "cuda":
            return call.receiver.to(call.get("device") or self.stand_in(torch.device("cuda")))
        if meaning_of(call.site).uses_pinned_memory:
            raise Unmapped("these devices do not pin memory as the run's GPUs did")
        if not self.record.uses_gpu:
            return super().run(rule, call)
        with self._masks:
            return super().run(rule, call)

    def home_of(self, view: events.TensorView) -> torch.device:
        return self.record.homes.get(view.id, view.data.device)

    def is_on_gpu(self, twin: torch.Tensor) -> bool:
        return self.gpu_of(twin.device) is not None

    def gpu_of(self, device: torch.device) -> torch.device | None:
        """The run's GPU that a twin on this device stands for."""
        return self.as_recorded(device) if device in self.gpus else None

    def as_recorded(self, device: torch.device) -> torch.device:
        return torch.device("cuda", self.gpus.index(device)) if device in self.gpus else device


def device_in(argument: Argument) -> torch.device | None:
    value = argument.value
    names_one = argument.type == "DeviceType" or "device" in argument.name.lower()
    if names_one and isinstance(value, str) and (value == "cpu" or _GPU_NAME.fullmatch(value)):
        return torch.device(value)
    return value if isinstance(value, torch.device) else None
