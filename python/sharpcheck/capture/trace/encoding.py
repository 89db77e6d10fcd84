"""Writes events in the trace's own terms. Each field is spelled out, so that the classes can change and it cannot."""

import math
from collections.abc import Mapping

import torch

from sharpcheck.capture.trace import sketches, tensors
from sharpcheck.capture.trace.fields import Json, without_defaults
from sharpcheck.capture.trace.format import MAX_NESTING, Malformed
from sharpcheck.capture.trace.spool import SpoolWriter
from sharpcheck.engine.checks.throws import without_native_stack
from sharpcheck.engine.mapping.meanings import archives_tensor, is_pybridge, is_script, meaning_of
from sharpcheck.engine.twins import checkpoints, python_files
from sharpcheck.engine.twins.errors import NotComputed
from sharpcheck.model import events
from sharpcheck.model.content import Content

# A sketch would save little of a smaller tensor.
_FEWEST_OMITTED_BYTES = 4 << 10
# The grad of a bias before a normalisation is all rounding, and would fit no sketch on another torch.
_FEWEST_OMITTED_VECTOR_BYTES = 64 << 10
# A twin that is patched must be well within what a replay allows, to leave room for that replay's own rounding.
_STRICTNESS = 10


class Encoder:
    def __init__(self, spool: SpoolWriter) -> None:
        self._spool, self._store = spool, spool.store
        self._twins: dict[int, torch.Tensor] = {}
        self._is_new_whole = False
        self._omitted: list[tuple[Json, torch.Tensor]] = []
        self._sites: dict[events.Site, int] = {}
        self._open: dict[int, events.Site] = {}
        self._tensors: dict[int, Json] = {}
        self._depth = 0

    def encode(self, event: events.Event | events.Ending, twins: dict[int, torch.Tensor], is_new_whole: bool) -> Json:
        """A tensor may be left out if it has one of these twins. With `is_new_whole`, only if it has been before."""
        self._twins, self._is_new_whole = twins, is_new_whole
        return self._event(event)

    def store_omitted(self) -> None:
        """Changes what `encode` has returned, so that it leaves nothing out."""
        for encoded, data in self._omitted:
            del encoded["sketch"]
            encoded.pop("patch", None)
            encoded |= tensors.encode(data, self._store)

    def release(self) -> None:
        """After each event, so that no tensor is kept alive."""
        self._twins, self._tensors, self._omitted = {}, {}, []

    def _event(self, event: events.Event | events.Ending) -> Json:
        match event:
            case events.Call():
                self._open[event.id] = event.site
                fields = {"event": "call", "call": event.id, "thread": event.thread, "site": self._site(event.site)}
                return fields | without_defaults(parent=event.parent, arguments=self._value(event.arguments))
            case events.Return():
                return {"event": "return", "call": event.call, "thread": event.thread} | self._return(event)
            case events.Enter():
                fields = {"event": "enter", "call": event.call, "thread": event.thread, "callback": event.callback}
                arguments, optimizer = self._value(event.arguments), self._value(event.optimizer)
                return fields | without_defaults(receiver=event.receiver, arguments=arguments, optimizer=optimizer)
            case events.Exit():
                fields = {"event": "exit", "call": event.call, "thread": event.thread}
                return (
                    fields
                    | {"result": self._value(event.result)}
                    | without_defaults(error=event.error and _thrown(event.error))
                )
            case events.Plumbing():
                fields = {"event": "plumbing", "site": self._site(event.site), "result": self._value(event.result)}
                error = event.error and _thrown(event.error)
                return fields | without_defaults(arguments=self._value(event.arguments), error=error)
            case events.Freed():
                freed = without_defaults(tensors=event.tensors, storages=event.storages, objects=event.objects)
                return {"event": "freed"} | freed
            case events.Stack():
                frames = [{"method": method, "line": line, "file": file} for method, line, file in event.frames]
                return {"event": "stack", "frames": frames}
            case events.Ending():
                exception = event.exception and _uncaught(event.exception)
                fields = without_defaults(exception=exception, stopped_after=event.stopped_after)
                return {"event": "end", "exit_code": event.exit_code} | fields

    def _return(self, event: events.Return) -> Json:
        return {"result": self._value(event.result)} | without_defaults(
            error=event.error and _thrown(event.error),
            arguments=self._value(event.arguments),
            content=self._content(self._open.pop(event.call), event, event.content),
            reread=event.reread,
            leaves=self._value(event.leaves),
            settings={name: self._value(value) for name, value in (event.settings or {}).items()},
        )

    def _content(self, site: events.Site, event: events.Return, content: Content | None) -> Json | None:
        if content is None:
            return None
        fields: Json = {"name": content.name}
        if content.files is not None:
            name = python_files.name_in(event.arguments)
            read = python_files.files_to_load(content, name) if meaning_of(site).loads_folder else {}
            return fields | {"files": [self._content(site, event, each) for each in read.values() if each.source]}
        if content.source is None:
            return fields | {"missing": True}
        # Archives hold pickles and code, so the trace gets what was read from one. The bytes only explain a failure.
        if archives_tensor(site) and (tensor := checkpoints.unarchive(content)) is not None:
            fields |= {"tensor": tensors.encode(tensor.detach(), self._store), "requires_grad": tensor.requires_grad}
        elif is_pybridge(site) and python_files.is_pickle(content):
            fields |= self._unpickled(content)
        elif not (is_script(site) and not site.has_receiver):
            return fields | {"data": self._store(content.read())}
        return fields | ({"data": self._store(content.read())} if event.error else {})

    def _unpickled(self, content: Content) -> Json:
        try:
            return {"unpickled": self._value(_as_value(python_files.unpickle(content)))}
        except (NotComputed, python_files.Unreadable) as refusal:
            return {"refusal": str(refusal), "has_code": isinstance(refusal, NotComputed)}

    def _site(self, site: events.Site) -> int | Json:
        """In full the first time, and then by its number."""
        if site in self._sites:
            return self._sites[site]
        self._sites[site] = len(self._sites)
        place = {"file": site.file, "line": site.line, "column": site.column}
        member = {"type": site.type, "name": site.name, "kind": site.kind, "returns": site.returns}
        details = without_defaults(
            parameters=[self._parameter(each) for each in site.parameters],
            receiver_type=site.receiver_type,
            zero_is_dtype=site.zero_is_dtype,
            library=site.library,
        )
        return place | member | details

    def _parameter(self, parameter: events.Parameter) -> Json:
        fields = {"name": parameter.name, "type": parameter.type, "omitted": parameter.omitted}
        default = {} if parameter.default is None else {"default": self._value(parameter.default)}
        flags = without_defaults(
            optional=parameter.optional, by_ref=parameter.by_ref, from_number=parameter.from_number
        )
        return fields | default | flags

    def _value(self, value: events.Value) -> events.Value:
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"$": "real", "value": repr(value)}
        if self._depth == MAX_NESTING:
            raise Malformed(f"a value is over the limit of {MAX_NESTING} levels of nesting")
        self._depth += 1
        encoded = [self._value(item) for item in value] if isinstance(value, list) else self._tagged(value)
        self._depth -= 1
        return encoded

    def _tagged(self, value: events.Value) -> Json:
        match value:
            case events.TensorView():
                return self._tensor(value)
            case events.ModuleView():
                return self._module(value)
            case events.OptimizerView():
                return self._optimizer(value)
            case events.ObjectView():
                fields = {"$": "object", "id": value.id, "type": value.type, "library": value.library}
                return fields | {"state": self._value(value.state)}
            case events.Disposed():
                return {"$": "disposed"}
            case events.Choice():
                return {"$": "enum", "type": value.type, "name": value.name}
            case events.Numbers():
                return {"$": "numbers"} | tensors.encode(value.data, self._store)
            case events.Callback():
                return {"$": "callback", "key": value.key}
            case events.Listing():
                return {"$": "listing", "id": value.id, "items": self._items(value.items)}
            case tuple():
                return {"$": "tuple", "items": self._items(value)}
            case dict():
                return {"$": "map", "keys": self._items(value), "values": self._items(value.values())}
            case complex():
                return {"$": "complex", "items": self._items((value.real, value.imag))}
            case slice():
                return {"$": "slice", "start": value.start, "stop": value.stop, "step": value.step}
            case torch.device():
                return {"$": "device", "name": str(value)}
        if value is Ellipsis:
            return {"$": "ellipsis"}
        raise Malformed(f"the format has no values of type {type(value).__name__}")

    def _tensor(self, view: events.TensorView) -> Json:
        # One event often shows a tensor twice: as a field and as a parameter, or as an argument and as the result.
        if view.id not in self._tensors:
            self._tensors[view.id] = self._data(view)
        flags = without_defaults(
            requires_grad=view.requires_grad,
            leaf=view.is_leaf,
            parameter=view.is_parameter,
            grad=self._value(view.grad),
        )
        encoded = {"$": "tensor", "id": view.id, "storage": view.storage} | self._tensors[view.id] | flags
        if "sketch" in encoded:
            self._omitted.append((encoded, view.data))
        return encoded

    def _data(self, view: events.TensorView) -> Json:
        data, twin, spool = view.data, self._twins.get(view.id), self._spool
        if twin is None or data.nbytes < (_FEWEST_OMITTED_BYTES if data.dim() > 1 else _FEWEST_OMITTED_VECTOR_BYTES):
            return tensors.encode(data, self._store)
        flat = tensors.flattened(data, data.stride())
        digest = sketches.digest_of(flat)
        may_omit = spool.find(digest) is None and flat.nbytes >= _FEWEST_OMITTED_BYTES
        kept = self._sketched(flat, digest, tensors.flattened(twin, data.stride())) if may_omit else None
        return tensors.layout_of(data) | (kept or {"data": spool.store(sketches.bytes_of(flat), digest)})

    def _sketched(self, flat: torch.Tensor, digest: bytes, twin: torch.Tensor) -> Json | None:
        number = self._spool.find(digest, sketch=True)
        if (number is None and self._is_new_whole) or (patch := sketches.patch_between(twin, flat)) is None:
            return None
        if patch or number is None:
            sketch = sketches.Sketch.of(flat, digest)
            if patch and not (flat.is_floating_point() and sketch.fits(twin, _STRICTNESS)):
                return None
            number = self._spool.store(sketch.blob(), digest, sketch=True)
        return {"sketch": number} | ({"patch": self._store(patch)} if patch else {})

    def _module(self, view: events.ModuleView) -> Json:
        heading = {"$": "module", "id": view.id, "type": view.type, "training": view.training}
        heading |= {} if view.only is None else {"only": view.only}
        return heading | without_defaults(
            own=view.own,
            complete=view.complete,
            overrides=view.overrides,
            parameters=self._named(view.parameters),
            buffers=self._named(view.buffers),
            transient=view.transient,
            children=self._named(view.children),
            fields=self._named(view.fields),
        )

    def _optimizer(self, view: events.OptimizerView) -> Json:
        groups = [
            {"id": group.id, "options_id": group.options_id, "options": self._named(group.options)}
            for group in view.groups
        ]
        held = [{"parameter": self._value(parameter), "state": self._named(state)} for parameter, state in view.held]
        excerpt = {} if view.first_group is None else {"first_group": view.first_group}
        return {"$": "optimizer", "id": view.id, "type": view.type, "groups": groups, "held": held} | excerpt

    def _items(self, items: events.Value) -> list[events.Value]:
        return [self._value(item) for item in items]

    def _named(self, values: dict[str, events.Value]) -> Json:
        return {name: self._value(value) for name, value in values.items()}


def _thrown(error: events.Thrown | events.Uncaught) -> Json:
    # No check reads libtorch's stack, which is long and names the machine's folders.
    return {"id": error.id, "type": error.type, "message": without_native_stack(error.message)}


def _uncaught(error: events.Uncaught) -> Json:
    return _thrown(error) | {"file": error.file, "line": error.line, "column": error.column}


def _as_value(held: object) -> events.Value:
    """What a pickle holds, in the values that the format has."""
    if isinstance(held, Mapping):
        return {_as_value(key): _as_value(item) for key, item in held.items()}
    if isinstance(held, list | tuple):
        return (list if isinstance(held, list) else tuple)(map(_as_value, held))
    if isinstance(held, torch.Tensor) and checkpoints.is_readable(held):
        return events.Numbers(held.detach())
    return held if held is None or isinstance(held, int | float | str) else type(held).__name__
