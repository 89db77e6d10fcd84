"""Loads the native library against the libtorch of the installed torch, without importing torch."""

import ctypes
import importlib.util
from pathlib import Path

from sharpcheck.errors import InstallationError

_PATH = Path(__file__).parent.parent / "_built" / "libsharpcheck_devices.so"


class Library:
    """The entry points of native/exports.cpp."""

    def __init__(self) -> None:
        if not _PATH.exists():
            raise InstallationError(f"The library for virtual GPUs is missing: {_PATH}. Run `pixi run build`.")
        try:
            _load_libtorch()
            self._library = ctypes.CDLL(str(_PATH))
        except OSError as error:
            raise InstallationError(
                f"The library for virtual GPUs does not load with the installed torch: {error}. Run `pixi run build`."
            ) from error

    def announce(self, count: int) -> None:
        self._call("announce", ctypes.c_int(count))

    def take_over(self) -> None:
        self._call("take_over")

    def set_default_generator(self, address: int) -> None:
        self._call("set_default_generator", ctypes.c_void_p(address))

    def resize_storage(self, address: int, size: int) -> None:
        self._call("resize_storage", ctypes.c_void_p(address), ctypes.c_size_t(size), failure=RuntimeError)

    def _call(self, name: str, *arguments: object, failure: type[Exception] = InstallationError) -> None:
        function = self._library[f"sharpcheck_devices_{name}"]
        function.restype = ctypes.c_char_p
        if (error := function(*arguments)) is not None:
            raise failure(f"The virtual GPUs failed in {name}: {error.decode()}")


def _load_libtorch() -> None:
    """Load it by path, so that the library binds to it and not to the copy that it was built against."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise InstallationError("PyTorch is not installed. Run `pixi install`.")
    folder = Path(spec.origin).parent / "lib"
    # As torch itself does: MKL and OpenMP need their symbols to be global.
    ctypes.CDLL(str(folder / "libtorch_global_deps.so"), mode=ctypes.RTLD_GLOBAL)
    ctypes.CDLL(str(folder / "libtorch_cpu.so"))
