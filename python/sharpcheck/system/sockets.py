"""Sockets that only the owner of a folder can reach."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def listen_in(folder: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    with _address(folder) as address:
        listener.bind(address)
    listener.listen(1)
    return listener


def connect_to(folder: Path) -> socket.socket:
    line = socket.socket(socket.AF_UNIX)
    with _address(folder) as address:
        line.connect(address)
    return line


@contextmanager
def _address(folder: Path) -> Iterator[str]:
    # An address holds about 100 bytes, and the folder's own path may be longer.
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/socket"
    finally:
        os.close(descriptor)
