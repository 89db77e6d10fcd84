"""Reads the files that TorchSharp saves, so that the twin loads from the same bytes as the program.

A tensor is its dtype, its rank and its sizes, each as LEB128, and then its bytes. A state dict is a count, and then
for each entry its key, as a length and UTF-8, and its tensor.
"""

import io
import math

import torch

from sharpcheck.replay.errors import Unmapped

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


class Reader:
    def __init__(self, content: bytes | None) -> None:
        if content is None:
            raise Unmapped("its bytes cannot be read: only files and memory streams can")
        self._content, self._stream = content, io.BytesIO(content)

    def state_dict(self) -> dict[str, torch.Tensor]:
        return {self._take(self._number()).decode(errors="replace"): self.tensor() for _ in range(self._number())}

    def tensor(self) -> torch.Tensor:
        dtype = _DTYPES.get(self._number())
        if dtype is None:
            raise Unmapped("its bytes are not a tensor of a known dtype")
        shape = [self._number() for _ in range(self._number())]
        data = bytearray(self._take(math.prod(shape) * dtype.itemsize))
        return (torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype, device="cpu")).reshape(
            shape
        )

    def archived_tensor(self) -> torch.Tensor:
        """As libtorch's own `torch::save` writes one."""
        try:
            tensor: torch.Tensor = getattr(torch.jit.load(self._stream), "0")
        except (RuntimeError, AttributeError) as error:
            raise Unmapped("its bytes are not a tensor that libtorch has saved") from error
        return tensor

    def _number(self) -> int:
        number = shift = 0
        while (byte := self._take(1)[0]) & 0x80:
            number, shift = number | (byte & 0x7F) << shift, shift + 7
        return number | byte << shift

    def _take(self, count: int) -> bytes:
        if count > len(self._content) - self._stream.tell():
            raise Unmapped("its bytes end too soon to be a checkpoint")
        return self._stream.read(count)
