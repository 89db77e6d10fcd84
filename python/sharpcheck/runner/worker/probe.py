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
from sharpcheck.system.installation import REINSTALL, pythons_torch

OTHER_PACKAGES = (
    "filelock", "markdown-it-py", "msgspec", "numpy", "psutil", "pygments", "rich", "safetensors",
    "typing-extensions", "watchfiles",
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


def probe(device_choice: str, shared: Path | None) -> None:
    """`shared` is the TorchSharp to load into this process, if that capture can work."""
    _show("Python", f"{platform.python_version()} ({sys.executable})")
    if shared and device_choice != "real":
        with _checking("Virtual GPUs"):
            devices.install(int(device_choice))
    with _checking("PyTorch"):
        pythons_torch()
        import torch

        _show("PyTorch", str(torch.__version__))
        if shared:
            _probe_shared(files.find_torchsharp(shared))
    for package in OTHER_PACKAGES:
        if not importlib.util.find_spec(package.removesuffix("-py").replace("-", "_")):
            _show(package, f"not installed. Run `pip install {package}`.", is_fine=False)
    xla = "installed" if importlib.util.find_spec("torch_xla") else "not installed (optional)"
    _show("torch_xla", xla)


def _probe_shared(torchsharp: files.TorchSharpFiles) -> None:
    import torch

    from sharpcheck.capture.bridge.runtime import Runtime
    from sharpcheck.capture.bridge.tensor_views import load_tensor_views

    with _checking("Shared"):
        load_tensor_views()
        runtime = Runtime()
        runtime.load(torchsharp, ())
        if (seen := runtime.device_count()) != torch.cuda.device_count():
            raise InstallationError(
                f"TorchSharp sees {seen} GPUs and PyTorch {torch.cuda.device_count()}, so a second libtorch "
                "has been loaded. Take it off LD_LIBRARY_PATH."
            )
        _show("Shared", f"this capture works, on {runtime.version}")
    count = torch.cuda.device_count()
    if devices.installed_count() is not None:
        _show("Devices", f"cpu, and {count} virtual GPUs. `--devices real` shows the real ones")
    else:
        names = [f"cuda:{index} ({torch.cuda.get_device_name(index)})" for index in range(count)]
        _show("Devices", ", ".join(["cpu", *names]) if names else "cpu, and no real GPU (none is needed)")


if __name__ == "__main__":
    processes.leave_no_core_file()
    probe(sys.argv[1], Path(sys.argv[2]) if sys.argv[2] else None)
    os._exit(0)
