"""Reads the errors that MSBuild has printed."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sharpcheck.capture.program import source
from sharpcheck.model.report import Problem

_ERROR = re.compile(
    r"\s*(?P<origin>.*?)(?:\((?P<line>\d+)(?:,(?P<column>\d+))?[-,\d]*\))?\s*: "
    r"(?:\w+ )?error ?(?P<code>[A-Z]+\d+)?\s*: "
    r"(?P<message>.*?)(?: \[[^\[\]]*proj(?:::[^\[\]]*)?\])?"
)
# The F# compiler puts this in the place of line breaks.
_FLATTENED_BREAK = "\x1d"


def problems_in(output: str, project: Path) -> list[Problem]:
    """Each is given once, though MSBuild repeats them."""
    found = (_ERROR.fullmatch(line.rstrip()) for line in output.split("\n"))
    return list(dict.fromkeys(_problem(error, project) for error in found if error))


def sources_of(problems: Sequence[Problem]) -> dict[str, str]:
    sources = {}
    for file in {problem.file for problem in problems if problem.file and problem.line}:
        with suppress(OSError, UnicodeDecodeError):
            sources[file] = source.with_replacements(source.decode(Path(file).read_bytes()))
    return sources


def _problem(error: re.Match[str], project: Path) -> Problem:
    message = error["message"].replace(_FLATTENED_BREAK, "\n").strip()
    origin = Path(os.path.normpath(project.parent / error["origin"]))
    if not os.path.isfile(origin):  # noqa: PTH113
        # It is the name of a tool, such as CSC.
        return Problem(message, code=error["code"])
    name = origin.relative_to(Path.cwd()) if origin.is_relative_to(Path.cwd()) else origin
    line, column = (int(number) if number else None for number in (error["line"], error["column"]))
    return Problem(message, line, column, error["code"], file=str(name))
