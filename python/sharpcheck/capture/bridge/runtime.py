"""Starts .NET in this process, and calls the host. Import torch first: TorchSharp binds to the libtorch it finds."""

import importlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch

from sharpcheck.capture.bridge import files
from sharpcheck.capture.decoding import ending_in
from sharpcheck.model.errors import InstallationError
from sharpcheck.model.events import Ending
from sharpcheck.system import libraries, processes
from sharpcheck.system.devices import pointers


def preload() -> None:
    """Before any fork: the loader parses C declarations as it is imported. `Runtime` reports what is missing."""
    with suppress(Exception):
        importlib.import_module("pythonnet")
        importlib.import_module("clr_loader.hostfxr")


class Runtime:
    """The .NET runtime. A process can have one, and it runs one program."""

    def __init__(self) -> None:
        host = files.built_file(files.HOST / "SharpCheck.Host.dll")
        try:
            import pythonnet
        except ImportError as error:
            raise InstallationError("pythonnet is not installed. Run `pip install pythonnet`.") from error
        ours = {name: value for name, value in processes.RUNS_A_PROGRAM.items() if name not in os.environ}
        os.environ.update(ours)
        try:
            pythonnet.load("coreclr", runtime_config=str(host.with_suffix(".runtimeconfig.json")))
        except RuntimeError as error:
            raise InstallationError(
                f".NET 10 could not be started ({error.__cause__ or error}). "
                "Install .NET 10, and put `dotnet` on PATH or point DOTNET_ROOT at it."
            ) from error
        finally:
            for name in ours:
                del os.environ[name]
        from System.Reflection import Assembly

        self._api = Assembly.LoadFrom(str(host)).GetType("SharpCheck.Host.HostApi")

    @property
    def version(self) -> str:
        return str(self._invoke("RuntimeVersion"))

    def warm_up(self) -> None:
        from System import Action, Int32, Int64, String

        # pythonnet wraps each type when it is first used.
        Action[String](print), Int32(0), Int64(0)
        self._invoke("WarmUp")
        self.take_environment()

    def load(self, torchsharp: files.TorchSharpFiles, references: Sequence[str]) -> None:
        try:
            native = pointers.guarded(libraries.load_torchsharp(torchsharp.native))
            self._invoke("LoadTorchSharp", str(torchsharp.assembly), str(native), list(references))
        except Exception as error:
            reason = str(getattr(error, "InnerException", None) or error).partition("\n   at ")[0]
            advice = (
                "It needs a newer libstdc++ than the system's: use Ubuntu 22.04, Debian 12 or later, or conda."
                if "GLIBCXX" in reason
                else f"It must be built for Linux x64 and libtorch {torch.__version__}."
            )
            raise InstallationError(f"{torchsharp.native} could not be loaded. {advice}\n{reason}") from error

    def device_count(self) -> int:
        return int(self._invoke("DeviceCount"))

    def join(self, rank: int, local_rank: int, world_size: int, serve: Callable[[str, Any], str | None]) -> None:
        """Give SharpCheck.Distributed its job. `serve` may be given a delegate to call."""
        from System import Func, Int32, String

        self._invoke("Join", *map(Int32, (rank, local_rank, world_size)), Func[String, Func[String], String](serve))

    def locate_elements_with(self, locator: int) -> None:
        from System import Int64

        self._invoke("LocateElementsWith", Int64(locator))

    def leave_breadcrumbs(self, place_address: int, file_address: int, file_size: int) -> None:
        from System import Int32, Int64

        self._invoke("LeaveBreadcrumbs", Int64(place_address), Int64(file_address), Int32(file_size))

    def take_environment(self) -> None:
        self._invoke("SetEnvironment", list(os.environ), list(os.environ.values()))

    def has_left_threads(self) -> bool:
        return bool(self._invoke("HasLeftThreads"))

    def position(self) -> tuple[str, int, int]:
        """The file, line and column from which the program last called out."""
        file, line, column = str(self._invoke("Position")).rsplit("\n", 2)
        return file, int(line), int(column)

    def run(
        self,
        folder: Path,
        arguments: Sequence[str],
        entry: tuple[str, str] | None,
        listener: int,
        ended: Callable[[Ending], None],
    ) -> None:
        """Run a woven program. `ended` must leave the process: unloading .NET can deadlock with the GIL."""
        from System import Action, Int64, String

        callbacks = (Int64(listener), Action[String](lambda text: ended(ending_in(text))))
        self._invoke("Run", str(folder), list(arguments), *(entry or (None, None)), *callbacks)

    def _invoke(self, name: str, *arguments: object) -> Any:
        from System import Array, Object, String

        converted = [Array[String](each) if isinstance(each, list) else each for each in arguments]
        return self._api.GetMethod(name).Invoke(None, Array[Object](converted))


@cache
def started() -> Runtime:
    return Runtime()
