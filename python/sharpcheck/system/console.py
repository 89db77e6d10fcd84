"""This process's own standard output and error."""

import io
import os
import sys

from sharpcheck.system import windows


def is_interactive() -> bool:
    """Whether standard error is a terminal that can erase a line."""
    if sys.platform == "win32":
        return sys.stderr.isatty() and windows.allow_escapes(2)
    return sys.stderr.isatty() and os.environ.get("TERM", "dumb") not in ("dumb", "unknown")


def allow_any_text() -> None:
    """Windows would write to a file or a pipe in a code page, though reports and a program's output are in UTF-8."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8" if sys.platform == "win32" else None, errors="backslashreplace")
