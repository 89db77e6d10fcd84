"""Finds the built host, and the TorchSharp to run on."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from sharpcheck.errors import InstallationError, UsageError

BUILT = Path(__file__).parent.parent / "_built"
HOST = BUILT / "host"
_ASSEMBLY = "TorchSharp.dll"
_NATIVE = "libLibTorchSharp.so"


@dataclass(frozen=True)
class TorchSharpFiles:
    assembly: Path
    native: Path


@dataclass(frozen=True)
class TorchSharpBuild:
    version: str
    libtorch: str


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
        raise InstallationError(f"{path} has not been built. Run `pixi run build` in sharpcheck's folder.")
    return path


def find_torchsharp(choice: Path | None) -> TorchSharpFiles:
    """The user's build, given as a file or a folder, or else the one that came from NuGet."""
    if choice is None:
        return TorchSharpFiles(built_file(HOST / _ASSEMBLY), built_file(HOST / _NATIVE))
    assembly = choice / _ASSEMBLY if choice.is_dir() else choice
    if not assembly.is_file():
        raise UsageError(f"--torchsharp: there is no {assembly}. Give a {_ASSEMBLY}, or the folder that holds one.")
    beside = (assembly.parent / _NATIVE, assembly.parent / "runtimes" / "linux-x64" / "native" / _NATIVE)
    native = next((path for path in beside if path.is_file()), None)
    return TorchSharpFiles(assembly.absolute(), (native or built_file(HOST / _NATIVE)).absolute())


def find_reference(path: Path) -> Path:
    if not path.is_file():
        raise UsageError(f"--reference: there is no file {path}. Give the path of a .dll.")
    return path.absolute()


def companions(torchsharp: TorchSharpFiles) -> list[Path]:
    """The libraries that a program can use with no --reference. A build of TorchSharp may bring its own."""
    name = "TorchVision.dll"
    return [path for path in (torchsharp.assembly.parent / name, HOST / name) if path.is_file()][:1]
