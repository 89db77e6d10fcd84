"""Reads what Recorder.cs sends, and makes events of it. The sender is this user's own process, and is trusted."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from io import BufferedReader
from typing import Any

import msgspec
import numpy
import torch

from sharpcheck.capture import decoding
from sharpcheck.capture.separate.tensors import Place, TensorCopies
from sharpcheck.capture.trace.decoding import Record
from sharpcheck.capture.trace.shared_state import Change
from sharpcheck.engine.numerics import Array
from sharpcheck.model import events

_LENGTHS = struct.Struct("<2i")
# As in WordPacker.cs. Lower codes are those of decoding.MAKERS.
_TUPLE, _TENSOR, _PARAMETER, _ELEMENTS, _TREE = range(64, 69)


class _Heading(msgspec.Struct, array_like=True, tag="event"):
    """What has changed since the last event."""

    modes: int
    settings: dict[str, int]
    generators: dict[int, bytearray]
    blobs: list[tuple[int, int]]
    tensors: list[Any]
    leaves: list[int]
    released_blobs: list[int]
    freed_tensors: list[int]
    freed_storages: list[int]
    has_doubt: bool


class Started(msgspec.Struct, array_like=True, tag="started"):
    dotnet: str
    gpu_count: int
    is_heard: bool
    """False if no event will come, since none was asked for or since its libtorch cannot be read."""


class NotLoaded(msgspec.Struct, array_like=True, tag="not loaded"):
    reason: str


class Asked(msgspec.Struct, array_like=True, tag="asked"):
    """By SharpCheck.Distributed, in one of several ranks."""

    request: str


class Ended(msgspec.Struct, array_like=True, tag="ended"):
    ending: str
    has_left_threads: bool


class Stream:
    def __init__(self, pipe: BufferedReader, window: Array, sites: Callable[[int], events.Site]) -> None:
        self._pipe, self._window, self._events = pipe, window, decoding.EventDecoder(sites)
        # The host writes all but events as text.
        self._headings = msgspec.msgpack.Decoder(_Heading | Started | NotLoaded | Asked | Ended, strict=False)
        self._values = msgspec.msgpack.Decoder(ext_hook=self._extension)
        self._content = b""
        self._shown: list[events.TensorView] = []
        self._homes: dict[int, torch.device] = {}

    def opening(self) -> Started | NotLoaded:
        """Raises EOFError if the program's process ends, as all reading does."""
        opening = self._next_heading()
        assert isinstance(opening, Started | NotLoaded)
        return opening

    def messages(self, place: Place) -> Iterator[list[Record] | Asked | Ended]:
        """The program waits after each, until it is answered."""
        self._copies = TensorCopies(place)
        while isinstance(heading := self._next_heading(), _Heading | Asked):
            yield heading if isinstance(heading, Asked) else self._records(heading)
        assert isinstance(heading, Ended)
        yield heading

    def leaves(self) -> list[events.TensorView]:
        """The host has told of every grad that has changed, so the copies of the others still hold."""
        views = self._copies.views.values()
        return self._with_homes([each for each in views if each.requires_grad and (each.is_leaf or each.grad)])

    def reached_leaves(self) -> list[events.TensorView]:
        return self._with_homes([self._copies.views[identity] for identity in self._heading.leaves])

    def _with_homes(self, shown: list[events.TensorView]) -> list[events.TensorView]:
        homes = self._copies.homes
        self._homes.update((view.id, homes[view.id]) for each in shown for view in (each, each.grad) if view)
        return shown

    def take_freed(self) -> tuple[list[int], list[int]] | None:
        heading = self._heading
        self._copies.forget(heading.freed_tensors)
        return (
            (heading.freed_tensors, heading.freed_storages) if heading.freed_tensors or heading.freed_storages else None
        )

    def _next_heading(self) -> object:
        heading_bytes, content_bytes = _LENGTHS.unpack(self._read(_LENGTHS.size))
        heading, self._content = self._headings.decode(self._read(heading_bytes)), self._read(content_bytes)
        return heading

    def _read(self, count: int) -> bytes:
        if len(read := self._pipe.read(count)) < count:
            raise EOFError
        return read

    def _read_blobs(self, listed: list[tuple[int, int]]) -> None:
        """Each is in the window if it still fits there, and else in the pipe."""
        used = 0
        for identity, length in listed:
            if used + length <= len(self._window):
                blob, used = self._window[used : used + length].copy(), used + length
            elif self._pipe.readinto((blob := numpy.empty(length, numpy.uint8)).data) < length:
                raise EOFError
            self._copies.blobs[identity] = blob

    def _records(self, heading: _Heading) -> list[Record]:
        copies, self._heading, self._shown, self._homes = self._copies, heading, [], {}
        self._read_blobs(heading.blobs)
        are_read = [copies.update(change) for change in heading.tensors]
        happened = self._events.decode(self._values.decode(self._content), heading.modes, self)
        for identity in heading.released_blobs:
            del copies.blobs[identity]
        if (heading.has_doubt or not all(are_read)) and (site := self._events.last_site):
            happened = (events.Plumbing(replace(site, type="Unfollowed.Tensor"), [], None, None), *happened)
        generators = {
            _owner(index): torch.frombuffer(state, dtype=torch.uint8) for index, state in heading.generators.items()
        }
        settings = {name: value if name == "threads" else bool(value) for name, value in heading.settings.items()}
        change = Change(decoding.MODES[heading.modes], settings, generators)
        self._with_homes(self._shown)
        return [Record(event, change, self._homes) for event in happened]

    def _extension(self, code: int, payload: memoryview) -> events.Value:
        first_in_tree = len(self._shown)
        fields = self._values.decode(payload)
        if code in (_TENSOR, _PARAMETER):
            view = self._copies.views.get(fields) if code == _TENSOR else self._copies.as_parameter(fields)
            if view is not None:
                self._shown.append(view)
            return view
        if code == _TUPLE:
            return tuple(fields)
        if code == _ELEMENTS:
            return self._copies.array(*fields)
        if code == _TREE:
            return events.ModuleView(*fields, tensors=self._shown[first_in_tree:])  # type: ignore[misc]
        return decoding.MAKERS[code](*fields)


def _owner(generator: int) -> torch.device:
    return torch.device("cpu") if generator < 0 else torch.device("cuda", generator)
