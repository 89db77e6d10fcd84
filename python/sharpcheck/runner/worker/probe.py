"""Loads all that a worker does, in the same order, and prints one JSON line for each thing that it finds."""

import importlib.util
import json
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sharpcheck.capture.bridge import files
from sharpcheck.model.errors import InstallationError, SharpcheckError
from sharpcheck.system import devices, processes
from sharpcheck.system.installation import LIBTORCH, REINSTALL, torch_command

OTHER_PACKAGES = (
    "filelock", "markdown-it-py", "msgspec", "numpy", "psutil", "pygments", "rich", "safetensors", "watchfiles",
)  # fmt: skip
"""The dependencies in pyproject.toml that have no check of their own. A checkout has no metadata to read them from."""


def _show(name: str, text: str, is_fine: bool = True) -> None:
    print(json.dumps([name, is_fine, text]), flush=True)


@contextmanager
def _checking(name: str) -> Iterator[None]:
    try:
        yield
    except SharpcheckError as error:
        _show(name, " ".join(str(error).split("\n")), is_fine=False)
    except (ImportError, OSError) as error:
        _show(name, f"{error}. {REINSTALL}", is_fine=False)


def probe(device_choice: str, torchsharp: Path | None) -> None:
    _show("Python", f"{platform.python_version()} ({sys.executable})")
    if device_choice != "real" and importlib.util.find_spec("torch"):
        with _checking("Virtual GPUs"):
            devices.install(int(device_choice))
    with _checking("PyTorch"):
        import torch

        _show("PyTorch", str(torch.__version__))
        _probe_dotnet(torchsharp)
    for package in OTHER_PACKAGES:
        if not importlib.util.find_spec(package.removesuffix("-py").replace("-", "_")):
            _show(package, f"not installed. Run `pip install {package}`.", is_fine=False)
    xla = "installed" if importlib.util.find_spec("torch_xla") else "not installed (optional)"
    _show("torch_xla", xla)


def _probe_dotnet(torchsharp: Path | None) -> None:
    import torch

    from sharpcheck.capture.bridge.runtime import Runtime, libtorch_version
    from sharpcheck.capture.bridge.tensor_views import load_tensor_views

    with _checking("Bridge"):
        try:
            load_tensor_views()
        except ImportError as error:
            if libtorch_version() == LIBTORCH:
                raise
            raise InstallationError(f"it does not load with this torch. Run {torch_command(LIBTORCH)}.") from error
    with _checking(".NET"):
        runtime = Runtime()
        _show(".NET", runtime.version.removeprefix(".NET "))
        with _checking("TorchSharp"):
            found = files.find_torchsharp(torchsharp)
            build = runtime.inspect(found)
            _show("TorchSharp", f"{build.version} ({found.assembly})")
            with _checking("libtorch"):
                runtime.load(found, build, ())
                _show("libtorch", f"{libtorch_version()} in Python, {build.libtorch} wanted by TorchSharp")
                if (seen := runtime.device_count()) != torch.cuda.device_count():
                    raise InstallationError(
                        f"TorchSharp sees {seen} GPUs and PyTorch {torch.cuda.device_count()}, so a second libtorch "
                        "has been loaded. Take it off LD_LIBRARY_PATH."
                    )
    count = torch.cuda.device_count()
    if devices.installed_count() is not None:
        _show("Devices", f"cpu, and {count} virtual GPUs. `--devices real` shows the real ones")
    else:
        names = [f"cuda:{index} ({torch.cuda.get_device_name(index)})" for index in range(count)]
        _show("Devices", ", ".join(["cpu", *names]) if names else "cpu, and no real GPU (none is needed)")


if __name__ == "__main__":
    processes.tie_to_parent()
    probe(sys.argv[1], Path(sys.argv[2]) if sys.argv[2] else None)
    os._exit(0)
