"""Has the kernel refuse this process's writes, and its children's, outside some folders."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable
from pathlib import Path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH, _NO_NEW_PRIVILEGES = 1, 1, 38
# To write a file, and to remove or make one of any kind. Version 2 adds moves between folders, and 3 truncation.
_WRITES = (0x1FF2, 0x3FF2, 0x7FF2)


def allow_writes_only_in(folders: Iterable[Path]) -> None:
    """It binds this thread and those that it starts. A system without Landlock is left as it is."""
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None, use_errno=True)
    if (version := libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION)) < 1:
        return
    writes = _WRITES[min(version, len(_WRITES)) - 1]
    rules = _checked(libc.syscall(_CREATE_RULESET, struct.pack("=Q", writes), ctypes.c_size_t(8), 0))
    for folder in folders:
        opened = os.open(folder, os.O_PATH)
        _checked(libc.syscall(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", writes, opened), 0))
        os.close(opened)
    _checked(libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _checked(libc.syscall(_RESTRICT_SELF, rules, 0))
    os.close(rules)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
