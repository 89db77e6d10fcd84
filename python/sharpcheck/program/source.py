"""Reads a program's file, as editors on any system save it."""

import codecs
from pathlib import Path

from sharpcheck.errors import UsageError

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
    if path.suffix.lower() != ".cs":
        raise UsageError(f"{path} is not a .cs file. Give the program as one C# file.")
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    try:
        text = data.decode(encoding) if encoding else _decode_unmarked(data)
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not text ({error.reason} at byte {error.start}). Save it as UTF-8.") from error
    if "\0" in text:
        raise UsageError(f"{path} is not text, or is UTF-16 without a byte order mark. Save it as UTF-8.")
    return text


def _decode_unmarked(data: bytes) -> str:
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("cp1252")
