"""Starting, ending and locking out processes."""

import ctypes
import hashlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from sharpcheck.system import windows
from sharpcheck.system.installation import PACKAGE

if sys.platform == "win32":
    import _winapi

_NAP_SECONDS = 0.1
_WINDOWS_CRASHES = {
    0x80131623: "a fail-fast",
    0xC0000005: "an access violation",
    0xC00000FD: "a stack overflow",
    0xC0000135: "a missing DLL",
    0xC0000374: "a corrupted heap",
    0xC0000409: "an abort",
    0xC0000602: "a fail-fast",
    0xE0434352: "an exception of .NET",
    0xE06D7363: "an exception of C++",
}
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3

# With diagnostics on, a runtime that is not shut down leaves pipes and a socket in the temporary folder.
DOTNET_SETTINGS = {"DOTNET_EnableDiagnostics": "0"}
# To map each page of compiled code twice takes a quarter of .NET's start. The code that runs is the user's own.
QUICK_START = {"DOTNET_EnableWriteXorExecute": "0"}
# What TorchSharp leaves to finalizers lies between the tensors' blocks, and memory grows until it is collected.
RUNS_A_PROGRAM = {"DOTNET_GCgen0size": "0x300000", **QUICK_START}
# Where two processes take turns, threads that spin while they wait would take the cores from the other's.
TAKES_TURNS = {"OMP_WAIT_POLICY": "PASSIVE"}
# Roslyn is precompiled. To compile most of it again, as .NET would after 30 calls, takes seconds from the workers.
_RARELY_RECOMPILE = {"DOTNET_TC_CallCountThreshold": "0x2000"}


class Process(subprocess.Popen[bytes]):
    """The terminal's Ctrl-C does not reach it, and `kill` also ends whatever it has started."""

    def __init__(self, command: Sequence[Path | str], **settings: Any) -> None:
        if sys.platform == "win32":
            super().__init__(command, creationflags=subprocess.CREATE_NEW_PROCESS_GROUP, **settings)
            self._jobs = [windows.job_for(vars(self)["_handle"])]
        else:
            super().__init__(command, start_new_session=True, **settings)

    def kill(self) -> None:
        if sys.platform == "win32":
            super().kill()
            with suppress(IndexError):
                _winapi.CloseHandle(self._jobs.pop())
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    def stop(self) -> None:
        self.kill()
        self.wait()

    def wait_for(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.wait(seconds)

    def output(self) -> tuple[bytes, bytes]:
        """What it writes until it ends. It naps, since on Windows Ctrl-C does not end a wait."""
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return self.communicate(timeout=_NAP_SECONDS)
        finally:
            self.stop()


def start(module: str, *arguments: str, stdout: int, stdin: int = subprocess.DEVNULL) -> Process:
    """Start one of sharpcheck's modules. It is not in the user's folder, which may be removed while torch loads."""
    # -P keeps the current folder off the import path.
    package_root = str(PACKAGE.parent)
    launcher = (
        f"import sys, runpy; sys.path.append({package_root!r}); runpy.run_module({module!r}, run_name='__main__')"
    )
    python, environment = sys.executable, os.environ | DOTNET_SETTINGS
    if paths := environment.get("PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join(str(Path(each).absolute()) for each in paths.split(os.pathsep))
    if sys.platform == "win32":
        # Python's class for a console would fail once a worker's streams have become pipes.
        environment["PYTHONLEGACYWINDOWSSTDIO"] = "1"
    if sys.platform == "win32" and sys.prefix != sys.base_prefix:
        # As multiprocessing does: a venv's python.exe only starts the real one, which has another process id.
        python, environment = vars(sys)["_base_executable"], environment | {"__PYVENV_LAUNCHER__": python}
    return Process([python, "-P", "-c", launcher, *arguments], stdin=stdin, stdout=stdout, env=environment, cwd=PACKAGE)


def start_dotnet(command: Sequence[Path | str], folder: Path | None = None, **settings: str) -> Process:
    pipe = subprocess.PIPE
    environment = os.environ | DOTNET_SETTINGS | _RARELY_RECOMPILE | settings
    return Process(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, cwd=folder)


def end_as(exit_code: int) -> NoReturn:
    """End this process in the way that another has ended."""
    if exit_code < 0:
        # Only the main thread may ask Python for this.
        ctypes.CDLL(None).signal(-exit_code, None)
        signal.raise_signal(-exit_code)
    os._exit(ctypes.c_int(exit_code).value)


def after_fork(action: Callable[[], object]) -> None:
    """It is called in the child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def leave_no_core_file() -> None:
    """It would be in the user's folder."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def keep_freed_memory() -> None:
    """Each step frees and takes the same memory. To get it from the kernel again costs more than most ops."""
    if sys.platform == "linux":
        library = ctypes.CDLL(None)
        library.mallopt(_M_MMAP_THRESHOLD, 8 << 20)
        library.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        library.mallopt(_M_TOP_PAD, 64 << 20)


@contextmanager
def silenced_output() -> Iterator[None]:
    """Drop what native code writes to standard output."""
    saved, nothing = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nothing, 1)
    try:
        yield
    finally:
        ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)
        os.close(nothing)


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Locks an existing file or folder against other processes. No file is made beside it, and a killed one lets go.

    Without `wait`, raises OSError if another process holds it.
    """
    # Importing filelock adds an audit hook, which slows every id(). A worker must not do that before its run.
    import filelock

    if sys.platform == "win32":
        # It cannot open a folder, nor remove a file that is open.
        name = hashlib.sha256(os.fsencode(os.path.normcase(path.resolve(strict=True)))).hexdigest()[:16]
        with filelock.FileLock(Path(tempfile.gettempdir(), f"sharpcheck-{name}.lock"), blocking=wait):
            yield
        return
    # NFS locks a file only if it is open for writing.
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        if not filelock.lock_descriptor(descriptor, blocking=wait, poll_interval=0.01):
            raise BlockingIOError(f"{path} is locked")
        yield
    finally:
        os.close(descriptor)


def has_crashed(code: int) -> bool:
    """By a signal, or on Windows by an exception."""
    return not 0 <= code < 1 << 31


def likely_cause(code: int) -> str | None:
    if describe_exit(code) == "signal SIGKILL":
        return "outside, perhaps because memory ran out"
    return _WINDOWS_CRASHES.get(code)


def describe_exit(code: int) -> str:
    if code < 0:
        return f"signal {signal.Signals(-code).name}"
    return f"exit code 0x{code:08X}" if has_crashed(code) else f"exit code {code}"
