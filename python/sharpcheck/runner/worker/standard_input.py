"""Gives each worker all of this process's standard input, if that is a file or a pipe.

On Linux nothing is taken from a pipe until a program reads, since it may hold the rest of a shell's `while read` loop.
What is taken is kept, for the other ranks, the Python original and the next program.
"""

import functools
import os
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sharpcheck.system import pipes

PATIENCE_SECONDS = 10
"""How long a program may stand still before a silent pipe that was only inherited, as in a CI job, counts as empty."""

_CHUNK = 1 << 16
_NAP_SECONDS = 0.02


class _File:
    def feed(self, writing: int, is_over: threading.Event) -> None:
        offset = pipes.position_in(0)
        while not is_over.is_set() and (data := pipes.read_at(0, offset, _CHUNK)):
            offset += os.write(writing, data)


class _Pipe:
    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._kept = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.is_given_up = False
        self.has_spoken = False

    @functools.cached_property
    def is_inherited(self) -> bool:
        return pipes.is_from_launcher(0)

    def feed(self, writing: int, is_over: threading.Event) -> None:
        while not (self.has_spoken or pipes.has_news(0)):
            if self.is_given_up or is_over.wait(_NAP_SECONDS):
                return
        with self._turn:
            self.has_spoken, self.is_given_up = True, False
            offset = 0 if self._kept.tell() else pipes.copy_without_taking(0, writing, _CHUNK)
        while offset and pipes.unread_bytes(writing) == offset:
            if is_over.wait(_NAP_SECONDS):
                return
        while data := self._read(offset, is_over):
            offset += os.write(writing, data)

    def _read(self, offset: int, is_over: threading.Event) -> bytes:
        while not is_over.is_set():
            with self._turn:
                if offset < self._kept.tell():
                    return pipes.read_at(self._kept.fileno(), offset, _CHUNK)
                if pipes.has_news(0):
                    if not self._kept.write(os.read(0, _CHUNK)):
                        break
                    continue
            pipes.has_news(0, _NAP_SECONDS)
        return b""


_pipes: dict[tuple[int, int], _Pipe] = {}


@contextmanager
def copy(*, with_terminal: bool = False) -> Iterator[int]:
    """A descriptor for one worker. A check must not wait for someone to type, so a terminal counts as empty."""
    if (source := _source()) is None and with_terminal:
        yield 0
        return
    reading, writing = os.pipe()
    is_over = threading.Event()

    def feed() -> None:
        with suppress(OSError):
            if source is not None:
                source.feed(writing, is_over)
        os.close(writing)

    thread = threading.Thread(target=feed, daemon=True)
    thread.start()
    try:
        yield reading
    finally:
        is_over.set()
        # A write fails now, unless something that has outlived the worker holds the pipe.
        os.close(reading)
        thread.join(1)


def give_up_if_silent() -> None:
    if isinstance(source := _source(), _Pipe) and not source.has_spoken and source.is_inherited:
        source.is_given_up = True


def is_given_up() -> bool:
    return isinstance(source := _source(), _Pipe) and source.is_given_up


def is_awaited() -> bool:
    """Whether a program that reads it to its end would have to wait."""
    return isinstance(source := _source(), _Pipe) and not source.is_given_up and not pipes.has_news(0)


def _source() -> _File | _Pipe | None:
    try:
        # If it was closed at the start, its number now belongs to a file of ours.
        if not os.get_inheritable(0):
            return None
        status = os.fstat(0)
    except OSError:
        return None
    if stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
        key = (status.st_dev, status.st_ino)
        return _pipes.get(key) or _pipes.setdefault(key, _Pipe())
    return _File() if stat.S_ISREG(status.st_mode) else None
