"""How much memory processes hold, and sizes as people write them."""

import re
from contextlib import suppress
from pathlib import Path

from sharpcheck.model.errors import UsageError

_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
_SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,15})?) ?(?:([KMGT])(?:I?B)?)?")
_PRIVATE = re.compile(r"^(?:RssAnon|RssShmem|VmSwap):\s*(\d+)", re.MULTILINE)


def held_by_family(pid: int) -> int:
    """Bytes, of a process and all that descend from it. Libraries and other mapped files are not counted."""
    held = 0
    with suppress(OSError):
        held += 1024 * sum(map(int, _PRIVATE.findall(Path(f"/proc/{pid}/status").read_text())))
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            held += sum(held_by_family(int(child)) for child in listing.read_text().split())
    return held


def parse(text: str) -> int:
    """A number with no unit is of megabytes."""
    if (found := _SIZE.fullmatch(text.strip().upper())) is None:
        raise UsageError(f"--max-memory must be a size such as 800M or 4G, not {text!r}")
    return int(float(found[1]) * _UNITS[found[2] or "M"])


def describe(size: int) -> str:
    unit = "G" if size >= _UNITS["G"] else "M"
    return f"{size / _UNITS[unit]:.4g} {unit}B"
