"""The TorchSharp and the libraries that a program is built against."""

import os
import re
from pathlib import Path

from sharpcheck.capture.bridge import files
from sharpcheck.capture.program import compiler, packages
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options, StrPath

_VERSION = re.compile(r"v?\d{1,9}(?:\.\d{1,9}){1,3}(?:-[\w.-]+)?", re.ASCII)
# The first release of TorchSharp for each libtorch that sharpcheck is tested with. It spares a useless download.
_FIRST_FOR_LIBTORCH = {"2.10.0": (0, 106)}


def find(choice: StrPath | None) -> files.TorchSharpFiles:
    """A NuGet version, a TorchSharp.dll, a folder that holds one, or a checkout that has been built."""
    if choice is None or not is_version(choice):
        return files.find_torchsharp(None if choice is None else Path(choice))
    try:
        return released(os.fspath(choice).removeprefix("v"))
    except UsageError as error:
        raise UsageError(f"--torchsharp: {error}") from error


def is_version(choice: StrPath | None) -> bool:
    """A folder that has a version for its name is still a folder."""
    return choice is not None and bool(_VERSION.fullmatch(os.fspath(choice))) and not Path(choice).exists()


def released(version: str) -> files.TorchSharpFiles:
    """Raises UsageError if it cannot be had, or does not fit Python's libtorch."""
    installed = files.find_torchsharp(None)
    if version_of(installed).version in (version, f"{version}.0"):
        return installed
    import importlib.metadata  # It is slow to import, and seldom needed.

    libtorch = ".".join(importlib.metadata.version("torch").partition("+")[0].split(".")[:3])
    first = _FIRST_FOR_LIBTORCH.get(libtorch, (0, 0))
    if (numbers := re.match(r"(\d+)\.(\d+)", version)) and tuple(map(int, numbers.groups())) < first:
        raise UsageError(
            f"TorchSharp {version} is built for an older libtorch than Python's, {libtorch}, which needs "
            f"{first[0]}.{first[1]}.0 or later."
        )
    exact = f"[{version}]" if _VERSION.fullmatch(version) else version
    unpacked = packages.unpack((("TorchSharp", exact),), with_dependencies=False)
    if not unpacked:
        raise UsageError(f"the package TorchSharp {version} holds no assembly for .NET 10.")
    found = files.find_torchsharp(unpacked[0].parent)
    if (build := version_of(found)).libtorch != libtorch:
        raise UsageError(f"TorchSharp {version} is built for libtorch {build.libtorch}, and Python has {libtorch}.")
    return found


def version_of(torchsharp: files.TorchSharpFiles) -> files.TorchSharpBuild:
    found = compiler.ask("Running.TorchSharpInspector", str(torchsharp.assembly))
    if found is None:
        raise UsageError(f"--torchsharp: {torchsharp.assembly} is not a build of TorchSharp. Give a TorchSharp.dll.")
    return files.TorchSharpBuild(**found)


def references_of(options: Options, torchsharp: files.TorchSharpFiles) -> tuple[str, ...]:
    given = [files.find_reference(Path(reference)) for reference in options.references]
    names = {path.name for path in given}
    return tuple(map(str, [*given, *(path for path in files.companions(torchsharp) if path.name not in names)]))
