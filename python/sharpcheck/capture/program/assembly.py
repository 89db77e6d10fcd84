"""Makes an assembly that has already been built ready to run, with the dependencies that its build brings."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sharpcheck.capture.bridge import files
from sharpcheck.capture.program import captures, compiler, packages, toolchain
from sharpcheck.capture.program.built import Built
from sharpcheck.capture.program.dependencies import Dependencies, dependencies_of
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options, StrPath
from sharpcheck.model.report import Notice, NoticeKind, Repair
from sharpcheck.model.version import VERSION
from sharpcheck.system import installation, libraries, links
from sharpcheck.system.paths import absolute


@dataclass(frozen=True)
class AssemblyInfo:
    name: str
    has_entry_point: bool
    is_reference_only: bool
    framework: str | None
    references: list[str]


def info_of(dll: StrPath) -> AssemblyInfo:
    if not Path(dll).is_file():
        raise UsageError(f"there is no file {dll}. Check the path, or build the project first.")
    return AssemblyInfo(**compiler.ask("Assemblies.AssemblyInspector", str(Path(dll).absolute())))


def build(
    dll: StrPath, options: Options, folder: Path, *, absolute_names: bool = False, directory: Path | None = None
) -> Built:
    """It may be a library. The result stays valid for as long as `folder` exists and `fingerprint` is the same.

    Source files under the current folder are named relative to it, unless `absolute_names` is set. The search for
    nuget.config starts in `directory`, or else at the assembly.
    """
    path, info = absolute(dll), info_of(dll)
    _require_runnable(dll, info)
    found = dependencies_of(path)
    _require_fitting_package(found.versions.get("SharpCheck", VERSION))
    found.managed[info.name] = path
    found.managed |= {Path(each).stem: files.find_reference(Path(each)) for each in options.references}
    directory = directory or path.parent
    torchsharp, repairs = _torchsharp(found, options, directory)
    repairs += _replace_companions(found, options, directory)
    version = toolchain.version_of(torchsharp)
    request = {
        "app": {
            "assembly": str(path),
            "managed": {name: str(file) for name, file in found.managed.items()},
            "native": [str(file) for file in found.native.values()],
            "settings": found.settings,
        },
        "own": sorted(found.managed.keys() - found.packaged),
        "torchsharp": str(torchsharp.assembly),
        "tapped": options.oracle,
        "relative_to": None if absolute_names else str(Path.cwd()),
        "folder": str(folder),
    }
    answer = compiler.ask("Assemblies.AssemblyBuilder", request)
    _link_neighbours(path.parent, folder / "app")
    notices = tuple(_notices(dll, answer["has_symbols"], answer["without_source"])) if options.oracle else ()
    built = Built(
        os.fspath(dll), folder, torchsharp, version, (), answer["sources"], tuple(repairs), notices, assembly=path
    )
    return captures.chosen_for(built, options, directory, found.libtorch)


def fingerprint(dll: StrPath) -> tuple[object, ...]:
    """It changes when the assembly, or one beside it, is built again."""
    stats = ((path.name, path.stat()) for path in sorted(absolute(dll).parent.glob("*.dll")))
    return tuple((name, stat.st_mtime_ns, stat.st_size) for name, stat in stats)


def _require_runnable(dll: StrPath, info: AssemblyInfo) -> None:
    if info.is_reference_only:
        raise UsageError(f"{dll} is a reference assembly, which holds no code. Give the one under bin.")
    if (info.framework or "").startswith(".NETFramework"):
        raise UsageError(f"{dll} is built for the .NET Framework. Build it for net8.0 or later.")


def _require_fitting_package(version: str) -> None:
    """The program gets this installation's SharpCheck.dll, which has all that an older one has."""
    if installation.release_of(version) > installation.release_of(VERSION):
        raise UsageError(
            f"the program references SharpCheck {version}, and this is sharpcheck {VERSION}. Install the wheel of that "
            f"version, as `sharpcheck-record setup` of that version does, or reference SharpCheck {VERSION}."
        )


def _torchsharp(found: Dependencies, options: Options, directory: Path) -> tuple[files.TorchSharpFiles, list[Repair]]:
    named, asked = found.versions.get("TorchSharp"), toolchain.version_in(options.torchsharp)
    is_as_asked = named is not None and asked is not None and toolchain.are_same(named, asked)
    if "TorchSharp" in found.managed and (options.torchsharp is None or is_as_asked):
        return _own_torchsharp(found, directory)
    chosen = toolchain.find(options.torchsharp, directory)
    used = toolchain.version_of(chosen).version
    if named is None or toolchain.are_same(named.partition("-")[0], used):
        return chosen, []
    if options.torchsharp is None:
        raise UsageError(
            f"the program needs TorchSharp {named}, which is neither beside it nor in NuGet's cache. "
            "Run `dotnet restore` on its project, or name a build with --torchsharp."
        )
    risk = "A member that has changed will be missing, unless a project is given with a version"
    return chosen, [Repair(f"ran it on TorchSharp {used}, though it was compiled against {named}. {risk}")]


def _own_torchsharp(found: Dependencies, directory: Path) -> tuple[files.TorchSharpFiles, list[Repair]]:
    beside = files.find_torchsharp(found.managed["TorchSharp"])
    own = files.TorchSharpFiles(beside.assembly, found.native.get(libraries.file_name("LibTorchSharp"), beside.native))
    if not (info_of(own.assembly).framework or "").startswith(".NETStandard"):
        return own, []
    if "TorchSharp" not in found.versions:
        raise UsageError(
            "its own TorchSharp is built for .NET Standard, which loads only on Windows. "
            "Target net8.0, or name a build for it with --torchsharp."
        )
    # NuGet gives that build to an old target framework. The package's other one has all of its members.
    return toolchain.released(found.versions["TorchSharp"], directory), [_in_place_of_netstandard("TorchSharp")]


def _replace_companions(found: Dependencies, options: Options, directory: Path) -> list[Repair]:
    """Their builds for .NET Standard take `MathF` from a library of Windows."""
    given = {Path(each).stem for each in options.references}
    names = [
        name for name in ("TorchVision", "TorchAudio") if name in found.for_netstandard & found.versions.keys() - given
    ]
    for name in names:
        unpacked = packages.unpack(((name, f"[{found.versions[name]}]"),), directory, with_dependencies=False)
        found.managed |= {path.stem: path for path in unpacked if path.stem == name}
    return [_in_place_of_netstandard(name) for name in names]


def _in_place_of_netstandard(name: str) -> Repair:
    return Repair(f"took {name}'s build for .NET, since the one for .NET Standard works only on Windows")


def _notices(dll: StrPath, has_symbols: bool, without_source: list[str]) -> Iterator[Notice]:
    if not has_symbols:
        advice = "Keep the .pdb of the same build beside it, or give its project."
        yield Notice(
            NoticeKind.NO_SOURCE, os.fspath(dll), f"it has no portable symbols, so its calls have no lines. {advice}"
        )
    for file in without_source:
        loss = "so its lines are not quoted, and the arguments that it leaves out are not known"
        yield Notice(NoticeKind.NO_SOURCE, file, f"it is missing or has changed since the build, {loss}. Build again.")


def _link_neighbours(original: Path, woven: Path) -> None:
    """Code that is not woven sees where a woven assembly really is, and may look for files beside it."""
    for path in original.iterdir():
        if not (woven / path.name).exists() and not path.match(libraries.file_name("*")):
            links.make(woven / path.name, path, is_needed=False)
