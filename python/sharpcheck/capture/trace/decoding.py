"""Reads a trace's events, and holds them to the order in which a program can make them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_map_only

from sharpcheck.capture.trace import shared_state
from sharpcheck.capture.trace.archive import Archive
from sharpcheck.capture.trace.fields import Fields, parse
from sharpcheck.capture.trace.format import MAX_NESTING, MAX_PARAMETERS, MAX_POSITION, Malformed
from sharpcheck.capture.trace.tensors import Omitted, Place, TensorReader
from sharpcheck.capture.trace.values import ValueReader
from sharpcheck.engine.twins.errors import NotComputed
from sharpcheck.engine.twins.python_files import Unreadable
from sharpcheck.model import events
from sharpcheck.model.content import Content
from sharpcheck.model.report import Problem

_KINDS = ("call", "return", "enter", "exit", "plumbing", "freed", "stack", "end", "abort")
_SITE_KINDS = ("static", "virtual", "direct", "new", "base_constructor", "constructed")


@dataclass(frozen=True)
class Record:
    event: events.Event | events.Ending | Problem
    """A Problem is what ended a run that could not say so itself, such as a crash."""
    state: shared_state.Change
    homes: dict[int, torch.device]
    """The device that the run had each of the event's tensors on."""
    omitted: Sequence[tuple[events.TensorView, Omitted]] = ()
    """These have no values yet."""
    has_differed: bool = False
    """In the live run."""


@dataclass
class _OpenCall:
    site: events.Site
    depth: int
    is_calling_back: bool = False


def read_records(archive: Archive, place: Place = lambda device: device) -> Iterator[Record]:
    """The last one ends the run. Raises Malformed."""
    decoder, ending = _Decoder(archive, place), None
    for number, line in enumerate(archive.lines(), 1):
        if ending is not None:
            raise Malformed(f"event {number} comes after the program's end")
        try:
            record = decoder.decode(parse(line))
        except Malformed as error:
            raise Malformed(f"in event {number}, {error}") from None
        if isinstance(record.event, events.Ending | Problem):
            ending = record
        else:
            yield record
    if ending is None:
        raise Malformed("its events stop before the program's end")
    yield ending


