"""What a live twin gets from the libtorch that it shares with the program, and a replayed one from the trace."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from sharpcheck.capture.trace.fields import Fields, Json, without_defaults
from sharpcheck.capture.trace.format import Malformed
from sharpcheck.capture.trace.tensors import Store, device_named
from sharpcheck.model.events import Modes

_cuda = torch.backends.cuda
_SETTINGS: dict[str, tuple[type, Callable[[], Any], Callable[[Any], Any]]] = {
    "threads": (int, torch.get_num_threads, lambda count: torch.set_num_threads(_usable_threads(count))),
    "anomaly": (
        bool,
        torch.is_anomaly_enabled,
        lambda on: torch.set_anomaly_enabled(on, torch.is_anomaly_check_nan_enabled()),
    ),
    "anomaly_nan": (
        bool,
        torch.is_anomaly_check_nan_enabled,
        lambda on: torch.set_anomaly_enabled(torch.is_anomaly_enabled(), on),
    ),
    "flash_attention": (bool, _cuda.flash_sdp_enabled, _cuda.enable_flash_sdp),
    "math_attention": (bool, _cuda.math_sdp_enabled, _cuda.enable_math_sdp),
    "cudnn_tf32": (bool, torch._C._get_cudnn_allow_tf32, torch._C._set_cudnn_allow_tf32),
    "matmul_tf32": (bool, torch._C._get_cublas_allow_tf32, torch._C._set_cublas_allow_tf32),
}


@dataclass(frozen=True)
class Change:
    """The modes of an event's thread, and what has changed since the event before."""

    modes: Modes
    settings: dict[str, Any]
    generators: dict[torch.device, torch.Tensor]


class Watcher:
    def __init__(self, store: Store, *, with_gpus: bool) -> None:
        self._store = store
        self._generators = {"cpu": torch.default_generator}
        if with_gpus and torch.cuda.is_available():
            torch.cuda.init()
            self._generators |= {f"cuda:{at}": each for at, each in enumerate(torch.cuda.default_generators)}
        self._positions: dict[str, torch.Tensor] = {}
        self._settings: dict[str, Any] = {}

    def changes(self, others: dict[torch.device, torch.Tensor]) -> Json:
        """Call it on the event's own thread. `others` are the new states of generators in another process."""
        settings = {name: now for name, (_, get, _) in _SETTINGS.items() if (now := get()) != self._settings.get(name)}
        self._settings |= settings
        generators, positions = {}, {name: each.get_state() for name, each in self._generators.items()}
        for name, position in ({str(device): state for device, state in others.items()} | positions).items():
            if name not in self._positions or not torch.equal(position, self._positions[name]):
                self._positions[name], generators[name] = position, self._store(position.numpy().data)
        return without_defaults(
            no_grad=not torch.is_grad_enabled(),
            inference=torch.is_inference_mode_enabled(),
            settings=settings,
            generators=generators,
        )


def read(event: Fields, blob: Callable[[int], bytearray]) -> Change:
    settings, generators = {}, {}
    if "settings" in event:
        given = event.part("settings")
        settings = {name: given.get(name, kind) for name, (kind, _, _) in _SETTINGS.items() if name in given}
    for name, number in event.map_of("generators", int).items():
        if not (position := blob(number)):
            raise Malformed("a generator's state is empty")
        generators[device_named(name)] = torch.frombuffer(position, dtype=torch.uint8).clone()
    return Change(Modes(not event.flag("no_grad"), event.flag("inference")), settings, generators)


@contextmanager
def restored(change: Change, *, with_gpus: bool) -> Iterator[None]:
    """The modes hold inside, and the rest stays."""
    for name, value in change.settings.items():
        _SETTINGS[name][2](value)
    gpus = torch.cuda.default_generators if with_gpus else ()
    for device, position in change.generators.items():
        try:
            if device.type == "cpu":
                torch.default_generator.set_state(position)
            elif device.type == "cuda" and device.index < len(gpus):
                gpus[device.index].set_state(position)
        except RuntimeError:
            raise Malformed(f"the generator of {device} has a state that it cannot take") from None
    if change.modes == Modes(torch.is_grad_enabled(), torch.is_inference_mode_enabled()):
        yield
        return
    with torch.inference_mode(change.modes.inference), torch.set_grad_enabled(change.modes.grad):
        yield


def _usable_threads(count: int) -> int:
    return max(1, min(count, os.cpu_count() or 1))
