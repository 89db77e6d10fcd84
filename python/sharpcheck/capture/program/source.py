"""Reads a program's text from a file or from standard input."""

import functools
import json
import re
import sys
from pathlib import Path

from sharpcheck.model.errors import UsageError

STANDARD_INPUT = "-"
# A notebook holds its pictures as well. The limit on the code in it is lower.
MOST_BYTES = 64 << 20

_UNDECODED = re.compile("[\udc80-\udcff]")
REPLACEMENT = "\ufffd"


def decode(data: bytes) -> str:
    """Follows a byte-order mark. A byte that is not UTF-8 becomes a lone surrogate, as in a file name."""
    return data.decode(json.detect_encoding(data), "surrogateescape")


def with_replacements(text: str) -> str:
    """Each byte that was not UTF-8 becomes one character, so that lines and columns stay right."""
    return _UNDECODED.sub(REPLACEMENT, text)


def read_source(path: Path) -> str:
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give the .cs file of the program.")
    try:
        with path.open("rb") as file:
            return _checked_text(file.read(MOST_BYTES + 1), str(path))
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def read_standard_input() -> str:
    if sys.stdin is None or not hasattr(sys.stdin, "buffer"):
        raise UsageError("there is no standard input to read the program from. Give its file.")
    return _checked_text(_all_of(sys.stdin), "standard input")


@functools.cache
def _all_of(stream: object) -> bytes:
    """It can be read only once, and a program may be built twice."""
    return sys.stdin.buffer.read(MOST_BYTES + 1)


def _checked_text(data: bytes, name: str) -> str:
    if len(data) > MOST_BYTES:
        raise UsageError(f"{name} is larger than {MOST_BYTES >> 20} MB. Cut it down to the code.")
    try:
        text = decode(data)
    except UnicodeDecodeError as error:
        raise UsageError(f"{name} is not text ({error.reason} at byte {error.start}). Save it as UTF-8.") from error
    if "\0" in text:
        raise UsageError(f"{name} is not text (it has a zero byte). Save it as UTF-8.")
    return text
