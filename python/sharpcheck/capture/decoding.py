"""Makes events of the fields that EventSender.cs writes, under either capture."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, Protocol

import torch

from sharpcheck.model import events
from sharpcheck.model.content import Content
from sharpcheck.model.errors import SharpcheckError

_CALL, _RETURN, _ENTER, _EXIT, _STACK, _PLUMBING, _SITE = range(7)
MODES = [events.Modes(grad, inference) for inference in (False, True) for grad in (False, True)]


class HostFault(SharpcheckError):
    """The host could not describe an event."""


class TensorSource(Protocol):
    """What a capture knows of the tensors that an event does not show."""

    def take_freed(self) -> tuple[list[int], list[int]] | None:
        """The tensors and the storages that have gone since it was last asked."""

    def leaves(self) -> list[events.TensorView]:
        """All that can have a grad."""

    def reached_leaves(self) -> list[events.TensorView]:
        """After a backward, at least those whose grads it has changed."""


def calls_into(folder: Path, name: str) -> bool:
    return f'"{name}"'.encode() in (folder / "sites.json").read_bytes()


def read_sites(folder: Path) -> Callable[[int], events.Site]:
    """Of the woven program in this folder, by number. A suite has thousands, of which one test reaches few."""
    lines = (folder / "sites.json").read_bytes().split(b"\n")[1:]
    return cache(lambda number: _site(lines[number].rstrip(b",")))


def ending_in(text: str) -> events.Ending:
    fields = json.loads(text)
    return events.Ending(fields["exit_code"], fields["exception"] and events.Uncaught(**fields["exception"]))


def _site(text: bytes | str) -> events.Site:
    fields = json.loads(text)
    return events.Site(**fields | {"parameters": tuple(events.Parameter(**each) for each in fields["parameters"])})


class EventDecoder:
    def __init__(self, sites: Callable[[int], events.Site]) -> None:
        self._sites = sites
        self._late_sites: list[events.Site] = []
        """Of the calls that are bound at run time. Their numbers count down from -1."""
        self._variants: dict[tuple[int, str, tuple[str, int, int] | None], events.Site] = {}
        self.last_site: events.Site | None = None

    def decode(self, fields: list[Any], modes: int, source: TensorSource) -> tuple[events.Event, ...]:
        kind = fields[0]
        if kind == _CALL:
            _, call, thread, number, anchor, parent, arguments, objects = fields
            first = getattr(arguments[0], "type", "") if arguments else ""
            site = self._variants.get((number, first, anchor)) or self._variant(number, first, anchor)
            self.last_site = site
            event = events.Call(call, thread, parent, site, arguments, MODES[modes])
            # Before the call, so that its twin can use the memory.
            if (freed := source.take_freed()) is None and objects is None:
                return (event,)
            tensors, storages = freed or ([], [])
            return events.Freed(tensors, storages, objects or []), event
        if kind == _RETURN:
            _, call, thread, place, arguments, result, error, reread, reach, settings = fields
            thrown, content = error and events.Thrown(*error), place and _content(*place)
            end = events.Return(call, thread, result, thrown, arguments, content, reread, [], MODES[modes], settings)
            if reach is not None:
                end.all_leaves = partial(_in_order, source.leaves)
                end.leaves = end.all_leaves() if reach else _in_order(source.reached_leaves)
            return (end,)
        if kind == _ENTER:
            return (events.Enter(*fields[1:]),)
        if kind == _EXIT:
            _, call, thread, result, error = fields
            return (events.Exit(call, thread, result, error and events.Thrown(*error)),)
        if kind == _PLUMBING:
            _, _, _, number, anchor, arguments, result, error = fields
            site = self._variants.get((number, "", anchor)) or self._variant(number, "", anchor)
            return (events.Plumbing(site, arguments, result, error and events.Thrown(*error)),)
        if kind == _STACK:
            return (events.Stack(fields[3]),)
        if kind == _SITE:
            self._late_sites.append(_site(fields[3]))
            return ()
        raise HostFault(fields[3])

    def _variant(self, number: int, first: str, anchor: tuple[str, int, int] | None) -> events.Site:
        """One object for each place and class of receiver, since sites are compared by identity."""
        site = self._late_sites[~number] if number < 0 else self._sites(number)
        if first and not (site.has_receiver or site.type.endswith(".ModuleExtensionMethods")):
            variant = self._variants.get((number, "", anchor)) or self._variant(number, "", anchor)
        else:
            file, line, column = anchor or (site.file, site.line, site.column)
            variant = replace(site, file=file, line=line, column=column, receiver_type=first)
        self._variants[number, first, anchor] = variant
        return variant


def _in_order(leaves: Callable[[], list[events.TensorView]]) -> list[events.TensorView]:
    return sorted(leaves(), key=attrgetter("id"))


def _content(source: str | events.Numbers, start: int, end: int | None) -> Content | None:
    if isinstance(source, events.Numbers):
        return Content(source.data.numpy().tobytes(), "", start, end)
    return Content.at(Path(source), start, end)


def _key(key: events.Value) -> events.Value:
    return repr(key) if isinstance(key, list | dict | tuple) else key


@lru_cache(maxsize=256)
def _device(kind: str, index: int) -> torch.device | events.Choice:
    name = kind.lower() + ("" if index < 0 else f":{index}")
    try:
        return torch.device(name)
    except RuntimeError:
        return events.Choice("Device", name)


def _index(kind: str, start: int | None, stop: int | None, step: int | None, tensor: events.Value) -> events.Value:
    if kind == "Slice":
        return slice(start, stop, step)
    known = {"None": None, "Null": None, "Ellipsis": Ellipsis, "Single": start, "Bool": bool(start), "Tensor": tensor}
    return known[kind] if kind in known else events.Choice("TensorIndex", kind)


MAKERS: tuple[Callable[..., events.Value], ...] = (
    lambda: events.Disposed.TENSOR,
    complex,
    lru_cache(maxsize=1024)(events.Choice),
    _device,
    events.Callback,
    events.Listing,
    lambda keys, values: dict(zip(map(_key, keys), values, strict=True)),
    events.ObjectView,
    events.ModuleView,
    events.OptimizerView,
    events.GroupView,
    _index,
    events.Numbers,
)
"""For each of the host's `Record`, in its order."""
