"""Writes a file so that a reader sees all of the old one or all of the new one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from sharpcheck.system import scratch


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """What is written takes the file's place when the block ends well, and is dropped when it does not."""
    if path.exists() and not path.is_file():
        # A pipe or a device, such as /dev/stdout, must stay what it is.
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    with scratch.hidden_in(path.parent) as folder:
        draft = folder / "draft"
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


def write(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
