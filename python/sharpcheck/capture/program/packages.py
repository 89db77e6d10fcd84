"""Gets managed NuGet packages. The host never asks a feed for one that holds a libtorch."""

import functools
import re
import tempfile
from pathlib import Path

from sharpcheck.capture.program import compiler, sdk
from sharpcheck.system import libraries, scratch

NATIVE = re.compile(r"libtorch($|[-.])|TorchSharp-(cpu|cuda|metal|mps|rocm)", re.IGNORECASE)
"""Python's libtorch serves for these."""
_PROVIDED = rf"^(?:{NATIVE.pattern}|(?:TorchSharp|TorchVision|FSharp\.Core)$)"

type Wanted = tuple[str, str | None]
"""An id, and a version or a range of them. None is the newest."""


def unpack(wanted: tuple[Wanted, ...], *, with_dependencies: bool = True) -> tuple[Path, ...]:
    """Their assemblies, in one folder that lasts as long as this process. Raises UsageError if one cannot be had."""
    unpacked = _unpack(wanted, with_dependencies, Path.cwd())
    if not all(path.is_file() for path in unpacked):
        _unpack.cache_clear()
        return _unpack(wanted, with_dependencies, Path.cwd())
    return unpacked


@functools.cache
def _unpack(wanted: tuple[Wanted, ...], with_dependencies: bool, directory: Path) -> tuple[Path, ...]:
    request = {
        "wanted": [{"id": name, "version": version} for name, version in wanted],
        "skipped": _PROVIDED if with_dependencies else "",
        "runtime": libraries.RUNTIME_IDENTIFIER,
        "sdk": str(sdk.folder()),
        "directory": str(directory),
        "folder": tempfile.mkdtemp(dir=scratch.root()),
    }
    answer = compiler.ask("Packages.PackageService", request)
    return tuple(map(Path, answer["assemblies"]))
