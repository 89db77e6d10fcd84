"""The folder to which a worker appends its events. Nothing is buffered, so they outlive a crash."""

import hashlib
import struct
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path

from typing_extensions import Buffer

_LENGTH = struct.Struct("<Q")
# A blob that has gone unused for this many others is stored again, which bounds the memory of a long run.
_REMEMBERED_BLOBS = 1 << 17


class SpoolWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._events, self._blobs = FileIO(folder / "events", "w"), FileIO(folder / "blobs", "w")
        self._numbers: OrderedDict[tuple[bytes, bool], int] = OrderedDict()
        self._count = self._event_start = self.blob_bytes = 0

    def find(self, digest: bytes, *, sketch: bool = False) -> int | None:
        """The number of the blob that holds the bytes with this hash, or their sketch."""
        if (number := self._numbers.get((digest, sketch))) is not None:
            self._numbers.move_to_end((digest, sketch))
        return number

    def store(self, data: Buffer, digest: bytes | None = None, *, sketch: bool = False) -> int:
        """The number of the blob that holds these bytes."""
        digest = digest or hashlib.sha256(data).digest()
        if (number := self.find(digest, sketch=sketch)) is not None:
            return number
        _append(self._blobs, _LENGTH.pack(memoryview(data).nbytes))
        _append(self._blobs, data)
        self._numbers[digest, sketch] = self._count
        self._count += 1
        self.blob_bytes += memoryview(data).nbytes
        if len(self._numbers) > _REMEMBERED_BLOBS:
            self._numbers.popitem(last=False)
        return self._count - 1

    def begin_event(self, line: bytes) -> None:
        self._event_start = self._events.tell()
        _append(self._events, line)

    def replace_event(self, line: bytes) -> None:
        """For the one that has been begun."""
        self._events.truncate(self._events.seek(self._event_start))
        _append(self._events, line)

    def finish_event(self) -> None:
        """It has been checked."""
        _append(self._events, b"\n")

    def discard(self, reason: str) -> None:
        """Makes room first, since the reason may be a full disk."""
        for file in (self._events, self._blobs):
            file.truncate(0)
        with suppress(OSError):
            (self._folder / "failure").write_text(reason, encoding="utf-8", errors="backslashreplace")


class Spool:
    """What a worker has left."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @property
    def is_started(self) -> bool:
        return (self._folder / "events").exists()

    def failure(self) -> str | None:
        path = self._folder / "failure"
        return path.read_text(encoding="utf-8") if path.exists() else None

    def lines(self) -> Iterator[bytes]:
        """The last has no line end if the worker died before it had checked that event."""
        with (self._folder / "events").open("rb") as file:
            yield from file

    def blobs(self) -> Iterator[bytes]:
        with (self._folder / "blobs").open("rb") as file:
            while len(head := file.read(_LENGTH.size)) == _LENGTH.size:
                (length,) = _LENGTH.unpack(head)
                if len(blob := file.read(length)) == length:
                    yield blob


def _append(file: FileIO, data: Buffer) -> None:
    rest = memoryview(data).cast("B")
    while rest:
        rest = rest[file.write(rest) :]
