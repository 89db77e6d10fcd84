"""Reads JSON that anyone may have written. Whatever is not of the expected type raises Malformed."""

import json
import math
import reprlib
import textwrap
from collections.abc import Collection
from types import UnionType
from typing import Any, NoReturn, TypeAlias, TypeVar

import msgspec

from sharpcheck.capture.trace.format import MAX_JSON_BYTES, Malformed

Json: TypeAlias = dict[str, Any]
JsonType: TypeAlias = type | UnionType

_REQUIRED: Any = object()
_INTEGERS = range(-(1 << 63), 1 << 64)


def dump(fields: Json) -> bytes:
    text = json.dumps(fields, separators=(",", ":"), allow_nan=False).encode()
    _check_size(text)
    return text


def parse(text: bytes) -> "Fields":
    _check_size(text)
    try:
        return Fields(json.loads(text.decode(), parse_constant=_refuse_constant))
    except RecursionError:
        raise Malformed("its JSON is nested too deeply") from None
    except ValueError as error:
        raise Malformed(f"it is not JSON ({str(error)[:100]})") from None


Kind = TypeVar("Kind")


def converted(value: Any, kind: type[Kind]) -> Kind:
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Malformed(textwrap.shorten(str(error), 300)) from None


def checked(value: Any, kind: JsonType, name: str) -> Any:
    """JSON's true is no number, and a number has 64 bits."""
    fits = type(value) in getattr(kind, "__args__", (kind,))
    if fits and type(value) in (int, float):
        fits = value in _INTEGERS if type(value) is int else math.isfinite(value)
    if not fits:
        raise Malformed(f"`{name}` cannot be {reprlib.repr(value)}")
    return value


class Fields:
    """A JSON object. Names that nothing asks for are ignored, so that a later release can add some."""

    def __init__(self, value: Any, name: str = "the document") -> None:
        self._fields: Json = checked(value, dict, name)

    def __contains__(self, name: str) -> bool:
        return self._fields.get(name) is not None

    @property
    def document(self) -> Json:
        return self._fields

    def raw(self, name: str) -> Any:
        return self._fields.get(name)

    def get(self, name: str, kind: JsonType, default: Any = _REQUIRED) -> Any:
        if name in self._fields:
            return checked(self._fields[name], kind, name)
        if default is _REQUIRED:
            raise Malformed(f"`{name}` is missing")
        return default

    def optional(self, name: str, kind: type) -> Any:
        return self.get(name, kind | None, None)

    def flag(self, name: str) -> bool:
        return bool(self.get(name, bool, False))

    def natural(self, name: str, most: int = (1 << 63) - 1) -> int:
        number: int = self.get(name, int)
        if not 0 <= number <= most:
            raise Malformed(f"`{name}` must be from 0 to {most}, not {number}")
        return number

    def one_of(self, name: str, choices: Collection[str], default: str = _REQUIRED) -> Any:
        if (choice := self.get(name, str, default)) not in choices:
            raise Malformed(f"`{name}` cannot be {reprlib.repr(choice)}")
        return choice

    def list_of(self, name: str, kind: JsonType) -> list[Any]:
        return [checked(item, kind, name) for item in self.get(name, list, ())]

    def map_of(self, name: str, kind: JsonType) -> dict[str, Any]:
        return {key: checked(item, kind, name) for key, item in self.get(name, dict, {}).items()}

    def part(self, name: str) -> "Fields":
        return Fields(self.get(name, dict), name)

    def parts(self, name: str) -> list["Fields"]:
        return [Fields(item, name) for item in self.get(name, list, ())]


def without_defaults(**fields: Any) -> Json:
    """What is null, false or empty is left out."""
    return {name: value for name, value in fields.items() if value or type(value) is int}


def _check_size(text: bytes) -> None:
    if len(text) > MAX_JSON_BYTES:
        raise Malformed(f"a JSON document is over the limit of {MAX_JSON_BYTES >> 20} MiB")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no JSON number")
