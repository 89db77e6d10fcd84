"""The global state that the program and its twin would otherwise share through libtorch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import repeat
from operator import is_
from typing import Any, TypeAlias

import torch

from sharpcheck.engine.twins import kernels
from sharpcheck.engine.twins.argument import Argument
from sharpcheck.engine.twins.platform import Platform
from sharpcheck.model.events import Modes, Site, TensorView

_CPU = torch.device("cpu")
_MOST_RECENT = 32

Positions: TypeAlias = dict[torch.Generator, torch.Tensor]


@dataclass(frozen=True)
class ModeScope:
    """The twin of `using (no_grad())`. C# sets the modes for both sides, and this says what they should be."""

    now: Modes
    after: Modes


class TwinGlobals:
    """The twin's side of it. It is in force only while a twin call runs.

    A trace is replayed in a subclass, which limits what may be called, and may put other devices for the GPUs.
    """

    is_trusted = True
    """The events come live from the user's own program, which could do by itself all that they ask for."""

    def __init__(self) -> None:
        self.default_dtype = torch.float32
        self.default_device = _CPU
        self.mode_scopes = 0
        """How many scopes such as `no_grad` the program has opened, and not closed."""
        self._generators = {torch.device("cpu"): torch.default_generator}
        self.witness: Callable[[Any, Any], Any] | None = None
        """Makes each twin call, on the twin's thread, for an observer that must see what PyTorch does inside it."""
        self.defer: Callable[[Callable[[], None]], None] | None = None
        """Has a twin's call made on another thread, beside the C# one, and ended before the next event."""
        self.durations: dict[Site, tuple[float, float]] = {}
        """Where that can be done, the seconds that the last two twin calls at each place have taken."""
        self.platform = Platform()
        self.draws_as_mkl = True
        """Whether a libtorch before 2.7 is a build with MKL, as NuGet's are. Its draws show if it is not."""
        self.draws_elsewhere = False
        """Up to the current event, the twin's call has drawn on a stand-in, which lacks the program's generator."""
        self.relocates = type(self).relocated is not TwinGlobals.relocated
        self._watches_all = False
        self._marked: list[torch.Generator] = []
        self.generator_addresses: list[int] = []
        self._marks: bytes | None = None
        self._positions: Positions = {}
        self._recent: dict[tuple[int, bytes], torch.Tensor] = {}
        self._mark(torch.default_generator)

    def run(self, rule: Any, call: Any) -> Any:
        """Applies a mapping's Rule to an Invocation. Both are built on this class, so it cannot name them."""
        return rule.run(call) if self.witness is None else self.witness(rule, call)

    def stand_in(self, device: torch.device) -> torch.device:
        """The twins' device for one of the program's."""
        return device

    def relocated(self, argument: Argument) -> Argument:
        """With the stand-in for the device that it names, if it names one."""
        return argument

    def watch(self, devices: Iterable[torch.device]) -> None:
        """Rewind these devices' generators from now on. Doing so for every device would slow every call."""
        for device in devices:
            if device.type == "cuda" and device not in self._generators and torch.cuda.is_available():
                torch.cuda.init()
                index = torch.cuda.current_device() if device.index is None else device.index
                if index < torch.cuda.device_count():
                    self._generators[device] = torch.cuda.default_generators[index]
                    self._mark(self._generators[device])

    def watch_lazily(self, devices: Callable[[], Iterable[torch.device]]) -> None:
        if not self._watches_all:
            self.watch(devices())

    def watch_all(self) -> None:
        self.watch(torch.device("cuda", index) for index in range(torch.cuda.device_count()))
        self._watches_all = True

    def home_of(self, view: TensorView) -> torch.device:
        """The device on which the program had a tensor of the current event. A replay may have put it elsewhere."""
        return view.data.device

    def is_on_gpu(self, twin: torch.Tensor) -> bool:
        """Whether the program has on a GPU what this stands for."""
        return twin.is_cuda

    def party_shown(self) -> str | None:
        """The name of the twins' devices, if the current event has been checked without them too, and has agreed."""
        return None

    def is_default(self, generator: torch.Generator) -> bool:
        return generator in self._generators.values()

    def positions(self) -> Positions:
        """Not to be changed. Where it can tell that a state is one seen lately, it gives the same object for it."""
        marks = kernels.current.generator_marks(self.generator_addresses)
        if marks is None:
            return {generator: generator.get_state() for generator in self._generators.values()}
        if marks != self._marks:
            earlier, self._positions = self._marks or b"", self._positions.copy()
            # The CPU's comes first, and most draws are from it.
            for index, generator in enumerate(self._marked[:1] if marks[8:] == earlier[8:] else self._marked):
                if (mark := marks[8 * index : 8 * index + 8]) != earlier[8 * index : 8 * index + 8]:
                    self._positions[generator] = self._state_at(index, mark)
            self._marks = marks
        return self._positions

    def is_in_force(self, modes: Modes) -> bool:
        """Whether this thread has the twin's state already."""
        has_modes = modes.grad == torch.is_grad_enabled() and modes.inference == torch.is_inference_mode_enabled()
        return has_modes and self.is_shared()

    def is_shared(self) -> bool:
        """Whether the twin's defaults are those that libtorch has now."""
        is_on_cpu = self.default_device is _CPU or self.default_device == _CPU
        return is_on_cpu and self.default_dtype is torch.get_default_dtype()

    def _mark(self, generator: torch.Generator) -> None:
        if generator not in self._marked:
            self._marked.append(generator)
            self.generator_addresses.append(generator._cdata)  # type: ignore[attr-defined]

    def _state_at(self, index: int, mark: bytes) -> torch.Tensor:
        if (state := self._recent.get((index, mark))) is None:
            if len(self._recent) >= _MOST_RECENT:
                del self._recent[next(iter(self._recent))]
            state = self._recent[index, mark] = self._marked[index].get_state()
        return state

    @contextmanager
    def process_state(self) -> Iterator[None]:
        """Swap in what libtorch keeps for the whole process."""
        programs_dtype = torch.get_default_dtype()
        if programs_dtype == self.default_dtype:
            yield
            return
        torch.set_default_dtype(self.default_dtype)
        try:
            yield
        finally:
            torch.set_default_dtype(programs_dtype)

    @contextmanager
    def thread_state(self, modes: Modes) -> Iterator[None]:
        """Swap in what libtorch keeps for each thread."""
        with ExitStack() as stack:
            if modes.inference != torch.is_inference_mode_enabled():
                stack.enter_context(torch.inference_mode(modes.inference))
            if modes.grad != torch.is_grad_enabled():
                stack.enter_context(torch.set_grad_enabled(modes.grad))
            if self.default_device.type != "cpu":
                stack.enter_context(self.default_device)
            yield


def rewind(positions: Positions, now: Positions | None = None) -> None:
    # Generators are only ever added, so both have them in one order.
    for (generator, state), current in zip(positions.items(), now.values() if now else repeat(None)):  # noqa: B905
        if state is not current:
            generator.set_state(state)


def same_state(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one is other or kernels.current.agrees(0, one, False, other) or torch.equal(one, other)


def same_positions(one: Positions, other: Positions) -> bool:
    if one is other or all(map(is_, one.values(), other.values())):
        return True
    return all(same_state(state, other[each]) for each, state in one.items() if each in other)
