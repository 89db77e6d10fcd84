"""A baseline as bytes. docs/reference/accepting.md describes the format."""

import json
from dataclasses import asdict
from typing import Any, TypeAlias

from sharpcheck.model.findings import Code
from sharpcheck.report import validation
from sharpcheck.report.accepting.comments import UNCHECKED
from sharpcheck.report.accepting.entries import BaselineEntry

VERSION = 1

_VERSION_KEY = "sharpcheck_baseline"
_REQUIRED = ("code", "call", "statement")
_BLANK = asdict(BaselineEntry("", "", ""))

Programs: TypeAlias = dict[str, list[BaselineEntry]]


class DamagedError(ValueError):
    """The message says what is wrong, and where."""


class NewerError(ValueError):
    """The message is the file's version."""


def encode(programs: Programs) -> bytes:
    listed = {name: [_fields(entry) for entry in entries] for name, entries in sorted(programs.items()) if entries}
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
    if unknown := document.keys() - {_VERSION_KEY, "programs"}:
        raise DamagedError(f'it has the field "{min(unknown)}", and may only have {_VERSION_KEY} and programs')
    programs = document.get("programs")
    if not isinstance(programs, dict) or not all(isinstance(entries, list) for entries in programs.values()):
        raise DamagedError('"programs" must be an object with a list of entries for each program')
    return {
        name: [_entry(entry, f"entry {number} of {name}") for number, entry in enumerate(entries, 1)]
        for name, entries in programs.items()
    }


def _fields(entry: BaselineEntry) -> dict[str, Any]:
    return {name: value for name, value in asdict(entry).items() if name in _REQUIRED or value != _BLANK[name]}


def _parse(data: bytes) -> object:
    if not data.strip():
        raise DamagedError("it is empty")
    try:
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


def _entry(given: object, where: str) -> BaselineEntry:
    try:
        fields = validation.convert(given, dict[str, Any])
        # An update would drop an unknown key.
        validation.refuse_unknown_keys(fields, _BLANK)
        entry = validation.convert({name: value for name, value in fields.items() if value is not None}, BaselineEntry)
    except ValueError as error:
        raise DamagedError(f"in {where}, {error}") from error
    if entry.code != UNCHECKED and entry.code not in Code:
        raise DamagedError(f'{where} has the code "{entry.code}", which this sharpcheck does not know')
    return entry
