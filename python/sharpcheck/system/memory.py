"""How much memory processes hold, and sizes as people write them."""

import re
import sys
from contextlib import suppress

from sharpcheck.model.errors import UsageError

_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
_SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,15})?) ?(?:([KMGT])(?:I?B)?)?")


def held_by_family(pid: int) -> int:
    """Bytes, of a process and all that descend from it. Mapped files, such as libraries, count only on macOS."""
    import psutil

    held = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                if sys.platform == "linux":
                    usage = process.memory_full_info()
                    held += usage.rss - usage.shared + usage.swap
                else:
                    # On Windows, `vms` is the private memory that is committed.
                    held += process.memory_info().vms if sys.platform == "win32" else process.memory_info().rss
    return held


def parse(text: str, option: str) -> int:
    """A number with no unit is of megabytes."""
    if (found := _SIZE.fullmatch(text.strip().upper())) is None:
        raise UsageError(f"{option} must be a size such as 800M or 4G, not {text!r}")
    return int(float(found[1]) * _UNITS[found[2] or "M"])


def describe(size: int) -> str:
    unit = "G" if size >= _UNITS["G"] else "M"
    return f"{size / _UNITS[unit]:.4g} {unit}B"
