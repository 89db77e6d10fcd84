"""What the standard library cannot do with a pipe."""

import ctypes
import fcntl
import os
import stat
import sys
import termios
from contextlib import suppress
from pathlib import Path


def copy_without_taking(source: int, target: int, most: int) -> int:
    """The number of bytes. It is 0 if none are waiting, or if `source` is a socket."""
    return max(0, int(ctypes.CDLL(None).tee(source, target, ctypes.c_size_t(most), os.SPLICE_F_NONBLOCK)))


def widen(pipe: int) -> None:
    """So that large writes need few turns."""
    with suppress(OSError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)


def unread_bytes(descriptor: int) -> int:
    return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)


def is_from_launcher(descriptor: int) -> bool:
    """Whether its other end belongs to what has started this process, and not to an earlier command of a pipeline."""
    status, process = os.fstat(descriptor), os.getpid()
    if stat.S_ISSOCK(status.st_mode):
        return True
    with suppress(OSError):
        while process:
            for link in Path(f"/proc/{process}/fd").iterdir():
                with suppress(OSError):
                    if link.lstat().st_mode & stat.S_IWUSR and os.path.samestat(link.stat(), status):
                        return True
            process = int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])
    return False
