"""Starting, ending and locking out processes."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NoReturn

from sharpcheck.system.installation import PACKAGE

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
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


def start(
    module: str, *arguments: str, stdout: IO[Any] | int | None, descriptors: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    """Start one of sharpcheck's modules in a process group of its own."""
    # -P keeps the user's folder off the import path, where a stray torch.py or random.py would be imported.
    package_root = str(PACKAGE.parent)
    launcher = (
        f"import sys, runpy; sys.path.append({package_root!r}); runpy.run_module({module!r}, run_name='__main__')"
    )
    return subprocess.Popen(
        [sys.executable, "-P", "-c", launcher, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        pass_fds=descriptors,
        start_new_session=True,
        env=os.environ | DOTNET_SETTINGS,
    )


def start_dotnet(command: Sequence[Path | str], folder: Path | None = None, **settings: str) -> subprocess.Popen[bytes]:
    pipe = subprocess.PIPE
    environment = os.environ | DOTNET_SETTINGS | _RARELY_RECOMPILE | settings
    return subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True, env=environment, cwd=folder
    )


def stop(process: subprocess.Popen[bytes]) -> None:
    """End a process, and whatever it has started."""
    kill_group(process.pid)
    process.wait()


def end_as(exit_code: int) -> NoReturn:
    """End this process in the way that another has ended."""
    if exit_code < 0:
        # Only the main thread may ask Python for this.
        ctypes.CDLL(None).signal(-exit_code, None)
        signal.raise_signal(-exit_code)
    os._exit(exit_code)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def tie_to_parent() -> None:
    """Make this process die with its parent, and leave no core file in the user's folder."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def keep_freed_memory() -> None:
    """Each step frees and takes the same memory. To get it from the kernel again costs more than most ops."""
    library = ctypes.CDLL(None)
    library.mallopt(_M_MMAP_THRESHOLD, 8 << 20)
    library.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    library.mallopt(_M_TOP_PAD, 64 << 20)


def adopt_orphans() -> None:
    """Become the parent of any descendant that outlives its own, even one that has left its process group."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def children() -> list[int]:
    import psutil

    return [child.pid for child in psutil.Process().children()]


@contextmanager
def silenced_output() -> Iterator[None]:
    """Drop what native code writes to standard output."""
    saved, nothing = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nothing, 1)
    try:
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)
        os.close(nothing)


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Locks an existing file or folder against other processes. No lock file is made, and a killed process lets go.

    Without `wait`, raises OSError if another process holds it.
    """
    # Importing filelock adds an audit hook, which slows every id(). A worker must not do that before its run.
    import filelock

    # NFS locks a file only if it is open for writing.
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        if not filelock.lock_descriptor(descriptor, blocking=wait, poll_interval=0.01):
            raise BlockingIOError(f"{path} is locked")
        yield
    finally:
        os.close(descriptor)


def likely_cause(code: int) -> str | None:
    return "outside, perhaps because memory ran out" if code == -signal.SIGKILL else None


def describe_exit(code: int) -> str:
    return f"signal {signal.Signals(-code).name}" if code < 0 else f"exit code {code}"
