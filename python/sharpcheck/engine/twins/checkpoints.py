"""Reads the files that TorchSharp saves, so that the twin loads from the same bytes as the program.

A tensor is its dtype, its rank and its sizes, each as LEB128, and then its bytes. A state dict is a count, and then
for each entry its key, as a length and UTF-8, and its tensor.
"""

import io
import math
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import torch

from sharpcheck.engine.twins.errors import NotComputed, Unmapped
from sharpcheck.model.content import Content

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
_LONGEST_NUMBER_BITS = 70


class EndsTooSoon(Unmapped):
    def __init__(self) -> None:
        super().__init__("its bytes end too soon to be a checkpoint")


class Checkpoint(Mapping[Any, Any]):
    """A state dict whose entries are read one at a time, since all of them may not fit beside the program's."""

    def __init__(self, shapes: dict[Any, tuple[int, ...] | None], fetch: Callable[[Any], Any]) -> None:
        self.shapes, self._fetch = shapes, fetch
        """The shape is None for an entry that is no tensor."""

    def __getitem__(self, key: Any) -> Any:
        return self._fetch(key)

    def __contains__(self, key: object) -> bool:
        return key in self.shapes

    def __iter__(self) -> Iterator[Any]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)


def shapes_in(state: Mapping[Any, Any]) -> dict[Any, tuple[int, ...] | None]:
    return {key: tuple(each.shape) if isinstance(each, torch.Tensor) else None for key, each in state.items()}


def is_readable(tensor: torch.Tensor) -> bool:
    return tensor.dtype in _DTYPES.values() and tensor.layout == torch.strided and not tensor.is_meta


def present(content: Content | None) -> Content:
    if content is None:
        raise NotComputed("its bytes cannot be read: only files and memory streams can")
    if content.source is None:
        raise NotComputed("there is no such file")
    return content


def unarchive(content: Content) -> torch.Tensor | None:
    """As libtorch's own `torch::save` writes one. Its archives can hold code, so those of a trace are never opened."""
    tensor = content.decoded
    if not content.is_recorded:
        try:
            tensor = getattr(torch.jit.load(io.BytesIO(content.read())), "0")
        except (RuntimeError, AttributeError):
            return None
    return tensor if isinstance(tensor, torch.Tensor) else None


def archived_tensor(content: Content | None) -> torch.Tensor:
    if (tensor := unarchive(present(content))) is None:
        raise Unmapped("its bytes are not a tensor that libtorch has saved")
    return tensor


def tensor(content: Content | None) -> torch.Tensor:
    with Reader(content) as reader:
        return reader.tensor()


def state_dict(content: Content | None) -> Checkpoint:
    with Reader(content) as reader:
        entries = reader.entries()

    def fetch(key: str) -> torch.Tensor:
        with Reader(content, entries[key][0]) as reader:
            return reader.tensor()

    return Checkpoint({key: shape for key, (_, shape) in entries.items()}, fetch)


class Reader:
    def __init__(self, content: Content | None, at: int = 0) -> None:
        content = present(content)
        self._stream, self._start, self._size = content.open(), content.start, content.size
        self._stream.seek(at, io.SEEK_CUR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()

    @property
    def position(self) -> int:
        return self._stream.tell() - self._start

    @property
    def is_at_end(self) -> bool:
        return self.position == self._size

    def entries(self) -> dict[str, tuple[int, tuple[int, ...]]]:
        """Passes over a state dict, and gives the position and the shape of each of its tensors."""
        return {self.text(): (self.position, self.skip_tensor()) for _ in range(self.number())}

    def text(self) -> str:
        return self._take(self.number()).decode(errors="replace")

    def plain(self, form: str) -> Any:
        """A number or a flag, in a format of `struct`."""
        return struct.unpack(f"<{form}", self._take(struct.calcsize(f"<{form}")))[0]

    def tensor(self) -> torch.Tensor:
        dtype, shape = self.heading()
        self._require(math.prod(shape) * dtype.itemsize)
        data = bytearray(math.prod(shape) * dtype.itemsize)
        self._stream.readinto(data)
        flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype, device="cpu")
        return flat.reshape(shape)

    def skip_tensor(self) -> tuple[int, ...]:
        dtype, shape = self.heading()
        self._stream.seek(self._require(math.prod(shape) * dtype.itemsize), io.SEEK_CUR)
        return shape

    def heading(self) -> tuple[torch.dtype, tuple[int, ...]]:
        dtype = _DTYPES.get(self.number())
        if dtype is None:
            raise Unmapped("its bytes are not a tensor of a known dtype")
        return dtype, tuple(self.number() for _ in range(self.number()))

    def number(self) -> int:
        number = 0
        for shift in range(0, _LONGEST_NUMBER_BITS, 7):
            byte = self._take(1)[0]
            number |= (byte & 0x7F) << shift
            if not byte & 0x80:
                return number
        raise Unmapped("its bytes are not a checkpoint")

    def _take(self, count: int) -> bytes:
        return self._stream.read(self._require(count))

    def _require(self, count: int) -> int:
        if count > self._size - self.position:
            raise EndsTooSoon
        return count
