"""Reads and checks the entries."""

import os
import re
import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from sharpcheck.model.errors import InstallationError, UsageError
from sharpcheck.model.findings import Code, KnownDifference
from sharpcheck.report.catalogue.entry import KINDS, Entry, Pattern

FOLDER_VARIABLE = "SHARPCHECK_CATALOGUE"
BUILT_IN = Path(__file__).parent / "entries"

_ID = re.compile(r"[a-z0-9]+(-[a-z0-9]+)+")
_WILDCARD_KEYS = ("causes", "subjects", "torchsharp", "pytorch", "notes")
_PATTERN_KEYS = ("codes", "calls", *_WILDCARD_KEYS, "program", "from_step")
_ENTRY_KEYS = ("id", "title", "kind", "explanation", "advice", "shows", "workaround", "leads_to", "also")

type Table = dict[str, Any]


class _InvalidError(ValueError):
    pass


def load() -> Sequence[Entry]:
    """The entries in the folder that SHARPCHECK_CATALOGUE names, or else the built-in ones."""
    chosen = os.environ.get(FOLDER_VARIABLE)
    if not chosen:
        return load_built_in()
    try:
        return _read_folder(Path(chosen))
    except _InvalidError as error:
        raise UsageError(f"the catalogue cannot be used: {error}. Mend that, or unset {FOLDER_VARIABLE}.") from error


@cache
def load_built_in() -> Sequence[Entry]:
    try:
        return tuple(_read_folder(BUILT_IN))
    except _InvalidError as error:
        raise InstallationError(f"the catalogue is damaged: {error}. Mend that, or install again.") from error


def _read_folder(folder: Path) -> list[Entry]:
    try:
        paths = sorted(path for path in folder.iterdir() if path.suffix == ".toml" and not path.name.startswith("."))
    except OSError as error:
        raise _InvalidError(f"{folder} cannot be read as a folder: {error.strerror}") from error
    entries, homes = [], dict[str, Path]()
    for path in paths:
        for number, table in enumerate(_read_file(path), 1):
            try:
                entry = _entry(table)
            except _InvalidError as error:
                raise _InvalidError(f"{path}, entry {table.get('id', number)}: {error}") from error
            if entry.id in homes:
                raise _InvalidError(f"{path}: the id {entry.id} is already used in {homes[entry.id].name}")
            homes[entry.id] = path
            entries.append(entry)
    return entries


def _read_file(path: Path) -> list[Table]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _refuse_unknown(document, ("entry",))
        return _tables(document, "entry", "[[entry]]")
    except (OSError, ValueError) as error:
        raise _InvalidError(f"{path}: {error}") from error


def _entry(table: Table) -> Entry:
    _refuse_unknown(table, (*_ENTRY_KEYS, *_PATTERN_KEYS))
    prose = {key: " ".join(_text(table, key).split()) for key in ("id", "title", "kind", "explanation", "advice")}
    if not _ID.fullmatch(prose["id"]):
        raise _InvalidError("id must be two or more lower-case words joined by hyphens")
    if prose["kind"] not in KINDS:
        raise _InvalidError(f"kind must be one of {', '.join(KINDS)}, not {prose['kind']!r}")
    others = _tables(table, "also", "[[entry.also]]")
    for other in others:
        _refuse_unknown(other, _PATTERN_KEYS)
    return Entry(
        KnownDifference(**prose),
        tuple(_pattern(each) for each in (table, *others)),
        _codes(table, "leads_to"),
        _text(table, "shows"),
        _text(table, "workaround"),
    )


def _pattern(table: Table) -> Pattern:
    for key in ("codes", "calls"):
        if not _texts(table, key):
            raise _InvalidError(f"{key} is missing or empty")
    from_step = table.get("from_step", 0)
    if type(from_step) is not int:
        raise _InvalidError("from_step must be a whole number")
    try:
        program = tuple(re.compile(expression).pattern for expression in _texts(table, "program"))
    except re.error as error:
        raise _InvalidError(f"program must hold regular expressions: {error}") from error
    wildcards = {key: _texts(table, key) for key in _WILDCARD_KEYS}
    return Pattern(_codes(table, "codes"), _texts(table, "calls"), **wildcards, program=program, from_step=from_step)


def _codes(table: Table, key: str) -> tuple[Code, ...]:
    if unknown := [text for text in _texts(table, key) if text not in Code]:
        raise _InvalidError(f"{key} has {unknown[0]}, which is not a code")
    return tuple(Code(text) for text in _texts(table, key))


def _text(table: Table, key: str) -> str:
    value = table.get(key)
    if not isinstance(value, str) or not value.strip():
        raise _InvalidError(f"{key} is missing" if value is None else f"{key} must be a string that is not empty")
    return value.strip()


def _texts(table: Table, key: str) -> tuple[str, ...]:
    value = table.get(key, [])
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise _InvalidError(f"{key} must be a list of strings")
    return tuple(value)


def _tables(table: Table, key: str, header: str) -> list[Table]:
    value = table.get(key, [])
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise _InvalidError(f"each {key} must begin with {header}")
    return value


def _refuse_unknown(table: Table, known: tuple[str, ...]) -> None:
    if unknown := [key for key in table if key not in known]:
        raise _InvalidError(f"{unknown[0]} is not a key here; the keys are {', '.join(known)}")
