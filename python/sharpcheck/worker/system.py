"""All that the worker needs from the operating system. It is written for Linux."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

_PR_SET_PDEATHSIG = 1


def start(module: str, *arguments: str, stdout: IO[Any] | int | None) -> subprocess.Popen[bytes]:
    """Start one of sharpcheck's modules in a process group of its own."""
    # -P keeps the user's folder off the import path, where a stray torch.py or random.py would be imported.
    package_root = str(Path(__file__).parents[2])
    launcher = (
        f"import sys, runpy; sys.path.append({package_root!r}); runpy.run_module({module!r}, run_name='__main__')"
    )
    return subprocess.Popen([sys.executable, "-P", "-c", launcher, *arguments], stdout=stdout, start_new_session=True)


def stop(process: subprocess.Popen[bytes]) -> None:
    """End a worker, and whatever its program has started."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def tie_to_parent() -> None:
    """Make this process die with its parent, and leave no core file in the user's folder."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def describe_exit(code: int) -> str:
    return f"signal {signal.Signals(-code).name}" if code < 0 else f"exit code {code}"
