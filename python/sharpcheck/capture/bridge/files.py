"""Finds the built host, and the TorchSharp to run on."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from sharpcheck.model.errors import InstallationError, UsageError
from sharpcheck.system.installation import BUILT, REINSTALL
from sharpcheck.system.libraries import RUNTIME_IDENTIFIER, file_name

HOST = BUILT / "host"
_ASSEMBLY = "TorchSharp.dll"
_PROJECT = "src/TorchSharp/TorchSharp.csproj"
_NATIVE = file_name("LibTorchSharp")
INSTALLED_NATIVE = HOST.absolute() / _NATIVE
"""It stands for that of the installed TorchSharp. The pure wheel lacks the file, and takes it from NuGet."""


@dataclass(frozen=True)
class TorchSharpFiles:
    assembly: Path
    native: Path


@dataclass(frozen=True)
class TorchSharpBuild:
    version: str
    libtorch: str
    libtorch_package: str
    """The version of that libtorch on NuGet, such as 2.1.0.1."""


def find_dotnet() -> Path:
    """The same one that pythonnet will host."""
    root = os.environ.get("DOTNET_ROOT")
    found = shutil.which("dotnet", path=root or None)
    if found is None:
        place = f"in DOTNET_ROOT ({root})" if root else "on PATH"
        raise InstallationError(f"there is no dotnet {place}. Install .NET 10, and point DOTNET_ROOT at it.")
    return Path(found)


def built_file(path: Path) -> Path:
    if not path.is_file():
        raise InstallationError(f"{path} is missing. {REINSTALL}")
    return path


def find_torchsharp(choice: Path | None) -> TorchSharpFiles:
    """The user's build, given as a file, a folder or a checkout, or else the one that is installed."""
    if choice is None:
        return TorchSharpFiles(built_file(HOST / _ASSEMBLY), INSTALLED_NATIVE)
    assembly = choice / _ASSEMBLY if choice.is_dir() else choice
    if (choice / _PROJECT).is_file() and not assembly.is_file():
        assembly = _latest_build(choice)
    if not assembly.is_file():
        raise UsageError(
            f"--torchsharp: there is no {assembly}. Give a {_ASSEMBLY}, the folder that holds one, a checkout of "
            "TorchSharp that has been built, or a version such as 0.107.0."
        )
    assembly = assembly.absolute()
    beside = [assembly.parent / _NATIVE, assembly.parent / "runtimes" / RUNTIME_IDENTIFIER / "native" / _NATIVE]
    if output := _checkout_output(assembly):
        processor = RUNTIME_IDENTIFIER.partition("-")[2]
        beside.append(output.with_name(processor + output.suffix) / "Native" / _NATIVE)
    native = next((path for path in beside if path.is_file()), None)
    return TorchSharpFiles(assembly, native or INSTALLED_NATIVE)


def _latest_build(checkout: Path) -> Path:
    """Debug or Release, whichever was built last. The netstandard build lacks members that programs use."""
    builds = list(checkout.glob(f"bin/*/TorchSharp/net[0-9]*.[0-9]/{_ASSEMBLY}"))
    if not builds:
        raise UsageError(
            f"--torchsharp: the checkout {checkout} has not been built. "
            f"Run `dotnet build {_PROJECT} -p:SkipNative=true` there."
        )
    return max(builds, key=lambda path: path.stat().st_mtime_ns)


def _checkout_output(assembly: Path) -> Path | None:
    """The folder, such as bin/AnyCPU.Debug, that holds the output of each project of a checkout."""
    match assembly.parts:
        case (*_, "bin", _, "TorchSharp", _, _):
            return assembly.parents[2]
    return None


def find_reference(path: Path) -> Path:
    if not path.is_file():
        raise UsageError(f"--reference: there is no file {path}. Give the path of a .dll.")
    return path.absolute()


def companions(torchsharp: TorchSharpFiles) -> list[Path]:
    """The libraries that a program can use with no --reference. A build of TorchSharp may bring its own."""
    name = "TorchVision.dll"
    folder, output = torchsharp.assembly.parent, _checkout_output(torchsharp.assembly)
    places = (folder, *([output / "TorchVision" / folder.name] if output else []), HOST)
    return [place / name for place in places if (place / name).is_file()][:1]
