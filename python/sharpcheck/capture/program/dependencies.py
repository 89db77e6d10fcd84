"""Finds the files that a built assembly depends on, as .NET's own host does from its deps.json."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from sharpcheck.capture.bridge import files
from sharpcheck.capture.program.libtorch import Brought
from sharpcheck.model.errors import UsageError
from sharpcheck.system import libraries

_BASE_FRAMEWORK = "Microsoft.NETCore.App"
_LIBTORCH = re.compile(r"(lib)?(torch|c10)(_\w+)?\.")
# Their packages copy them to the output, and deps.json does not list them.
_TEST_PLATFORM = re.compile(
    r"MSTest(Adapter)?\.(TestAdapter|TestFramework|Platform)|Microsoft\.(VisualStudio\.)?TestPlatform\.|NUnit3\.TestAdapter|nunit\.engine|testcentric\."
)


@dataclass
class Dependencies:
    managed: dict[str, Path] = field(default_factory=dict)
    """By simple name."""
    packaged: set[str] = field(default_factory=set)
    """The names in `managed` that are not the user's code."""
    native: dict[str, Path] = field(default_factory=dict)
    """By file name. A libtorch is never among them."""
    versions: dict[str, str] = field(default_factory=dict)
    """Of each package, by its name."""
    for_netstandard: set[str] = field(default_factory=set)
    """The assemblies that are their packages' builds for .NET Standard."""
    settings: dict[str, str] = field(default_factory=dict)
    libtorch: Brought = field(default_factory=Brought)
    caches: list[Path] = field(default_factory=list)
    """Where the files of packages are, if they are not beside the assembly."""


def dependencies_of(assembly: Path) -> Dependencies:
    found = Dependencies(caches=[Path(os.environ.get("NUGET_PACKAGES") or Path.home() / ".nuget" / "packages")])
    readers = {
        ".runtimeconfig.dev.json": _add_caches,
        ".deps.json": _add_listed,
        ".runtimeconfig.json": _add_configured,
    }
    for suffix, add in readers.items():
        path = assembly.with_suffix(suffix)
        try:
            if path.is_file():
                add(found, json.loads(path.read_text(encoding="utf-8-sig")), assembly.parent)
        except UsageError:
            raise
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UsageError(f"{path} cannot be read ({error}). Build the project again.") from error
    for path in sorted(assembly.parent.glob("*.dll")):
        found.managed.setdefault(path.stem, path)
    found.packaged.update(filter(_TEST_PLATFORM.match, found.managed))
    for path in sorted(assembly.parent.glob(libraries.file_name("*"))):
        found.native.setdefault(path.name, path)
    found.native = {name: path for name, path in found.native.items() if not _LIBTORCH.match(name)}
    return found


def _add_caches(found: Dependencies, configuration: dict[str, Any], _: Path) -> None:
    found.caches[:0] = map(Path, configuration.get("runtimeOptions", {}).get("additionalProbingPaths", []))


def _add_listed(found: Dependencies, manifest: dict[str, Any], folder: Path) -> None:
    for library, assets in manifest["targets"][manifest["runtimeTarget"]["name"]].items():
        described = manifest["libraries"][library]
        name, _, version = library.partition("/")
        found.versions |= {name: version} if described["type"] == "package" else {}
        is_libtorch = name.lower().startswith("libtorch-")
        found.libtorch.packages |= {name: version} if is_libtorch else {}
        natives = found.libtorch.files if is_libtorch else found.native
        for kind in ("runtime", "native"):
            for asset, local in _assets(assets, kind):
                places = (
                    folder / local,
                    *(each / described.get("path", library.lower()) / asset for each in found.caches),
                )
                path = next((place for place in places if place.is_file()), None)
                if kind == "native":
                    natives |= {asset.name: path} if path else {}
                elif path is not None:
                    found.managed[asset.stem] = path
                    if asset.parent.name.startswith("netstandard"):
                        found.for_netstandard.add(asset.stem)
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
