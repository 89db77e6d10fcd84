"""Temporary folders. They share one root, so that whoever outlives this process can remove them all."""

import atexit
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_lock = threading.Lock()
_roots: dict[int, Path] = {}


def root() -> Path:
    with _lock:
        if (process := os.getpid()) not in _roots:
            _roots[process] = Path(tempfile.mkdtemp(prefix="sharpcheck-"))
        _roots[process].mkdir(mode=0o700, exist_ok=True)
        return _roots[process]


@contextmanager
def folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=root(), ignore_cleanup_errors=True) as made:
        yield Path(made)


@atexit.register
def remove_root() -> None:
    if os.getpid() in _roots:
        shutil.rmtree(_roots[os.getpid()], ignore_errors=True)
