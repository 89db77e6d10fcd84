"""Reads and checks `--against` and `--map`."""

import os
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sharpcheck.model.errors import UsageError


@dataclass(frozen=True)
class MapEntry:
    """Paths of modules or parameters. Several on one side are the parts of what the other side has fused."""

    text: str
    port: tuple[str, ...]
    original: tuple[str, ...]


def check(against: str | os.PathLike[str] | None, entries: Sequence[str], ranks: int | None) -> None:
    map_entries(entries)
    if against is None:
        if entries:
            raise UsageError("--map pairs a port's names with those of its original. Name that file with --against.")
    elif ranks is not None:
        raise UsageError("the original runs in one process, so --against cannot be used with --ranks.")
    else:
        read_original(Path(against))


def read_original(path: Path) -> str:
    if path.suffix == ".ipynb":
        raise UsageError(f"--against: {path} is a notebook. Save it as a Python script, and name that.")
    try:
        with tokenize.open(path) as file:
            source = file.read()
        compile(source, path, "exec", dont_inherit=True)
    except OSError as error:
        raise UsageError(f"--against: {path} cannot be read: {error.strerror}. Name a Python script.") from error
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"--against: {path} is not a Python script: {error}.") from error
    return source


def map_entries(entries: Sequence[str]) -> list[MapEntry]:
    if isinstance(entries, str) or not all(isinstance(entry, str) for entry in entries):
        raise UsageError(f"map must be a list of strings such as 'head=fc', not {entries!r}")
    return [_map_entry(text.strip()) for entry in entries for text in entry.split(",")]


def _map_entry(text: str) -> MapEntry:
    sides = [tuple(name.strip() for name in side.split("+")) for side in text.split("=")]
    if len(sides) != 2 or not all(sides[0] + sides[1]) or min(map(len, sides)) > 1:
        raise UsageError(f"--map takes PORT=ORIGINAL, such as head=fc or qkv=query+key+value, not {text!r}.")
    return MapEntry(text, *sides)
