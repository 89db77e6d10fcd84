"""Reads the files that TorchSharp saves, so that the twin loads from the same bytes as the program.

A tensor is its dtype, its rank and its sizes, each as LEB128, and then its bytes. A state dict is a count, and then
for each entry its key, as a length and UTF-8, and its tensor.
"""

import io
import math
import struct
from typing import Any

import torch

from sharpcheck.engine.twins.errors import NotComputed, Unmapped

# By their numbers in libtorch.
_DTYPES = {
    0: torch.uint8,
    1: torch.int8,
    2: torch.int16,
    3: torch.int32,
    4: torch.int64,
    5: torch.float16,
    6: torch.float32,
    7: torch.float64,
    9: torch.complex64,
    10: torch.complex128,
    11: torch.bool,
    15: torch.bfloat16,
}


class RecordedContent(bytes):
    """Bytes from a trace. libtorch must never open them, since its archives can hold code."""

    tensor: torch.Tensor | None = None
    """What the archive held, if the call wrote or read one."""


def is_readable(tensor: torch.Tensor) -> bool:
    return tensor.dtype in _DTYPES.values() and tensor.layout == torch.strided and not tensor.is_meta


def unarchive(content: bytes) -> torch.Tensor | None:
    try:
        tensor = getattr(torch.jit.load(io.BytesIO(content)), "0")
    except (RuntimeError, AttributeError):
        return None
    return tensor if isinstance(tensor, torch.Tensor) else None


class Reader:
    def __init__(self, content: bytes | None) -> None:
        if content is None:
            raise NotComputed("its bytes cannot be read: only files and memory streams can")
        self._content, self._stream = content, io.BytesIO(content)

    @property
    def is_at_end(self) -> bool:
        return self._stream.tell() == len(self._content)

    def state_dict(self) -> dict[str, torch.Tensor]:
        return {self.text(): self.tensor() for _ in range(self.number())}

    def text(self) -> str:
        return self._take(self.number()).decode(errors="replace")

    def plain(self, form: str) -> Any:
        """A number or a flag, in a format of `struct`."""
        return struct.unpack(f"<{form}", self._take(struct.calcsize(f"<{form}")))[0]

    def tensor(self) -> torch.Tensor:
        dtype = _DTYPES.get(self.number())
        if dtype is None:
            raise Unmapped("its bytes are not a tensor of a known dtype")
        shape = [self.number() for _ in range(self.number())]
        data = bytearray(self._take(math.prod(shape) * dtype.itemsize))
        return (torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype, device="cpu")).reshape(
            shape
        )

    def archived_tensor(self) -> torch.Tensor:
        """As libtorch's own `torch::save` writes one."""
        content = self._content
        tensor = content.tensor if isinstance(content, RecordedContent) else unarchive(content)
        if tensor is None:
            raise Unmapped("its bytes are not a tensor that libtorch has saved")
        return tensor

    def number(self) -> int:
        number = shift = 0
        while (byte := self._take(1)[0]) & 0x80:
            number, shift = number | (byte & 0x7F) << shift, shift + 7
        return number | byte << shift

    def _take(self, count: int) -> bytes:
        if count > len(self._content) - self._stream.tell():
            raise Unmapped("its bytes end too soon to be a checkpoint")
        return self._stream.read(count)
