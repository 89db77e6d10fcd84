"""Builds a project with `dotnet build`, and leaves its folder as it is."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from sharpcheck.capture.bridge import files
from sharpcheck.capture.program import project_cache, toolchain
from sharpcheck.capture.program.built import RefusedError, naming_version
from sharpcheck.capture.program.project_errors import problems_in, sources_of
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options, StrPath
from sharpcheck.model.report import Problem
from sharpcheck.system import libraries, processes
from sharpcheck.system.libraries import RUNTIME_IDENTIFIER
from sharpcheck.system.paths import absolute

SUFFIXES = (".csproj", ".fsproj", ".vbproj")
SOLUTIONS = (".sln", ".slnx", ".slnf")

_HOSTED_MAJOR = 10
_OWN_PLATFORM = r"(?:-windows[\d.]*)?" if RUNTIME_IDENTIFIER.startswith("win") else ""
_RUNNABLE_FRAMEWORK = re.compile(rf"(net|netcoreapp|netstandard)(\d+)\.(\d+){_OWN_PLATFORM}")
_BEFORE_NET8 = re.compile(r"net[5-7]\.0|netcoreapp.*")
_NO_SDK = "SDK was not found"
_MOST_LISTED = 10
_HERE = Path(__file__).parent
_SETTINGS = {
    "DOTNET_CLI_UI_LANGUAGE": "en",
    "DOTNET_NOLOGO": "1",
    "DOTNET_CLI_USE_MSBUILD_SERVER": "0",
    "MSBUILDDISABLENODEREUSE": "1",
    "MSBUILDTERMINALLOGGER": "off",
    "SharpCheckSystem": libraries.SYSTEM,
    "SharpCheckCudaBundle": libraries.CUDA_BUNDLE,
    # Unlike a property on the command line, these can be added to by the project and the SDK.
    "CustomAfterDirectoryBuildProps": str(_HERE / "project.props"),
    "CustomBeforeMicrosoftCommonTargets": str(_HERE / "project.targets"),
}
_PROPERTIES = {
    "DebugType": "portable",
    "DebugSymbols": "true",
    "PathMap": "",
    "DeterministicSourcePaths": "false",
    "CopyLocalLockFileAssemblies": "true",
    # It names NuGet's cache, in which the libtorch stays.
    "GenerateRuntimeConfigDevFile": "true",
    "GeneratePackageOnBuild": "false",
    "UseSharedCompilation": "false",
}


def project_in(given: StrPath) -> Path:
    """The project file that the user means by a path, which may be a folder."""
    path = Path(given)
    if path.suffix.lower() in SOLUTIONS and not path.is_dir():
        listed = _listed(list(projects_under(path.parent)))
        raise UsageError(f"{path} is a solution, and this takes one program. Give its project{listed}.")
    if not path.is_dir():
        if not path.is_file():
            raise UsageError(f"there is no file {path}. Check the path.")
        return path
    found = list(projects_under(path))
    if not found:
        raise UsageError(f"there is no project in the folder {path}. Give a .csproj, an .fsproj, a .dll or a .cs file.")
    if len(found) > 1:
        raise UsageError(f"{path} holds {len(found)} projects. Give those to check{_listed(found)}.")
    return found[0]


def build(project: Path, chosen: dict[str, str] | None = None) -> Path:
    """Returns its assembly, which is in a cache, so that the next build is incremental. Errors raise RefusedError.

    `chosen` is from `chosen_properties`.
    """
    project, chosen = absolute(project), chosen or {}
    return project_cache.build_in_cache(project, "".join(chosen.values()), partial(_build, project, chosen))


def chosen_properties(options: Options) -> dict[str, str]:
    """What the options change in a project, and in those that it references."""
    chosen = {}
    if version := toolchain.version_in(options.torchsharp):
        chosen["SharpCheckTorchSharp"] = version
        chosen |= {"SharpCheckRealDevices": str(options.devices == "real"), "RestoreLockedMode": "false"}
    if options.solution is not None:
        file = absolute(options.solution)
        chosen |= {"SolutionDir": f"{_escaped(file.parent)}/", "SolutionName": _escaped(file.stem)}
    return chosen


def restores(path: Path, chosen: dict[str, str], artifacts: Path) -> bool:
    """Whether the restore of a project or a solution succeeds."""
    path = absolute(path)
    return _dotnet(path, ["restore", *_arguments(path, chosen, artifacts), "--disable-build-servers"])[0] == 0


def foreign_packages(assembly: Path) -> list[str]:
    """Those that its build has left out, since they hold a libtorch for another system."""
    lists = assembly.parents[3].glob("obj/*/*.foreign")
    return sorted({name for path in lists for name in path.read_text(encoding="utf-8-sig").split()})


def run_settings(project: Path, assembly: Path) -> Path | None:
    """The file that `dotnet test` would take for the project, of which project.targets has left word."""
    note = assembly.parents[3] / "obj" / project.stem / "settings.txt"
    named = note.read_text(encoding="utf-8-sig").strip() if note.is_file() else ""
    return project.absolute().parent / named.replace("\\", "/") if named else None


def _arguments(path: Path, chosen: dict[str, str], artifacts: Path) -> list[str]:
    properties = _PROPERTIES | chosen | {"ArtifactsPath": _escaped(artifacts), "UseArtifactsOutput": "true"}
    return [str(path), *(f"-property:{name}={value}" for name, value in properties.items())]


def _build(project: Path, chosen: dict[str, str], artifacts: Path) -> Path:
    common = _arguments(project, chosen, artifacts)
    asked = "-getProperty:TargetFramework,TargetFrameworks,UsingMicrosoftNETSdk"
    about = _properties(project, ["msbuild", *common, asked])
    if about["UsingMicrosoftNETSdk"] != "true":
        raise UsageError('this project is not in the format of the .NET SDK. Give it Sdk="Microsoft.NET.Sdk".')
    framework = _chosen_framework(about["TargetFramework"] or about["TargetFrameworks"])
    common += ["--framework", framework] if framework and not about["TargetFramework"] else []
    try:
        built = _properties(
            project, ["build", *common, "--disable-build-servers", "-target:Build", "-getProperty:TargetPath,OutDir"]
        )
    except RefusedError as error:
        if "SharpCheckTorchSharp" not in chosen:
            raise
        *problems, last = naming_version(error.problems, chosen["SharpCheckTorchSharp"])
        if framework and _BEFORE_NET8.fullmatch(framework):
            note = f"For {framework}, NuGet may take the build for .NET Standard, which lacks members. Try net8.0."
            last = replace(last, notes=(*last.notes, note))
        raise RefusedError([*problems, last], error.sources) from None
    return Path(built["TargetPath"])


def projects_under(folder: Path) -> Iterator[Path]:
    """Those nearest to it. A project's own folder is not searched for more."""
    for parent, folders, names in os.walk(folder):
        here = [Path(parent, name) for name in sorted(names) if Path(name).suffix.lower() in SUFFIXES]
        yield from here
        folders[:] = sorted(name for name in folders if not here and name[0] != "." and name != "node_modules")


