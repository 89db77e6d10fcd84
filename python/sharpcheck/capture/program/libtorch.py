"""Finds the libtorch on which a program runs in a process of its own."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from sharpcheck.capture.program import packages
from sharpcheck.capture.program.built import Built
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options
from sharpcheck.model.report import Repair
from sharpcheck.system import devices, installation
from sharpcheck.system.libraries import RUNTIME_IDENTIFIER, file_name

_CPU, _CUDA = file_name("torch_cpu"), file_name("torch_cuda")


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
        """They load the others."""
        return self.folder / _CPU, self.folder / file_name("torch")

    @property
    def has_cuda(self) -> bool:
        return (self.folder / _CUDA).is_file()

    @property
    def has_virtual_gpus(self) -> bool:
        return devices.library_for(self.version, self.folder) is not None


def chosen_for(built: Built, brought: Brought, options: Options, directory: Path) -> tuple[Libtorch, list[Repair]]:
    """The program's own, or else Python's, or else NuGet's, in the version that its TorchSharp is built for."""
    wanted, why = built.version.libtorch, _unfit(built, brought)
    if why is None and (folder := _own_folder(built, brought)):
        if _serves(own := Libtorch(folder, wanted), options):
            return own, []
        why = "since virtual GPUs run on the CPU. `--devices real` takes the one for CUDA"
    repairs = [Repair(f"took libtorch {wanted} for the CPU, {why}")] if why else []
    torch = installation.pythons_torch()
    if torch.version == wanted and _serves(pythons := Libtorch(torch.folder / "lib", wanted), options):
        return pythons, repairs
    return Libtorch(_from_nuget(built, directory), wanted), repairs


def _serves(libtorch: Libtorch, options: Options) -> bool:
    """CUDA's library would claim the devices that the virtual GPUs stand for."""
    return options.devices == "real" or not (libtorch.has_cuda and libtorch.has_virtual_gpus)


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
        (gathered / name).symlink_to(path)
    return gathered


def _from_nuget(built: Built, directory: Path) -> Path:
    name, version = f"libtorch-cpu-{RUNTIME_IDENTIFIER}", built.version.libtorch_package
    if (folder := packages.installed(name, version, directory)) is None:
        print(f"sharpcheck: fetching {name} {version} into NuGet's cache, once.", file=sys.stderr, flush=True)
        try:
            folder = packages.install(name, version, directory)
        except UsageError as error:
            raise UsageError(f"TorchSharp {built.version.version} needs its libtorch, and {error}") from error
    return folder / "runtimes" / RUNTIME_IDENTIFIER / "native"
