"""Finds the .NET SDK, whose F# compiler and NuGet client are used as they are."""

import re
from pathlib import Path

from sharpcheck.capture.bridge import files
from sharpcheck.model.errors import InstallationError

_MAJOR = 10


def folder() -> Path:
    return _newest("sdk", "packages and F# need the .NET SDK")


def reference_assemblies() -> list[Path]:
    pack = _newest("packs/Microsoft.NETCore.App.Ref", "F# needs the .NET SDK's reference assemblies")
    return sorted(pack.glob("ref/*/*.dll"))


def _newest(place: str, need: str) -> Path:
    parent = files.find_dotnet().resolve().parent / place
    if not (versions := [path for path in parent.glob(f"{_MAJOR}.*") if any(path.iterdir())]):
        raise InstallationError(f"{need}, and {parent} has no version {_MAJOR}. Install the .NET {_MAJOR} SDK.")
    return max(versions, key=lambda path: [int(number) for number in re.findall(r"\d+", path.name)[:3]])