class _Decoder:
    def __init__(self, archive: Archive, place: Place) -> None:
        self._archive, self._place = archive, place
        self._sites: list[events.Site] = []
        self._open: dict[int, _OpenCall] = {}

    def decode(self, fields: Fields) -> Record:
        self._tensors = TensorReader(self._archive.blob, self._place)
        self._values = ValueReader(self._tensors)
        state = shared_state.read(fields, self._archive.blob)
        event = self._event(fields, state.modes)
        if self._values.omitted and not isinstance(event, events.Call | events.Return | events.Enter | events.Exit):
            raise Malformed("an event of this kind cannot have a sketch")
        return Record(event, state, self._values.homes, self._values.omitted, fields.flag("differed"))

    def _event(self, fields: Fields, modes: events.Modes) -> events.Event | events.Ending | Problem:
        match fields.one_of("event", _KINDS):
            case "call":
                return self._call(fields, modes)
            case "return":
                return self._return(fields, modes)
            case "enter":
                return self._enter(fields)
            case "exit":
                self._find(fields, is_calling_back=True).is_calling_back = False
                return events.Exit(*_origin(fields), self._values.read(fields.raw("result")), _thrown(fields))
            case "plumbing":
                site, arguments = self._site(fields), self._values.items(fields, "arguments")
                return events.Plumbing(site, arguments, self._values.read(fields.raw("result")), _thrown(fields))
            case "freed":
                return events.Freed(*(fields.list_of(name, int) for name in ("tensors", "storages", "objects")))
            case "stack":
                return events.Stack([_frame(each) for each in fields.parts("frames")])
            case "end":
                exception = _uncaught(fields.part("exception")) if "exception" in fields else None
                return events.Ending(fields.get("exit_code", int), exception, fields.optional("stopped_after", int))
        notes, file = tuple(fields.list_of("notes", str)), fields.optional("file", str)
        return Problem(fields.get("message", str), *position(fields), notes=notes, file=file)

    def _call(self, fields: Fields, modes: events.Modes) -> events.Call:
        identity, thread = _origin(fields)
        site, parent = self._site(fields), fields.optional("parent", int)
        if identity in self._open:
            raise Malformed(f"call {identity} begins twice")
        depth = self._open[parent].depth + 1 if parent in self._open else 0
        if depth > MAX_NESTING:
            raise Malformed(f"a call is over the limit of {MAX_NESTING} levels of nesting")
        self._open[identity] = _OpenCall(site, depth)
        return events.Call(identity, thread, parent, site, self._arguments(fields, site), modes)

    def _return(self, fields: Fields, modes: events.Modes) -> events.Return:
        site = self._find(fields, is_calling_back=False).site
        identity, thread = _origin(fields)
        del self._open[identity]
        return events.Return(
            call=identity,
            thread=thread,
            result=self._values.read(fields.raw("result")),
            error=_thrown(fields),
            arguments=self._arguments(fields, site),
            content=self._content(fields.part("content")) if "content" in fields else None,
            reread=fields.flag("reread"),
            leaves=self._values.items(fields, "leaves", events.TensorView),
            modes=modes,
            settings=self._values.named(fields, "settings") or None,
        )

    def _enter(self, fields: Fields) -> events.Enter:
        self._find(fields, is_calling_back=False).is_calling_back = True
        callback, receiver = fields.get("callback", str), fields.optional("receiver", int)
        optimizer = self._values.read(fields.raw("optimizer"), events.OptimizerView | None)
        return events.Enter(*_origin(fields), callback, receiver, self._values.items(fields, "arguments"), optimizer)

    def _find(self, fields: Fields, is_calling_back: bool) -> _OpenCall:
        call = self._open.get(identity := fields.natural("call"))
        if call is None or call.is_calling_back != is_calling_back:
            raise Malformed(f"call {identity} is not at a point where this can happen")
        return call

    def _arguments(self, fields: Fields, site: events.Site) -> list[events.Value]:
        arguments = self._values.items(fields, "arguments")
        if len(arguments) != site.has_receiver + len(site.parameters):
            raise Malformed("the arguments do not fit the member that is called")
        return arguments

    def _content(self, fields: Fields, is_in_folder: bool = False) -> Content:
        name = fields.get("name", str, "")
        if "files" in fields and not is_in_folder:
            files = [self._content(each, is_in_folder=True) for each in fields.parts("files")]
            return Content(None, name, files={each.name: each for each in files}, is_recorded=True)
        data = bytes(self._archive.blob(fields.natural("data"))) if "data" in fields else b""
        decoded: events.Value = None
        if "tensor" in fields:
            decoded = self._tensors.read(fields.part("tensor"))
            decoded.requires_grad = fields.flag("requires_grad") and decoded.dtype.to_real().is_floating_point
        elif "unpickled" in fields:
            unpickled = self._values.read(fields.raw("unpickled"))
            decoded = tree_map_only(events.Numbers, lambda numbers: numbers.data, unpickled)
        elif "refusal" in fields:
            decoded = (NotComputed if fields.flag("has_code") else Unreadable)(fields.get("refusal", str))
        return Content(None if fields.flag("missing") else data, name, is_recorded=True, decoded=decoded)

    def _site(self, event: Fields) -> events.Site:
        if not isinstance(event.raw("site"), dict):
            return self._sites[event.natural("site", len(self._sites) - 1)]
        fields = event.part("site")
        site = events.Site(
            file=fields.get("file", str),
            line=fields.natural("line", MAX_POSITION),
            column=fields.natural("column", MAX_POSITION),
            type=fields.get("type", str),
            name=fields.get("name", str),
            kind=fields.one_of("kind", _SITE_KINDS),
            parameters=tuple(self._parameter(each) for each in fields.parts("parameters")),
            returns=fields.get("returns", str),
            saved=fields.list_of("saved", int),
            zero_is_dtype=fields.flag("zero_is_dtype"),
            library=fields.get("library", str, ""),
            receiver_type=fields.get("receiver_type", str, ""),
        )
        if len(site.parameters) > MAX_PARAMETERS:
            raise Malformed(f"a member is over the limit of {MAX_PARAMETERS} parameters")
        if not all(0 <= at < site.has_receiver + len(site.parameters) for at in site.saved):
            raise Malformed("`saved` names an argument that the member does not have")
        self._sites.append(site)
        return site

    def _parameter(self, fields: Fields) -> events.Parameter:
        return events.Parameter(
            name=fields.get("name", str),
            type=fields.get("type", str),
            optional=fields.flag("optional"),
            omitted=fields.optional("omitted", bool),
            default=self._values.read(fields.raw("default"), int | float | str | None),
            by_ref=fields.flag("by_ref"),
            from_number=fields.flag("from_number"),
        )


def position(fields: Fields) -> tuple[int | None, int | None]:
    line, column = (fields.natural(name, MAX_POSITION) if name in fields else None for name in ("line", "column"))
    return line, column


def _origin(fields: Fields) -> tuple[int, int]:
    return fields.natural("call"), fields.natural("thread")


def _frame(fields: Fields) -> tuple[str, int | None, str | None]:
    return fields.get("method", str), position(fields)[0], fields.optional("file", str)


def _thrown(event: Fields) -> events.Thrown | None:
    if "error" not in event:
        return None
    fields = event.part("error")
    return events.Thrown(fields.natural("id"), fields.get("type", str), fields.get("message", str))


def _uncaught(fields: Fields) -> events.Uncaught:
    kind, message, file = fields.get("type", str), fields.get("message", str), fields.optional("file", str)
    return events.Uncaught(fields.get("id", int), kind, message, file, *position(fields))
