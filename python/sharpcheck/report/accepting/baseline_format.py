"""A baseline as bytes. docs/accepting.md describes the format."""

import json
from dataclasses import asdict
from typing import Any

from sharpcheck.model.findings import Code
from sharpcheck.report.accepting.comments import UNCHECKED
from sharpcheck.report.accepting.marks import Mark

VERSION = 1

_VERSION_KEY = "sharpcheck_baseline"
_REQUIRED = ("code", "call", "statement")
_TYPES = {
    "code": str,
    "call": str,
    "statement": str,
    "cause": str,
    "subjects": list,
    "repeat": int,
    "file": str,
    "test": str,
    "reason": str,
}
_TYPE_NAMES = {str: "a string", list: "a list of strings", int: "a whole number"}
_BLANK = asdict(Mark("", "", ""))

type Programs = dict[str, list[Mark]]


class DamagedError(ValueError):
    """The message says what is wrong, and where."""


class NewerError(ValueError):
    """The message is the file's version."""


def encode(programs: Programs) -> bytes:
    listed = {name: [_fields(mark) for mark in marks] for name, marks in sorted(programs.items()) if marks}
    text = json.dumps({_VERSION_KEY: VERSION, "programs": listed}, indent=2, ensure_ascii=False)
    # A lone surrogate, as in a file name that is not UTF-8, becomes its JSON escape.
    return f"{text}\n".encode(errors="backslashreplace")


def decode(data: bytes) -> Programs:
    document = _parse(data)
    if not isinstance(document, dict) or _VERSION_KEY not in document:
        raise DamagedError(f'it has no "{_VERSION_KEY}" field, so it is not a baseline')
    version = document[_VERSION_KEY]
    if type(version) is int and version > VERSION:
        raise NewerError(version)
    if isinstance(version, bool) or version != VERSION:
        raise DamagedError(f'"{_VERSION_KEY}" must be the number {VERSION}, not {json.dumps(version)}')
    _refuse_unknown(document, (_VERSION_KEY, "programs"), "it")
    programs = document.get("programs")
    if not isinstance(programs, dict) or not all(isinstance(entries, list) for entries in programs.values()):
        raise DamagedError('"programs" must be an object with a list of entries for each program')
    return {
        name: [_mark(entry, f"entry {number} of {name}") for number, entry in enumerate(entries, 1)]
        for name, entries in programs.items()
    }


def _fields(mark: Mark) -> dict[str, Any]:
    return {name: value for name, value in asdict(mark).items() if name in _REQUIRED or value != _BLANK[name]}


def _parse(data: bytes) -> object:
    if not data.strip():
        raise DamagedError("it is empty")
    try:
        # Given bytes, json detects UTF-16 and byte order marks.
        return json.loads(data, object_pairs_hook=_without_duplicates)
    except UnicodeDecodeError as error:
        raise DamagedError(f"it is not UTF-8 ({error.reason} at byte {error.start})") from error
    except json.JSONDecodeError as error:
        what = "has a merge conflict" if "\n<<<<<<<" in f"\n{error.doc}" else f"is not JSON: {error.msg}"
        raise DamagedError(f"it {what} (line {error.lineno}, column {error.colno})") from error
    except RecursionError as error:
        raise DamagedError("it is nested too deeply to be a baseline") from error
    except DamagedError:
        raise
    except ValueError as error:
        raise DamagedError("it has a number with thousands of digits") from error


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise DamagedError(f'it has "{key}" twice in one object')
        fields[key] = value
    return fields


def _mark(entry: object, where: str) -> Mark:
    if not isinstance(entry, dict):
        raise DamagedError(f"{where} is not an object")
    _refuse_unknown(entry, tuple(_TYPES), where)
    fields: dict[str, Any] = {name: value for name, value in entry.items() if value is not None}
    if missing := [name for name in _REQUIRED if name not in fields]:
        raise DamagedError(f'{where} has no "{missing[0]}"')
    if isinstance(repeat := fields.get("repeat"), float) and repeat.is_integer():
        fields["repeat"] = int(repeat)
    for name, value in fields.items():
        parts = value if isinstance(value, list) else []
        if type(value) is not _TYPES[name] or not all(isinstance(part, str) for part in parts):
            raise DamagedError(f'"{name}" in {where} must be {_TYPE_NAMES[_TYPES[name]]}')
    if fields["code"] != UNCHECKED and fields["code"] not in Code:
        raise DamagedError(f'{where} has the code "{fields["code"]}", which this sharpcheck does not know')
    return Mark(subjects=tuple(fields.pop("subjects", ())), **fields)


def _refuse_unknown(fields: dict[str, Any], known: tuple[str, ...], where: str) -> None:
    """An update would drop such a field."""
    if unknown := [name for name in fields if name not in known]:
        raise DamagedError(f'{where} has the field "{unknown[0]}", which is none of {", ".join(known)}')
