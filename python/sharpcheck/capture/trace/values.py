"""Reads the C# values of one event from a trace, and trusts none of them."""

from collections.abc import Callable
from types import UnionType
from typing import Any

import torch

from sharpcheck.capture.trace.fields import Fields, checked
from sharpcheck.capture.trace.format import MAX_NESTING, Malformed
from sharpcheck.capture.trace.tensors import Omitted, TensorReader, home_of
from sharpcheck.model import events

_MAYBE_TENSOR = events.TensorView | events.Disposed


class ValueReader:
    def __init__(self, tensors: TensorReader) -> None:
        self._tensors = tensors
        self._depth = 0
        self.homes: dict[int, torch.device] = {}
        self.omitted: list[tuple[events.TensorView, Omitted]] = []

    def read(self, raw: Any, kind: type | UnionType = object) -> Any:
        if isinstance(raw, list | dict):
            if self._depth == MAX_NESTING and not _is_real(raw):
                raise Malformed(f"a value is over the limit of {MAX_NESTING} levels of nesting")
            self._depth += 1
            value = [self.read(item) for item in raw] if isinstance(raw, list) else self._tagged(Fields(raw))
            self._depth -= 1
        else:
            value = checked(raw, bool | int | float | str | None, "a value")
        if not isinstance(value, kind):
            raise Malformed(f"a value of type {type(value).__name__} is out of place")
        return value

    def items(self, fields: Fields, name: str, kind: type | UnionType = object) -> list[Any]:
        return [self.read(item, kind) for item in fields.get(name, list, ())]

    def named(self, fields: Fields, name: str, kind: type | UnionType = object) -> dict[str, Any]:
        return {key: self.read(item, kind) for key, item in fields.get(name, dict, {}).items()}

    def _tagged(self, fields: Fields) -> events.Value:
        return _KINDS[fields.one_of("$", _KINDS)](self, fields)

    def _tensor(self, fields: Fields) -> events.TensorView:
        data, omitted = self._tensors.read_omitted(fields) if "sketch" in fields else (self._tensors.read(fields), None)
        requires_grad = fields.flag("requires_grad")
        if requires_grad and not (data.is_floating_point() or data.is_complex()):
            raise Malformed(f"a tensor of {data.dtype} cannot require a grad")
        self.homes[fields.natural("id")] = home_of(fields)
        grad = self.read(fields.raw("grad"), events.TensorView | None)
        is_leaf, is_parameter = fields.flag("leaf"), fields.flag("parameter")
        view = events.TensorView(
            fields.natural("id"), fields.natural("storage"), data, requires_grad, is_leaf, grad, is_parameter
        )
        if omitted is not None:
            self.omitted.append((view, omitted))
        return view

    def _module(self, fields: Fields) -> events.ModuleView:
        return events.ModuleView(
            id=fields.natural("id"),
            type=fields.get("type", str),
            own=fields.flag("own"),
            complete=fields.flag("complete"),
            overrides=fields.list_of("overrides", str),
            training=fields.optional("training", bool),
            parameters=self.named(fields, "parameters", _MAYBE_TENSOR),
            buffers=self.named(fields, "buffers", _MAYBE_TENSOR),
            transient=fields.list_of("transient", str),
            children=self.named(fields, "children", events.ModuleView),
            fields=self.named(fields, "fields", events.ModuleView | events.TensorView),
            only=fields.optional("only", str),
        )

    def _optimizer(self, fields: Fields) -> events.OptimizerView:
        groups = [
            events.GroupView(group.natural("id"), group.natural("options_id"), self.named(group, "options"))
            for group in fields.parts("groups")
        ]
        held = [
            (self.read(each.raw("parameter"), _MAYBE_TENSOR), self.named(each, "state"))
            for each in fields.parts("held")
        ]
        first_group = None if fields.raw("first_group") is None else fields.natural("first_group")
        return events.OptimizerView(fields.natural("id"), fields.get("type", str), groups, held, first_group)

    def _object(self, fields: Fields) -> events.ObjectView:
        state = self.read(fields.raw("state"))
        return events.ObjectView(fields.natural("id"), fields.get("type", str), fields.flag("library"), state)

    def _numbers(self, fields: Fields) -> events.Numbers:
        if "form" in fields or fields.raw("device") != "cpu":
            raise Malformed("an array of numbers must be a dense tensor on the CPU")
        return events.Numbers(self._tensors.read(fields))

    def _map(self, fields: Fields) -> dict[events.Value, events.Value]:
        try:
            return dict(zip(self.items(fields, "keys"), self.items(fields, "values"), strict=True))
        except (TypeError, ValueError):
            raise Malformed("a map's keys do not fit its values") from None

    def _complex(self, fields: Fields) -> complex:
        parts = self.items(fields, "items", float | int)
        if len(parts) != 2:
            raise Malformed("a complex number must have two parts")
        return complex(*parts)


def _is_real(raw: Any) -> bool:
    return isinstance(raw, dict) and raw.get("$") == "real"


def _device(fields: Fields) -> torch.device | events.Choice:
    name = fields.get("name", str)
    try:
        return torch.device(name)
    except (RuntimeError, ValueError):
        return events.Choice("Device", name)


_KINDS: dict[str, Callable[[ValueReader, Fields], events.Value]] = {
    "tensor": ValueReader._tensor,
    "module": ValueReader._module,
    "optimizer": ValueReader._optimizer,
    "object": ValueReader._object,
    "numbers": ValueReader._numbers,
    "map": ValueReader._map,
    "complex": ValueReader._complex,
    "listing": lambda reader, fields: events.Listing(fields.natural("id"), reader.items(fields, "items")),
    "tuple": lambda reader, fields: tuple(reader.items(fields, "items")),
    "real": lambda _, fields: float(fields.one_of("value", ("nan", "inf", "-inf"))),
    "enum": lambda _, fields: events.Choice(fields.get("type", str), fields.get("name", str)),
    "callback": lambda _, fields: events.Callback(fields.optional("key", str)),
    "slice": lambda _, fields: slice(*(fields.optional(name, int) for name in ("start", "stop", "step"))),
    "device": lambda _, fields: _device(fields),
    "disposed": lambda *_: events.Disposed.TENSOR,
    "ellipsis": lambda *_: Ellipsis,
}
