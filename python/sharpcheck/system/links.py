"""Has a file or a folder show in a second place, also where symbolic links are not allowed, as usual on Windows."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform == "win32":
    import _winapi

MOST_COPIED_BYTES = 32 << 20


def make(link: Path, target: Path, *, is_needed: bool = True) -> None:
    """A symbolic link, or else a junction or a hard link, or else a copy of a file.

    One that is not needed, and would be a large copy or cannot be made, is left out.
    """
    with suppress(OSError):
        link.symlink_to(target, target.is_dir())
        # Wine reports success, and makes none.
        if link.is_symlink():
            return
    with suppress(OSError):
        if sys.platform == "win32" and target.is_dir():
            _winapi.CreateJunction(str(target), str(link))
        else:
            link.hardlink_to(target)
        return
    if is_needed:
        shutil.copy2(target, link)
    else:
        with suppress(OSError):
            if target.is_file() and target.stat().st_size <= MOST_COPIED_BYTES:
                shutil.copy2(target, link)


def shows(link: Path, target: Path) -> bool:
    """A copy goes out of date, and so does a hard link when an editor replaces the file."""
    try:
        ours, theirs = link.stat(), target.stat()
    except OSError:
        return False
    is_copy = target.is_file() and (ours.st_size, ours.st_mtime_ns) == (theirs.st_size, theirs.st_mtime_ns)
    return is_copy or os.path.samestat(ours, theirs)
