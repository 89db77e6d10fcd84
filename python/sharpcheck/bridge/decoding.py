"""Reads the host's JSON events, which EventSender.cs writes, while the handles in them are still valid."""

import ctypes
import functools
import importlib
import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from sharpcheck import events
from sharpcheck.bridge import files
from sharpcheck.errors import SharpcheckError

_ELEMENT_TYPES = {
    "Boolean": torch.bool,
    "Byte": torch.uint8,
    "SByte": torch.int8,
    "Int16": torch.int16,
    "UInt16": torch.uint16,
    "Int32": torch.int32,
    "UInt32": torch.uint32,
    "Int64": torch.int64,
    "UInt64": torch.uint64,
    "IntPtr": torch.int64,
    "UIntPtr": torch.uint64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Single": torch.float32,
    "Double": torch.float64,
    "ValueTuple`2": torch.complex64,
    "Complex": torch.complex128,
}

# Looking for freed tensors visits all live ones, so it is done at most once for this many of them for each event.
_TENSORS_SWEPT_PER_EVENT = 64

type Fields = dict[str, Any]


class HostFault(SharpcheckError):
    """The host could not describe an event."""


def load_tensor_views() -> Any:
    files.built_file(files.BUILT / "tensor_views.so")
    return importlib.import_module("sharpcheck._built.tensor_views")


def read_sites(folder: Path) -> Callable[[int], events.Site]:
    """Of the woven program in this folder, by number. A suite has thousands, of which one test reaches few."""
    lines = (folder / "sites.json").read_bytes().split(b"\n")[1:]

    @functools.cache
    def site(number: int) -> events.Site:
        fields = json.loads(lines[number].rstrip(b","))
        return events.Site(**fields | {"parameters": tuple(events.Parameter(**each) for each in fields["parameters"])})

    return site


class EventDecoder:
    def __init__(self, sites: Callable[[int], events.Site]) -> None:
        self._sites = sites
        self._variants: dict[tuple[events.Site, str, str, int, int], events.Site] = {}
        self._native = load_tensor_views()
        self._events_since_sweep = 0
        self._json = json.JSONDecoder(object_hook=self._value)
        self._kinds: dict[str, Callable[[Fields], events.Value]] = {
            "tensor": lambda fields: _view(self._native.view(fields["handle"]), fields["parameter"]),
            "disposed": lambda _: events.Disposed.TENSOR,
            "complex": lambda fields: complex(fields["real"], fields["imaginary"]),
            "enum": lambda fields: events.Choice(**fields),
            "device": _device,
            "callback": lambda fields: events.Callback(**fields),
            "tuple": lambda fields: tuple(fields["items"]),
            "listing": lambda fields: events.Listing(**fields),
            "map": lambda fields: dict(zip(map(_key, fields["keys"]), fields["values"], strict=True)),
            "object": lambda fields: events.ObjectView(**fields),
            "module": lambda fields: events.ModuleView(**fields),
            "optimizer": _optimizer,
            "index": _index,
            "numbers": _numbers,
        }

    def decode(self, text: str) -> Iterator[events.Event]:
        fields = self._json.decode(text)
        kind = fields["event"]
        if kind == "fault":
            raise HostFault(fields["message"])
        call, thread = fields["call"], fields["thread"]
        error = events.Thrown(*fields["error"]) if fields.get("error") else None
        # This runs on the program's own thread, and libtorch keeps these for each thread.
        modes = events.Modes(torch.is_grad_enabled(), torch.is_inference_mode_enabled())
        if kind == "call":
            yield events.Call(call, thread, fields["parent"], self._site(fields), fields["arguments"], modes)
        elif kind == "return":
            leaves = sorted(map(_view, self._native.leaves()), key=lambda leaf: leaf.id) if fields["leaves"] else []
            result, arguments = fields["result"], fields["arguments"]
            yield events.Return(
                call, thread, result, error, arguments, _content(fields["content"]), fields["reread"], leaves, modes
            )
        elif kind == "enter":
            key, receiver = fields["callback"], fields["receiver"]
            yield events.Enter(call, thread, key, receiver, fields["arguments"], fields["optimizer"])
        elif kind == "stack":
            yield events.Stack(fields["frames"])
        else:
            yield events.Exit(call, thread, fields["result"], error)

        self._events_since_sweep += 1
        tensors, storages = [], []
        if self._events_since_sweep * _TENSORS_SWEPT_PER_EVENT >= self._native.tracked():
            self._events_since_sweep = 0
            tensors, storages = self._native.take_freed()
        if tensors or storages or fields["freed"]:
            yield events.Freed(tensors, storages, fields["freed"])

    def _site(self, fields: Fields) -> events.Site:
        """One object for each place and class of receiver, since sites are compared by identity."""
        site, arguments = self._sites(fields["site"]), fields["arguments"]
        has_owner = site.has_receiver or site.type.endswith(".ModuleExtensionMethods")
        receiver_type = getattr(arguments[0], "type", "") if has_owner else ""
        file, line, column = fields["anchor"] or (site.file, site.line, site.column)
        key = (site, receiver_type, file, line, column)
        if key not in self._variants:
            self._variants[key] = replace(site, file=file, line=line, column=column, receiver_type=receiver_type)
        return self._variants[key]

    def _value(self, fields: Fields) -> events.Value:
        kind = fields.pop("$", None)
        return fields if kind is None else self._kinds[kind](fields)


def _view(described: Any, is_parameter: bool = False) -> Any:
    if described is None:
        return None
    identity, storage, data, requires_grad, is_leaf, grad = described
    if data.dtype is torch.complex128 and data.layout is torch.strided and data.data_ptr() % data.element_size():
        # A tensor over a C# array is aligned to 8 bytes only, and would crash the kernels that compare it.
        plain = data.rename(None)
        data = torch.complex(plain.real, plain.imag).refine_names(*data.names)
    return events.TensorView(identity, storage, data, requires_grad, is_leaf, _view(grad), is_parameter)


def _content(place: tuple[str | events.Numbers, int, int | None] | None) -> bytes | None:
    if place is None:
        return None
    source, start, end = place
    if isinstance(source, events.Numbers):
        return source.data[start:end].numpy().tobytes()
    # Reading a pipe or a device would take the program's data, or wait for ever.
    with suppress(OSError, ValueError):
        return Path(source).read_bytes()[start:end] if Path(source).is_file() else None
    return None


def _key(key: events.Value) -> events.Value:
    return repr(key) if isinstance(key, list | dict | tuple) else key


def _device(fields: Fields) -> torch.device | events.Choice:
    name = fields["type"].lower() + ("" if fields["index"] < 0 else f":{fields['index']}")
    try:
        return torch.device(name)
    except RuntimeError:
        return events.Choice("Device", name)


def _optimizer(fields: Fields) -> events.OptimizerView:
    groups = [events.GroupView(*group) for group in fields["groups"]]
    return events.OptimizerView(fields["id"], fields["type"], groups, fields["held"])


def _index(fields: Fields) -> events.Value:
    return {
        "None": None,
        "Null": None,
        "Ellipsis": Ellipsis,
        "Single": fields["start"],
        "Bool": bool(fields["start"]),
        "Tensor": fields["tensor"],
        "Slice": slice(fields["start"], fields["stop"], fields["step"]),
    }[fields["kind"]]


def _numbers(fields: Fields) -> events.Numbers:
    data = torch.empty(fields["shape"], dtype=_ELEMENT_TYPES[fields["type"]], device="cpu")
    if count := math.prod(fields["shape"]):
        ctypes.memmove(data.data_ptr(), fields["address"], count * data.element_size())
    return events.Numbers(data)
