"""A labelled GPU's generator, which draws what a virtual GPU's does. See devices/native/generator.cpp."""

import secrets
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy
import torch

from sharpcheck.system.labelled_devices._labels import gpu

GPU_STATE = struct.Struct("<QQ")
"""A seed and an offset."""
OFFSET_STEP = 4
_WORDS_START, _WORDS = 24, 624
_GOLDEN_GAMMA = numpy.uint64(0x9E3779B97F4A7C15)
_STEPS = numpy.arange(1, _WORDS // 2 + 1, dtype=numpy.uint64) * _GOLDEN_GAMMA

_Host: Any = torch._C.Generator
# The dispatcher hands a generator on in a new Python object.
_by_address: WeakValueDictionary[int, "GpuGenerator"] = WeakValueDictionary()


class _AnyGenerator(type(_Host)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Host) if cls is Generator else super().__instancecheck__(instance)


class Generator(_Host, metaclass=_AnyGenerator):  # type: ignore[misc]
    """Takes the place of `torch.Generator`."""

    __module__ = "torch"

    def __new__(cls, device: Any = "cpu") -> Any:
        device = gpu(device) if isinstance(device, int) else torch.device(device)
        if device.type != "cuda":
            return _Host(device)
        generator = _Host.__new__(GpuGenerator)
        generator._device, generator._offset = gpu(device.index), 0
        _by_address[generator._cdata] = generator
        return generator


class GpuGenerator(Generator):
    """The CPU generator beneath it keeps the seed."""

    _device: torch.device
    _offset: int

    @property
    def device(self) -> torch.device:
        return self._device

    def manual_seed(self, seed: int) -> Self:
        super().manual_seed(seed)
        self._offset = 0
        return self

    def seed(self) -> int:
        self.manual_seed(seed := secrets.randbits(53))
        return seed

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> Self:
        if offset % OFFSET_STEP:
            raise RuntimeError("offset must be a multiple of 4")
        self._offset = offset
        return self

    def get_state(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(GPU_STATE.pack(self.initial_seed(), self._offset)), dtype=torch.uint8)

    def set_state(self, state: torch.Tensor) -> Self:
        if not isinstance(state, torch.Tensor) or state.dtype != torch.uint8 or not state.is_cpu:
            raise TypeError("RNG state must be a torch.ByteTensor")
        if state.numel() not in (GPU_STATE.size, GPU_STATE.size // 2):
            raise RuntimeError("RNG state is wrong size")
        seed, offset = GPU_STATE.unpack(bytes(state.tolist()).ljust(GPU_STATE.size, b"\0"))
        return self.manual_seed(seed).set_offset(offset)

    def clone_state(self) -> Any:
        return Generator(self._device).set_state(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self._device,), self.get_state()

    def __setstate__(self, state: torch.Tensor) -> None:
        self.set_state(state)


def as_gpu_generator(generator: Any) -> GpuGenerator | None:
    return _by_address.get(generator._cdata)


@contextmanager
def drawing_from(source: GpuGenerator) -> Iterator[torch.Generator]:
    """Gives the CPU generator for one op. An op that draws nothing leaves the source where it was."""
    state = host_state(source.initial_seed(), source.get_offset())
    host = _Host().set_state(state)
    try:
        yield host
    finally:
        if not torch.equal(host.get_state(), state):
            source.set_offset(source.get_offset() + OFFSET_STEP)


def host_state(seed: int, offset: int) -> torch.Tensor:
    """The CPU generator's state from which a virtual or labelled GPU draws at this position."""
    counter = _mixed((_mixed(_STEPS[:1] + seed) ^ offset) + _GOLDEN_GAMMA)
    state: torch.Tensor = _Host().manual_seed(seed).get_state()
    # The state has 64 bits for each word of 32.
    words = _mixed(counter + _STEPS).view(numpy.uint32).astype(numpy.uint64)
    state.numpy()[_WORDS_START : _WORDS_START + words.nbytes] = words.view(numpy.uint8)
    return state


def _mixed(bits: Any) -> Any:
    """SplitMix64's outputs for an array of counters."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return bits ^ bits >> 31
