"""Finds the libtorch on which a program runs in a process of its own."""

from dataclasses import dataclass, field
from pathlib import Path

from sharpcheck.capture.bridge.files import TorchSharpBuild
from sharpcheck.capture.program import packages
from sharpcheck.capture.program.built import Built
from sharpcheck.model.errors import UsageError
from sharpcheck.model.report import Repair
from sharpcheck.system import devices, installation, links
from sharpcheck.system.libraries import RUNTIME_IDENTIFIER, file_name

_CPU, _CUDA = file_name("torch_cpu"), file_name("torch_cuda")
_PACKAGE = f"libtorch-cpu-{RUNTIME_IDENTIFIER}"


@dataclass
class Brought:
    """The libtorch that a program's own build names."""

    packages: dict[str, str] = field(default_factory=dict)
    """The version of each, whichever platform it is for."""
    files: dict[str, Path] = field(default_factory=dict)
    """What they hold for this platform, by name. Their own build step has joined the files that come in fragments."""

    @property
    def has_cuda(self) -> bool:
        return _CUDA in self.files


@dataclass(frozen=True)
class Libtorch:
    folder: Path
    version: str

    @property
    def libraries(self) -> tuple[Path, ...]:
        """In the order of loading. On macOS they name each other by folders of the machine that built them."""
        paths = (self.folder / file_name(name) for name in ("omp", "c10", "torch_cpu", "torch_cuda", "torch"))
        return tuple(path for path in paths if path.name == _CPU or path.is_file())

    @property
    def has_virtual_gpus(self) -> bool:
        return devices.library_for(self.version, self.folder) is not None


def chosen_for(built: Built, brought: Brought, directory: Path) -> tuple[Libtorch, list[Repair]]:
    """The program's own, or else Python's, or else NuGet's, in the version that its TorchSharp is built for."""
    wanted, why = built.version.libtorch, _unfit(built, brought)
    folder = (None if why else _own_folder(built, brought)) or at_hand(built.version, directory)
    repairs = [Repair(f"took libtorch {wanted}, {why}")] if why else []
    return Libtorch(folder or _fetched(built.version, directory), wanted), repairs


def at_hand(build: TorchSharpBuild, directory: Path) -> Path | None:
    """The folder of one that need not be fetched."""
    # conda's torch for Windows keeps its libraries elsewhere.
    if (torch := installation.pythons_torch()).version == build.libtorch and (torch.folder / "lib" / _CPU).is_file():
        return torch.folder / "lib"
    return packages.natives_at_hand(_PACKAGE, build.libtorch_package, directory)


def _unfit(built: Built, brought: Brought) -> str | None:
    """Why the packages that the program names cannot be used."""
    for name, version in brought.packages.items():
        if version.split(".")[:3] != built.version.libtorch.split("."):
            return f"since TorchSharp {built.version.version} is not built for {name} {version}"
    if brought.packages and _CPU not in brought.files:
        return f"since no library for {RUNTIME_IDENTIFIER} was found in {min(brought.packages, key=len)}"
    return None


def _own_folder(built: Built, brought: Brought) -> Path | None:
    if not brought.files:
        beside = built.torchsharp.native.parent
        return beside if (beside / _CPU).is_file() else None
    if len({path.parent for path in brought.files.values()}) == 1:
        return brought.files[_CPU].parent
    # The one for CUDA is spread over several packages, and each library looks for the others beside itself.
    (gathered := built.folder / "libtorch").mkdir()
    for name, path in brought.files.items():
        links.make(gathered / name, path)
    return gathered


def _fetched(build: TorchSharpBuild, directory: Path) -> Path:
    try:
        return packages.natives_of(_PACKAGE, build.libtorch_package, directory)
    except UsageError as error:
        raise UsageError(f"TorchSharp {build.version} needs its libtorch, and {error}") from error
