"""Keeps C# from reading or writing a virtual GPU's memory through a pointer. See native/device_pointers.cpp."""

import ctypes
import threading
from collections.abc import Callable
from pathlib import Path

from sharpcheck.system.devices import installed_count
from sharpcheck.system.devices._library import built_library

TOUCHED_EXIT_CODE = 86
"""How a program in a process of its own ends when it uses a GPU's memory."""

_guard: ctypes.CDLL | None = None


def library() -> Path:
    """It serves every TorchSharp and every libtorch."""
    return built_library("sharpcheck_pointers")


def guarded(torchsharp: Path) -> Path:
    """The library for .NET to call in place of TorchSharp's native one. That one must be loaded already."""
    global _guard
    if not installed_count():
        return torchsharp
    path = library()
    _guard = ctypes.CDLL(str(path))
    return path


def when_used(end_process: Callable[[], object]) -> None:
    """`end_process` is called on a thread of its own. The one that has used a GPU's memory never goes on."""
    if (guard := _guard) is None:
        return
    guard.sharpcheck_pointers_watch()

    def wait() -> None:
        guard.sharpcheck_pointers_wait_for_touch()
        end_process()

    threading.Thread(target=wait, name="device pointers", daemon=True).start()
