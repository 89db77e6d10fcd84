"""What a call has saved or loaded."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True, slots=True, eq=False)
class Content:
    """A file is read only as far as it is needed, and only during its event, while the program waits."""

    source: bytes | Path | None
    """None for a folder, and where there is no such file."""
    name: str = ""
    """Of the file, without its folder. A stream in memory has none."""
    start: int = 0
    end: int | None = None
    files: Mapping[str, Content] | None = None
    """For a folder, those in it."""
    is_recorded: bool = False
    """It is from a trace, which may be a stranger's. No pickle and no archive of libtorch's is opened then."""
    decoded: Any = None
    """In a trace, what such a file held, or the error with which PyTorch refused it."""

    @classmethod
    def at(cls, path: Path, start: int = 0, end: int | None = None) -> Content | None:
        """None for a pipe or a device, where reading would take the program's data, or wait for ever."""
        with suppress(OSError):
            if not path.exists():
                return cls(None, path.name)
            if path.is_dir():
                files = {each.name: cls(each, each.name) for each in path.iterdir() if each.is_file()}
                return cls(None, path.name, files=files)
            if path.is_file() and os.access(path, os.R_OK):
                return cls(path, path.name, start, end)
        return None

    @property
    def size(self) -> int:
        whole = self.source.stat().st_size if isinstance(self.source, Path) else len(self.source or b"")
        return max(0, min(whole, whole if self.end is None else self.end) - self.start)

    @property
    def whole_file(self) -> Path | None:
        is_whole = isinstance(self.source, Path) and self.size == self.source.stat().st_size
        return self.source if is_whole and isinstance(self.source, Path) else None

    def open(self) -> io.BufferedIOBase:
        """At its start. The stream may go on after its end."""
        stream = self.source.open("rb") if isinstance(self.source, Path) else io.BytesIO(self.source or b"")
        stream.seek(self.start)
        return stream

    def read(self, most: int | None = None) -> bytes:
        with self.open() as stream:
            return stream.read(self.size if most is None else min(most, self.size))