def _listed(projects: Sequence[Path]) -> str:
    names = [*map(str, projects[:_MOST_LISTED]), *(["..."] if len(projects) > _MOST_LISTED else [])]
    return f": {', '.join(names)}" if names else ""


def _chosen_framework(listed: str) -> str | None:
    """The newest that the hosted .NET can run. With none listed, the build itself says what is wrong."""
    names = [name.strip() for name in listed.split(";") if name.strip()]
    ranked = [
        ((found[1] != "netstandard", int(found[2]), int(found[3])), name)
        for name in names
        if (found := _RUNNABLE_FRAMEWORK.fullmatch(name.lower())) and int(found[2]) <= _HOSTED_MAJOR
    ]
    if names and not ranked:
        raise UsageError(
            f"the project targets {', '.join(names)}, which cannot run here. Add a target framework from net8.0 to "
            f"net{_HOSTED_MAJOR}.0, without the name of a platform."
        )
    return max(ranked)[1] if ranked else None


def _escaped(path: StrPath) -> str:
    return re.sub(r"""[%;,$@'"*?]""", lambda found: f"%{ord(found[0]):02X}", str(path))


def _dotnet(project: Path, arguments: Sequence[str]) -> tuple[int, str, str]:
    """The SDK that a global.json asks for may belong to another dotnet."""
    for dotnet in _dotnets():
        exit_code, output, errors = _run([dotnet, *arguments], project.parent)
        if _NO_SDK not in errors and "No .NET SDKs" not in output + errors:
            return exit_code, output, errors
    wanted = re.search(r"Requested SDK version: (.*)\s+global.json file: (.*)", errors)
    raise UsageError(
        f"{wanted[2]} asks for version {wanted[1]} of the .NET SDK. Install it, or allow a later one there "
        'with "rollForward".'
        if wanted
        else "a project is built with the .NET SDK, and only a runtime was found. Install the SDK, or give a .dll."
    )


def _properties(project: Path, arguments: Sequence[str]) -> dict[str, str]:
    """What MSBuild prints for -getProperty."""
    exit_code, output, errors = _dotnet(project, arguments)
    if exit_code == 0 and (answer := re.search(r'^\{\s*"Properties".*^\}', output, re.MULTILINE | re.DOTALL)):
        return dict(json.loads(answer[0])["Properties"])
    said = f"{errors}\n{output}".strip()
    problems = problems_in(said, project) or [
        Problem(f"dotnet ended with {processes.describe_exit(exit_code)}.\n{said}")
    ]
    raise RefusedError(problems, sources_of(problems))


def _dotnets() -> list[Path]:
    on_path = (shutil.which("dotnet", path=folder) for folder in os.get_exec_path())
    return list(dict.fromkeys(Path(each).resolve() for each in (files.find_dotnet(), *on_path) if each))


def _run(command: Sequence[Path | str], folder: Path) -> tuple[int, str, str]:
    process = processes.start_dotnet(command, folder, **_SETTINGS)
    output, errors = process.output()
    return process.returncode, output.decode(errors="replace"), errors.decode(errors="replace")
