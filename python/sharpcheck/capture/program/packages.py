"""Gets NuGet packages. One that holds a libtorch is never fetched as a mere dependency of another."""

import functools
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, TypeAlias

from sharpcheck.capture.program import compiler, sdk
from sharpcheck.system import libraries, scratch

NATIVE = re.compile(r"libtorch($|[-.])|TorchSharp-(cpu|cuda|metal|mps|rocm)", re.IGNORECASE)
"""libtorch.py chooses what serves for these."""
_PROVIDED = rf"^(?:{NATIVE.pattern}|(?:TorchSharp|TorchVision|FSharp\.Core)$)"

Wanted: TypeAlias = tuple[str, str | None]
"""An id, and a version or a range of them. None is the newest."""


def unpack(
    wanted: tuple[Wanted, ...], directory: Path | None = None, *, with_dependencies: bool = True
) -> tuple[Path, ...]:
    """Their assemblies, in one folder that lasts as long as this process. Raises UsageError if one cannot be had."""
    directory = directory or Path.cwd()
    unpacked = _unpack(wanted, with_dependencies, directory)
    if not all(path.is_file() for path in unpacked):
        _unpack.cache_clear()
        return _unpack(wanted, with_dependencies, directory)
    return unpacked


def natives_at_hand(name: str, version: str, directory: Path) -> Path | None:
    """The folder of its libraries for this system, if the nuget.config for `directory` has it in its cache."""
    folder = _ask_installer(name, version, directory, fetch=False)
    return None if folder is None else _natives_in(folder)


def natives_of(name: str, version: str, directory: Path) -> Path:
    """The same, after fetching it if need be."""
    if (folder := natives_at_hand(name, version, directory)) is not None:
        return folder
    print(f"sharpcheck: fetching {name} {version} into NuGet's cache, once.", file=sys.stderr, flush=True)
    return _natives_in(_ask_installer(name, version, directory, fetch=True))


def _natives_in(package: str) -> Path:
    runtime = libraries.RUNTIME_IDENTIFIER
    own, for_any_processor = (Path(package, "runtimes", each, "native") for each in (runtime, runtime.split("-")[0]))
    return own if own.is_dir() else for_any_processor


def _ask_installer(name: str, version: str, directory: Path, *, fetch: bool) -> Any:
    request = {"id": name, "version": version, "fetch": fetch, "sdk": str(sdk.folder()), "directory": str(directory)}
    return compiler.ask("Packages.PackageInstaller", request)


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
