"""Loads the native library against the libtorch of the installed torch, before torch looks for GPUs."""

import ctypes
import importlib
import importlib.util
import re
import runpy
import sys
from collections.abc import Callable
from importlib.abc import MetaPathFinder
from pathlib import Path

from sharpcheck.model.errors import InstallationError
from sharpcheck.system.installation import BUILT, LIBTORCH, REINSTALL, release_of, torch_command
from sharpcheck.system.libraries import file_name

_FIRST_NEW_ABI_ON_NUGET = (2, 2)


def built_library(name: str) -> Path:
    path = BUILT / file_name(name)
    if not path.exists():
        raise InstallationError(f"The library for virtual GPUs is missing: {path}. {REINSTALL}")
    return path


def library_for(libtorch: str, folder: Path | None = None) -> Path | None:
    """The virtual GPUs for a libtorch such as "2.1.0", or None if they are not built for it.

    One version can have either C++ ABI, which the libraries in `folder` tell. Without that, it is taken to be NuGet's.
    """
    name, series = file_name("sharpcheck_devices"), release_of(libtorch)
    builds = [
        path for path in (*BUILT.glob(name), *BUILT.glob(f"older/*/{name}")) if release_of(_built_for(path)) == series
    ]
    if not builds:
        return None
    has_new_abi = _has_new_abi(folder / file_name("c10")) if folder else series >= _FIRST_NEW_ABI_ON_NUGET
    return next((path for path in builds if _has_new_abi(path) == has_new_abi), None)


class Library:
    """The entry points of native/exports.cpp."""

    def __init__(self) -> None:
        self._path = built_library("sharpcheck_devices")
        self._torch_folder = _find_torch(self._path)

    def announce(self, count: int) -> None:
        """Import torch, and tell libtorch of the GPUs on the way."""

        def load() -> None:
            try:
                ctypes.CDLL(str(self._torch_folder / "lib" / file_name("torch_cpu")))
                self._library = ctypes.CDLL(str(self._path))
            except OSError as error:
                raise InstallationError(
                    f"The library for virtual GPUs does not load with the installed torch: {error}. {REINSTALL}"
                ) from error
            self._call("announce", ctypes.c_int(count))

        hook = _BeforeTorchExtension(load)
        sys.meta_path.insert(0, hook)
        try:
            importlib.import_module("torch")
        finally:
            sys.meta_path.remove(hook)

    def take_over(self) -> None:
        self._call("take_over")

    def set_default_generator(self, address: int) -> None:
        self._call("set_default_generator", ctypes.c_void_p(address))

    def seed_generators(self) -> None:
        self._call("seed_generators")

    def resize_storage(self, address: int, size: int) -> None:
        self._call("resize_storage", ctypes.c_void_p(address), ctypes.c_size_t(size), failure=RuntimeError)

    def memory_of(self, index: int) -> tuple[int, int]:
        """The bytes that are allocated on a GPU, and their peak."""
        use = (ctypes.c_int64 * 2)()
        self._library["sharpcheck_devices_memory"](index, use)
        return use[0], use[1]

    def reset_peak(self, index: int) -> None:
        self._library["sharpcheck_devices_reset_peak"](index)

    def _call(self, name: str, *arguments: object, failure: type[Exception] = InstallationError) -> None:
        function = self._library[f"sharpcheck_devices_{name}"]
        function.restype = ctypes.c_char_p
        if (error := function(*arguments)) is not None:
            raise failure(f"The virtual GPUs failed in {name}: {error.decode()}")


class _BeforeTorchExtension(MetaPathFinder):
    """By then torch has loaded what its libtorch needs, such as MKL or NVIDIA's libraries, wherever pip put them."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "torch._C":
            self._action()


def _built_for(library: Path) -> str:
    mark = re.search(rb"built for libtorch ([0-9.]+)", library.read_bytes())
    return mark[1].decode() if mark else LIBTORCH


def _has_new_abi(library: Path) -> bool:
    """Whether it has or needs c10::Error's constructor with the std::string of C++11."""
    return re.search(rb"_ZN3c105ErrorC[12]ENS_14SourceLocationENSt7__cxx11", library.read_bytes()) is not None


def _find_torch(library: Path) -> Path:
    """The folder of the torch package, if it is the version that the library was built for."""
    wanted = _built_for(library)
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise InstallationError(f"PyTorch is not installed. Run {torch_command(wanted)}.")
    folder = Path(spec.origin).parent
    found = runpy.run_path(str(folder / "version.py"))["__version__"]
    if release_of(found) != release_of(wanted):
        raise InstallationError(
            f"sharpcheck's virtual GPUs and its TorchSharp are built for libtorch {wanted}, and Python has {found}. "
            f"Run {torch_command(wanted)}."
        )
    return folder
