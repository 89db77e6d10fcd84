"""A connection between two of this user's processes, which meet at a folder that is closed to others."""

import contextlib
import hashlib
import os
import sys
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path

_LISTENING = "listening"


def accept_in(folder: Path) -> Connection:
    """Waits for the other process. Both change the current folder meanwhile, so no program may be running."""
    with contextlib.chdir(folder), Listener(_address(folder)) as listener:
        (folder / _LISTENING).touch()
        return listener.accept()


def is_listening(folder: Path) -> bool:
    return (folder / _LISTENING).exists()


def connect_to(folder: Path) -> Connection:
    """Raises OSError if nobody listens."""
    with contextlib.chdir(folder):
        return Client(_address(folder))


def _address(folder: Path) -> str:
    if sys.platform == "win32":
        return rf"\\.\pipe\sharpcheck-{hashlib.sha256(os.fsencode(folder)).hexdigest()}"
    # It holds about 100 bytes, and the folder's own path may be longer.
    return "socket"
