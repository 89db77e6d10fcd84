"""Reads and checks the entries."""

import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from sharpcheck.model.errors import InstallationError, UsageError
from sharpcheck.model.findings import Code, KnownDifference
from sharpcheck.report import validation
from sharpcheck.report.catalogue.entry import KINDS, Entry, Pattern, numbers_of

FOLDER_VARIABLE = "SHARPCHECK_CATALOGUE"
BUILT_IN = Path(__file__).parent / "entries"

_ID = re.compile(r"[a-z0-9]+(-[a-z0-9]+)+")
_PATTERN_KEYS = validation.keys_of(Pattern)

Table: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class _EntryFields:
    """The keys of an [[entry]], apart from those of its first pattern."""

    id: str
    title: str
    kind: str
    explanation: str
    advice: str
    shows: str
    workaround: str
    leads_to: tuple[Code, ...] = ()
    also: tuple[Table, ...] = ()
    after: str | None = None
    fixed_in: str | None = None


def load() -> Sequence[Entry]:
    """The entries in the folder that SHARPCHECK_CATALOGUE names, or else the built-in ones."""
    chosen = os.environ.get(FOLDER_VARIABLE)
    if not chosen:
        return load_built_in()
    try:
        return _read_folder(Path(chosen))
    except ValueError as error:
        raise UsageError(f"the catalogue cannot be used: {error}. Fix that, or unset {FOLDER_VARIABLE}.") from error


@cache
def load_built_in() -> Sequence[Entry]:
    try:
        return tuple(_read_folder(BUILT_IN))
    except ValueError as error:
        raise InstallationError(f"the catalogue is damaged: {error}. Fix that, or install again.") from error


def _read_folder(folder: Path) -> list[Entry]:
    try:
        paths = sorted(path for path in folder.iterdir() if path.suffix == ".toml" and not path.name.startswith("."))
    except OSError as error:
        raise ValueError(f"{folder} cannot be read as a folder: {error.strerror}") from error
    entries, homes = [], dict[str, Path]()
    for path in paths:
        for number, table in enumerate(_read_file(path), 1):
            try:
                entry = _entry(table)
            except ValueError as error:
                raise ValueError(f"{path}, entry {table.get('id', number)}: {error}") from error
            if entry.id in homes:
                raise ValueError(f"{path}: the id {entry.id} is already used in {homes[entry.id].name}")
            homes[entry.id] = path
            entries.append(entry)
    return entries


def _read_file(path: Path) -> list[Table]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        validation.refuse_unknown_keys(document, ["entry"])
    except (OSError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from error
    try:
        return validation.convert(document.get("entry", []), list[Table])
    except ValueError as error:
        raise ValueError(f"{path}: each entry must begin with [[entry]]") from error


def _entry(table: Table) -> Entry:
    validation.refuse_unknown_keys(table, [*validation.keys_of(_EntryFields), *_PATTERN_KEYS])
    given = validation.convert(table, _EntryFields)
    if empty := [key for key, value in vars(given).items() if isinstance(value, str) and not value.strip()]:
        raise ValueError(f'"{empty[0]}" is empty')
    known = KnownDifference(**{key: " ".join(table[key].split()) for key in validation.keys_of(KnownDifference)})
    if not _ID.fullmatch(known.id):
        raise ValueError('"id" must be two or more lower-case words joined by hyphens')
    if known.kind not in KINDS:
        raise ValueError(f'"kind" must be one of {", ".join(KINDS)}, not {known.kind!r}')
    for key in ("after", "fixed_in"):
        if key in table and not numbers_of(table[key]):
            raise ValueError(f'"{key}" must be a version of TorchSharp, such as "0.101.5"')
    if given.fixed_in:
        known = replace(known, advice=f"Upgrade TorchSharp: this is fixed in {given.fixed_in}. {known.advice}")
    for other in given.also:
        validation.refuse_unknown_keys(other, _PATTERN_KEYS)
    patterns = tuple(map(_pattern, (table, *given.also)))
    return Entry(
        known, patterns, given.leads_to, given.shows.strip(), given.workaround.strip(), given.after, given.fixed_in
    )


def _pattern(table: Table) -> Pattern:
    pattern = validation.convert(table, Pattern)
    if not pattern.codes or not pattern.calls:
        raise ValueError(f'"{"calls" if pattern.codes else "codes"}" is empty')
    try:
        for expression in pattern.program:
            re.compile(expression)
    except re.error as error:
        raise ValueError(f'"program" must hold regular expressions: {error}') from error
    return pattern
