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
from sharpcheck.system import libraries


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
    path, info = _absolute(dll), info_of(dll)
    _require_runnable(dll, info)
    found = dependencies_of(path)
    found.managed[info.name] = path
    found.managed |= {Path(each).stem: files.find_reference(Path(each)) for each in options.references}
    torchsharp, replaced = _torchsharp(found, options), _replace_companions(found, options)
    if options.torchsharp is None and _is_netstandard(torchsharp):
        torchsharp, replaced = _in_place_of_netstandard(torchsharp, found), ["TorchSharp", *replaced]
    why = "since the one for .NET Standard works only on Windows"
    repairs = tuple(Repair(f"took {name}'s build for .NET 8, {why}") for name in replaced)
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
    built = Built(os.fspath(dll), folder, torchsharp, version, (), answer["sources"], repairs, notices, assembly=path)
    return captures.chosen_for(built, options, directory or path.parent, found.libtorch)


def fingerprint(dll: StrPath) -> tuple[object, ...]:
    """It changes when the assembly, or one beside it, is built again."""
    stats = ((path.name, path.stat()) for path in sorted(_absolute(dll).parent.glob("*.dll")))
    return tuple((name, stat.st_mtime_ns, stat.st_size) for name, stat in stats)


def _absolute(path: StrPath) -> Path:
    """Without following links, as .NET reads paths."""
    return Path(os.path.normpath(Path(path).absolute()))


def _require_runnable(dll: StrPath, info: AssemblyInfo) -> None:
    if info.is_reference_only:
        raise UsageError(f"{dll} is a reference assembly, which holds no code. Give the one under bin.")
    if (info.framework or "").startswith(".NETFramework"):
        raise UsageError(f"{dll} is built for the .NET Framework. Build it for net8.0 or later.")


def _torchsharp(found: Dependencies, options: Options) -> files.TorchSharpFiles:
    chosen = toolchain.find(options.torchsharp)
    if options.torchsharp is not None:
        return chosen
    if "TorchSharp" in found.managed:
        native = found.native.get(libraries.file_name("LibTorchSharp"))
        beside = files.find_torchsharp(found.managed["TorchSharp"])
        return files.TorchSharpFiles(beside.assembly, native or beside.native)
    wanted = found.missing.get("TorchSharp", "").partition("/")[2]
    if wanted and wanted != toolchain.version_of(chosen).version:
        raise UsageError(
            f"the program needs TorchSharp {wanted}, which is neither beside it nor in NuGet's cache. "
            "Run `dotnet restore` on its project, or name a build with --torchsharp."
        )
    return chosen


def _is_netstandard(torchsharp: files.TorchSharpFiles) -> bool:
    return (info_of(torchsharp.assembly).framework or "").startswith(".NETStandard")


def _in_place_of_netstandard(torchsharp: files.TorchSharpFiles, found: Dependencies) -> files.TorchSharpFiles:
    """NuGet gives that build to a target before net8.0. The package's other one has all of its members."""
    if "TorchSharp" not in found.packaged:
        raise UsageError(
            "its own TorchSharp is built for .NET Standard, which loads only on Windows. "
            "Target net8.0, or name a build for it with --torchsharp."
        )
    return toolchain.released(toolchain.version_of(torchsharp).version)


def _replace_companions(found: Dependencies, options: Options) -> list[str]:
    """Their builds for .NET Standard take `MathF` from a library of Windows."""
    given = {Path(each).stem for each in options.references}
    names = [name for name in ("TorchVision", "TorchAudio") if name in found.for_netstandard.keys() - given]
    for name in names:
        unpacked = packages.unpack(((name, f"[{found.for_netstandard[name]}]"),), with_dependencies=False)
        found.managed |= {path.stem: path for path in unpacked if path.stem == name}
    return names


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
            (woven / path.name).symlink_to(path)
