"""What the standard library cannot do with a pipe."""

import ctypes
import os
import select
import stat
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from sharpcheck.system import windows

if sys.platform == "win32":
    import _winapi
    import msvcrt

_WIDE_BYTES = 1 << 20
_seeking = threading.Lock()


def wide_pipe() -> tuple[int, int]:
    """As `os.pipe`, but large writes need fewer turns."""
    if sys.platform == "win32":
        reading, writing = map(windows.descriptor_of, _winapi.CreatePipe(None, _WIDE_BYTES))
    else:
        reading, writing = os.pipe()
    if sys.platform == "linux":
        with suppress(OSError, ImportError):
            import fcntl

            fcntl.fcntl(reading, fcntl.F_SETPIPE_SZ, _WIDE_BYTES)
    return reading, writing


def bequeath(descriptor: int) -> int:
    """The number by which a child will know it, if that is started with `close_fds=False`."""
    os.set_inheritable(descriptor, True)
    if sys.platform == "win32":
        return msvcrt.get_osfhandle(descriptor)
    return descriptor


def has_news(descriptor: int, seconds: float = 0) -> bool:
    """Data, or its end."""
    if sys.platform == "win32":
        try:
            is_empty = not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0]
        except OSError:
            return True
        time.sleep(seconds * is_empty)
        return not is_empty
    return bool(select.select([descriptor], [], [], seconds)[0])


def read_at(file: int, offset: int, most: int) -> bytes:
    """As `os.pread`, which Windows lacks."""
    with _seeking:
        position = os.lseek(file, 0, os.SEEK_CUR)
        os.lseek(file, offset, os.SEEK_SET)
        try:
            return os.read(file, most)
        finally:
            os.lseek(file, position, os.SEEK_SET)


def position_in(file: int) -> int:
    with _seeking:
        return os.lseek(file, 0, os.SEEK_CUR)


def write_all(descriptor: int, data: bytes) -> None:
    """Also to one that another process has made non-blocking, and to a console of Windows, which is given UTF-8."""
    with open(descriptor, "wb", buffering=0, closefd=False) as file:
        while data:
            if (count := file.write(data)) is None:
                select.select([], [descriptor], [])
            data = data[count or 0 :]


def copy_without_taking(source: int, target: int, most: int) -> int:
    """The number of bytes. It is 0 if none are waiting or `source` is a socket, and everywhere but on Linux."""
    if sys.platform != "linux":
        return 0
    return max(0, int(ctypes.CDLL(None).tee(source, target, ctypes.c_size_t(most), os.SPLICE_F_NONBLOCK)))


def unread_bytes(descriptor: int) -> int:
    """Of what `copy_without_taking` has put in it."""
    import fcntl
    import termios

    return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)


def is_from_launcher(descriptor: int) -> bool:
    """Whether its other end belongs to what has started this process, and not to an earlier command of a pipeline.

    Only Linux tells that of a pipe.
    """
    status, process = os.fstat(descriptor), os.getpid()
    if stat.S_ISSOCK(status.st_mode):
        return True
    with suppress(OSError):
        while process:
            for link in Path(f"/proc/{process}/fd").iterdir():
                with suppress(OSError):
                    if link.lstat().st_mode & stat.S_IWUSR and os.path.samestat(link.stat(), status):
                        return True
            process = int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return False
