"""Turns what one rank tells the others into bytes, and back. It reads only plain data, arrays and our dataclasses."""

import dataclasses
import enum
import io
import pickle
import sys
from functools import cache
from typing import Any

import numpy
import torch

from sharpcheck.model import events


def packed(value: Any) -> bytes:
    _Packer(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def unpacked(data: bytes) -> Any:
    return _Unpacker(io.BytesIO(data)).load()


class _Packer(pickle.Pickler):
    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if isinstance(value, events.Site):
            return "site", value.line, value.column, value.type, value.name, value.kind, value.receiver_type, value.file
        if isinstance(value, torch.Tensor):
            data = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
            return "tensor", str(value.dtype).removeprefix("torch."), tuple(value.shape), data
        if isinstance(value, numpy.ndarray):
            return "array", value.dtype.name, value.shape, value.tobytes()
        if isinstance(value, range):
            return "range", value.start, value.stop, value.step
        return ("device", str(value)) if isinstance(value, torch.device) else None


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, fields: Any) -> Any:
        return _READERS[fields[0]](*fields[1:])

    def find_class(self, module: str, name: str) -> Any:
        found = getattr(sys.modules.get(module), name, None)
        is_ours = isinstance(found, type) and found.__module__.startswith("sharpcheck.")
        if not (is_ours and (dataclasses.is_dataclass(found) or issubclass(found, enum.Enum))):  # type: ignore[arg-type]
            raise pickle.UnpicklingError(f"another rank has sent a {module}.{name}, which is not data")
        return found


@cache
def _site(line: int, column: int, owner: str, name: str, kind: Any, receiver_type: str, file: str) -> events.Site:
    """Sites are compared by identity."""
    return events.Site(line, column, owner, name, kind, (), "", [], False, receiver_type, file)


def _tensor(name: str, shape: tuple[int, ...], data: bytes) -> torch.Tensor:
    dtype = vars(torch)[name]
    if not data:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(bytearray(data), dtype=dtype).view(shape)


def _array(name: str, shape: tuple[int, ...], data: bytes) -> Any:
    return numpy.frombuffer(bytearray(data), name).reshape(shape)


_READERS: dict[str, Any] = {"site": _site, "tensor": _tensor, "array": _array, "range": range, "device": torch.device}
