"""Finds the files that a built assembly depends on, as .NET's own host does from its deps.json."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from sharpcheck.capture.bridge import files
from sharpcheck.model.errors import UsageError
from sharpcheck.system import libraries

_BASE_FRAMEWORK = "Microsoft.NETCore.App"
_LIBTORCH = re.compile(r"lib(torch|c10)(_\w+)?\.")


@dataclass
class Dependencies:
    managed: dict[str, Path] = field(default_factory=dict)
    """By simple name."""
    packaged: set[str] = field(default_factory=set)
    """The names in `managed` that are not the user's code."""
    native: dict[str, Path] = field(default_factory=dict)
    """By file name. A libtorch is never among them."""
    missing: dict[str, str] = field(default_factory=dict)
    """The package and version, such as TorchSharp/0.107.0, of each assembly that is listed and was not found."""
    for_netstandard: dict[str, str] = field(default_factory=dict)
    """The version of each package whose assembly is its build for .NET Standard."""
    settings: dict[str, str] = field(default_factory=dict)


def dependencies_of(assembly: Path) -> Dependencies:
    found = Dependencies()
    manifest, configuration = assembly.with_suffix(".deps.json"), assembly.with_suffix(".runtimeconfig.json")
    for path, add in ((manifest, _add_listed), (configuration, _add_configured)):
        try:
            if path.is_file():
                add(found, json.loads(path.read_text(encoding="utf-8-sig")), assembly.parent)
        except UsageError:
            raise
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UsageError(f"{path} cannot be read ({error}). Build the project again.") from error
    for path in sorted(assembly.parent.glob("*.dll")):
        found.managed.setdefault(path.stem, path)
    for path in sorted(assembly.parent.glob(libraries.file_name("*"))):
        found.native.setdefault(path.name, path)
    found.native = {name: path for name, path in found.native.items() if not _LIBTORCH.match(name)}
    return found


def _add_listed(found: Dependencies, manifest: dict[str, Any], folder: Path) -> None:
    cache = Path(os.environ.get("NUGET_PACKAGES") or Path.home() / ".nuget" / "packages")
    for library, assets in manifest["targets"][manifest["runtimeTarget"]["name"]].items():
        described = manifest["libraries"][library]
        for kind in ("runtime", "native"):
            for asset, local in _assets(assets, kind):
                places = (folder / local, cache / described.get("path", library.lower()) / asset)
                path = next((place for place in places if place.is_file()), None)
                if kind == "native":
                    found.native |= {asset.name: path} if path else {}
                elif path is None:
                    found.missing[asset.stem] = library
                else:
                    found.managed[asset.stem] = path
                    if asset.parent.name.startswith("netstandard"):
                        found.for_netstandard[asset.stem] = library.partition("/")[2]
                    found.packaged |= {asset.stem} if described["type"] in ("package", "runtimepack") else set()


def _assets(assets: dict[str, Any], kind: str) -> Iterator[tuple[PurePosixPath, str]]:
    """Each one's place in its package, and in the build's output. Those for the nearest platform replace all others."""
    platform = libraries.RUNTIME_IDENTIFIER
    system, processor = platform.split("-")
    targets = assets.get("runtimeTargets", {})
    for identifier in (platform, system, f"unix-{processor}", "unix", "any"):
        if chosen := [
            path for path, about in targets.items() if (about["rid"], about["assetType"]) == (identifier, kind)
        ]:
            yield from ((PurePosixPath(path), path) for path in chosen)
            return
    for path, about in assets.get(kind, {}).items():
        yield PurePosixPath(path), about.get("localPath", PurePosixPath(path).name)


def _add_configured(found: Dependencies, configuration: dict[str, Any], _: Path) -> None:
    options = configuration.get("runtimeOptions", {})
    for name, value in options.get("configProperties", {}).items():
        found.settings[name] = value if isinstance(value, str) else json.dumps(value)
    for name in {each["name"] for each in options.get("frameworks", [options.get("framework")]) if each}:
        if name != _BASE_FRAMEWORK:
            for path in _shared_framework(name).glob("*.dll"):
                found.managed.setdefault(path.stem, path)
                found.packaged.add(path.stem)


def _shared_framework(name: str) -> Path:
    root = Path(os.environ.get("DOTNET_ROOT") or files.find_dotnet().resolve().parent) / "shared" / name
    if not (versions := list(root.glob("[0-9]*"))):
        raise UsageError(f"the program needs the framework {name}, which is not in {root.parent}. Install it there.")
    return max(versions, key=lambda folder: [int(number) for number in re.findall(r"\d+", folder.name)[:3]])
