"""Refuses an option that would write over something that the user still needs."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from sharpcheck.capture.program import pasted, source
from sharpcheck.capture.trace.format import starts_like_a_trace
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options, StrPath
from sharpcheck.model.report import Verdict

_CODE_SUFFIX = re.compile(
    r"\.(?:cs|csx|fs|fsi|fsx|vb|py|ipynb|dib|(?:cs|fs|vb)proj|slnx?|props|targets|dll|pdb|so|dylib)"
)
_REPORT_SUFFIXES = (".json", ".sarif", ".xml", ".html", ".htm", ".txt", ".log")
_GLANCE_BYTES = 4096
_STANDARD_INPUT = 0
_REPORT_START = re.compile(
    rb'\{\s*"format": \d+,\s*"programs": \['
    rb'|\{\s*"\$schema": "[^"]*sarif[^"]*",.{0,200}"name": "sharpcheck"'
    rb'|<\?xml [^>]*>\s*<testsuites name="sharpcheck"'
    rb"|<!DOCTYPE html>.* - sharpcheck</title>",
    re.DOTALL,
)
_REPORT_END = re.compile(rf": (?:(?:{'|'.join(Verdict)})(?: \(.*\))?|\d+ tests?: .*)\.(?: .*)?\n\Z".encode())


def require_harmless(programs: Sequence[StrPath], options: Options, report: StrPath | None = None) -> None:
    """Before the run. `report` is the file of --output. A baseline that is updated must first read as one."""
    written = {"--output": report, "--trace": options.trace, "--baseline": options.update_baseline and options.baseline}
    for option, given in written.items():
        # A path that cannot be looked at is refused by whatever is to write it.
        with suppress(OSError):
            if given and (Path(given).is_file() or not Path(given).exists()):
                _require_unused(option, Path(given), programs, options)
    if report is not None and not _is_replaceable(Path(report), programs, options):
        raise UsageError(f"--output: {report} exists, and is not a report. Name another file, or remove it.")


def _require_unused(option: str, path: Path, programs: Sequence[StrPath], options: Options) -> None:
    own = {"--trace": "the trace", "--baseline": "the baseline"}.get(option)
    for role, other in _files_of(programs, options):
        if other is not None and role != own and _is_same(path, other):
            raise UsageError(f"{option}: {path} is also {role}, and would be lost. Name another file.")
    # Any other source file is refused for what it holds.
    if path.exists() and not path.stat().st_size and _is_code(path):
        raise UsageError(f"{option}: {path} is a source file, and would be lost. Name another file.")


def _files_of(programs: Sequence[StrPath], options: Options) -> Iterator[tuple[str, StrPath | int | None]]:
    yield from (("an input", each) for each in (*programs, *options.references, options.torchsharp) if each != "-")
    yield from (("an argument of the program", each) for each in options.arguments if os.path.isfile(each))  # noqa: PTH113
    yield "the original", options.against
    yield "the baseline", options.baseline
    yield "the trace", options.trace
    yield "standard input", _STANDARD_INPUT


def _is_same(path: Path, other: StrPath | int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.stat(other))  # noqa: PTH116
    except OSError:
        return not isinstance(other, int) and os.path.realpath(path) == os.path.realpath(other)


def _is_code(path: Path) -> bool:
    return any(_CODE_SUFFIX.fullmatch(each.suffix.lower()) for each in (path, path.resolve()))


def _is_replaceable(path: Path, programs: Sequence[StrPath], options: Options) -> bool:
    """An earlier report is. So is a file that is named like one, if it can be seen that the run does not use it."""
    if not path.is_file() or not (size := path.stat().st_size):
        return True
    with suppress(OSError, UsageError), path.open("rb") as file:
        start = file.read(_GLANCE_BYTES)
        if _is_code(path) or starts_like_a_trace(path) or b"sharpcheck_baseline" in start.replace(b"\0", b""):
            return False
        file.seek(max(0, size - _GLANCE_BYTES))
        if _REPORT_START.match(start) or _REPORT_END.search(file.read()):
            return True
        if path.resolve().suffix.lower() not in _REPORT_SUFFIXES or options.against or options.references:
            return False
        return not any(_may_use(Path(each), path) for each in programs)
    return False


def _may_use(program: Path, path: Path) -> bool:
    if program.suffix.lower() not in pasted.SUFFIXES:
        return not (program.is_file() and starts_like_a_trace(program))
    text = source.read_source(program)
    return any(each.stem in text for each in (path, path.resolve()))
