"""Leaves a step's large arrays with their process, from which the other asks for them one at a time.

In one message, each of them would be held four times at once.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import Any

import numpy

from sharpcheck.features.ports.records import Array, Link, RecordedStep, Values

FIELDS = ("before", "grads", "raw_grads", "after")
_FEWEST_BYTES = 1 << 15
_BYTES_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class ArrayWanted:
    """It takes the array's place in a step, and is sent back to ask for it."""

    process: int
    number: int
    shape: tuple[int, ...]
    dtype: str


Held = dict[ArrayWanted, Array]


def without_large_arrays(step: RecordedStep) -> tuple[RecordedStep, Held]:
    held: Held = {}

    def lightened(value: Array | ArrayWanted) -> Any:
        if isinstance(value, ArrayWanted) or value.nbytes < _FEWEST_BYTES:
            return value
        held[wanted := ArrayWanted(os.getpid(), id(value), value.shape, value.dtype.str)] = value
        return wanted

    fields: Any = {name: {key: lightened(each) for key, each in getattr(step, name).items()} for name in FIELDS}
    return replace(step, **fields), held


def send(connection: Connection, value: Array) -> None:
    data = numpy.ascontiguousarray(value).data.cast("B")
    for start in range(0, len(data), _BYTES_AT_ONCE):
        connection.send_bytes(data[start : start + _BYTES_AT_ONCE])


def fetch(connection: Connection, wanted: ArrayWanted) -> Array:
    connection.send(wanted)
    value = numpy.empty(wanted.shape, wanted.dtype)
    for start in range(0, value.nbytes, _BYTES_AT_ONCE):
        connection.recv_bytes_into(value.data.cast("B"), start)
    return value


class _Fetching(dict[int, Any]):
    def __init__(self, values: dict[int, Any], fetch: Callable[[ArrayWanted], Array]) -> None:
        super().__init__(values)
        self._fetch = fetch

    def __getitem__(self, key: int) -> Any:
        value = super().__getitem__(key)
        return self._fetch(value) if isinstance(value, ArrayWanted) else value


def fetch_at_each_use(step: RecordedStep, fetch: Callable[[ArrayWanted], Array]) -> None:
    """Its arrays may then be read only by their keys."""
    for name in FIELDS:
        setattr(step, name, _Fetching(getattr(step, name), fetch))


def refer_to_port(link: Link, port: Values, *own: dict[int, Any]) -> None:
    """For an array of the original's that equals the port's, and that it will not read again."""
    wanted, key = port.get(link.port[0]), link.original[0]
    is_one_to_one = len(link.port) == len(link.original) == 1 and not link.transposed
    array = own[0][key]
    if is_one_to_one and isinstance(wanted, ArrayWanted) and wanted.shape == array.shape:
        for values in own:
            if values.get(key) is array:
                values[key] = wanted
