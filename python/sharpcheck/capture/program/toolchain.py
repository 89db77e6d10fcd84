"""The TorchSharp and the libraries that a program is built against."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sharpcheck.capture.bridge import files
from sharpcheck.capture.program import compiler, packages
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options, StrPath
from sharpcheck.model.report import Repair
from sharpcheck.system import installation, links
from sharpcheck.system.libraries import RUNTIME_IDENTIFIER, SKIA_PACKAGE

_VERSION = re.compile(r"v?\d{1,9}(?:\.\d{1,9}){1,3}(?:-[\w.-]+)?", re.ASCII)
_OLDEST_MINOR = 100
_USES_SKIA = re.compile(r"Skia|tensorboard")


def find(choice: StrPath | None, directory: Path | None = None) -> files.TorchSharpFiles:
    """A NuGet version, a TorchSharp.dll, a folder that holds one, or a checkout that has been built.

    The search for nuget.config starts in `directory`, or else in the current folder.
    """
    if (version := version_in(choice)) is None:
        return files.find_torchsharp(None if choice is None else Path(choice))
    try:
        return released(version, directory)
    except UsageError as error:
        raise UsageError(f"--torchsharp: {error}") from error


def version_in(choice: StrPath | None) -> str | None:
    """None unless it is one. A folder that has a version for its name is still a folder."""
    if choice is None or not _VERSION.fullmatch(os.fspath(choice)) or Path(choice).exists():
        return None
    return os.fspath(choice).removeprefix("v")


def are_same(version: str, other: str) -> bool:
    """As NuGet has it, for which 0.107 is 0.107.0."""
    return len({re.sub(r"(\.0)+(?=-|$)", "", each.lower()) for each in (version, other)}) == 1


def released(version: str, directory: Path | None = None) -> files.TorchSharpFiles:
    """With the TorchVision of the same version beside it, if there is one. Raises UsageError if it cannot be had."""
    installed = files.find_torchsharp(None)
    if are_same(version_of(installed).version, version):
        return installed
    if (numbers := re.match(r"0\.(\d+)", version)) and int(numbers[1]) < _OLDEST_MINOR:
        raise UsageError(f"TorchSharp {version} is older than 0.{_OLDEST_MINOR}, the first that can be checked.")
    exact = f"[{version}]" if _VERSION.fullmatch(version) else version
    unpacked = packages.unpack((("TorchSharp", exact),), directory, with_dependencies=False)
    if not unpacked:
        raise UsageError(f"the package TorchSharp {version} holds no assembly for .NET 10.")
    found = files.find_torchsharp(unpacked[0].parent)
    if not (vision := found.assembly.with_name("TorchVision.dll")).exists():
        with suppress(UsageError, IndexError):
            wanted = ("TorchVision", exact if exact != version else f"[{version_of(found).version}]")
            links.make(vision, packages.unpack((wanted,), directory, with_dependencies=False)[0])
    return found


def with_own_native(torchsharp: files.TorchSharpFiles, directory: Path) -> tuple[files.TorchSharpFiles, list[Repair]]:
    """For a build that has no native library, and so was given the installed one. Their functions may differ."""
    if torchsharp.native != files.INSTALLED_NATIVE:
        return torchsharp, []
    installed = files.find_torchsharp(None)
    build, theirs = version_of(torchsharp), version_of(installed)
    lack = f"TorchSharp {build.version} has no {installed.native.name} beside it"
    if build.libtorch == theirs.libtorch:
        if not installed.native.is_file():
            torchsharp = replace(torchsharp, native=_released_native(theirs.version, directory))
        taken = Repair(f"took the native library of TorchSharp {theirs.version}, since {lack}")
        return torchsharp, [] if build == theirs else [taken]
    try:
        release = released(build.version, directory)
        if release.native == torchsharp.native or version_of(release).libtorch != build.libtorch:
            raise UsageError(f"its release has none for libtorch {build.libtorch}.")
    except UsageError as error:
        raise UsageError(f"{lack}, and {error} Or build it, and put it beside {torchsharp.assembly}.") from error
    return replace(torchsharp, native=release.native), []


def _released_native(version: str, directory: Path) -> Path:
    native = packages.natives_of("TorchSharp", version, directory) / files.INSTALLED_NATIVE.name
    if not native.is_file():
        raise UsageError(
            f"TorchSharp {version} has no native library for {RUNTIME_IDENTIFIER}. Name a build with --torchsharp."
        )
    return native


def skia_for(sources: Iterable[str], directory: Path) -> list[Path]:
    """The library with which TorchSharp handles images, if a single file may need it and the wheel lacks it."""
    if not installation.is_pure() or not any(map(_USES_SKIA.search, sources)):
        return []
    [version] = set(re.findall(rb'"SkiaSharp/([^"]+)"', (files.HOST / "SharpCheck.Host.deps.json").read_bytes()))
    return list(packages.natives_of(SKIA_PACKAGE, version.decode(), directory).glob("libSkiaSharp.*"))


def version_of(torchsharp: files.TorchSharpFiles) -> files.TorchSharpBuild:
    found = compiler.ask("Running.TorchSharpInspector", str(torchsharp.assembly))
    if found is None:
        raise UsageError(f"--torchsharp: {torchsharp.assembly} is not a build of TorchSharp. Give a TorchSharp.dll.")
    return files.TorchSharpBuild(**found)


def references_of(options: Options, torchsharp: files.TorchSharpFiles) -> tuple[str, ...]:
    given = [files.find_reference(Path(reference)) for reference in options.references]
    names = {path.name for path in given}
    return tuple(map(str, [*given, *(path for path in files.companions(torchsharp) if path.name not in names)]))
