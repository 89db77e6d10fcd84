"""Reads a program's text from a file or from standard input, as editors on any system save it."""

import codecs
import functools
import sys
from pathlib import Path

from sharpcheck.model.errors import UsageError

STANDARD_INPUT = "-"
# A notebook holds its pictures as well. The limit on the code in it is lower.
MOST_BYTES = 64 << 20

# UTF-32's mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_source(path: Path) -> str:
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give the .cs file of the program.")
    try:
        with path.open("rb") as file:
            return _decode(file.read(MOST_BYTES + 1), str(path))
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def read_standard_input() -> str:
    if sys.stdin is None or not hasattr(sys.stdin, "buffer"):
        raise UsageError("there is no standard input to read the program from. Give its file.")
    return _decode(_all_of(sys.stdin), "standard input")


@functools.cache
def _all_of(stream: object) -> bytes:
    """It can be read only once, and a program may be built twice."""
    return sys.stdin.buffer.read(MOST_BYTES + 1)


def _decode(data: bytes, name: str) -> str:
    if len(data) > MOST_BYTES:
        raise UsageError(f"{name} is larger than {MOST_BYTES >> 20} MB. Cut it down to the code.")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None) or _unmarked_utf16(data)
    try:
        text = data.decode(encoding) if encoding else _decode_unmarked(data)
    except UnicodeDecodeError as error:
        raise UsageError(f"{name} is not text ({error.reason} at byte {error.start}). Save it as UTF-8.") from error
    if "\0" in text:
        raise UsageError(f"{name} is not text, or is in an encoding that cannot be told. Save it as UTF-8.")
    return text


def _unmarked_utf16(data: bytes) -> str | None:
    """Code is mostly ASCII, which leaves every other byte zero."""
    for encoding, high, low in (("utf-16-le", data[1::2], data[::2]), ("utf-16-be", data[::2], data[1::2])):
        if high.count(0) > len(high) / 2 > low.count(0) and b"(" in low:
            return encoding
    return None


def _decode_unmarked(data: bytes) -> str:
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("cp1252")
