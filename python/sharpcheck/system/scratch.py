"""Temporary folders, which do not outlast a process that is killed.

They share one root, which the fork server removes when this process has gone. If that is killed too, the next process
to make such a folder in the same place removes those whose lock nobody holds.
"""

import atexit
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sharpcheck.system import processes

_LOCK = "sharpcheck.lock"
_HIDDEN = ".sharpcheck-"

_lock = threading.Lock()
_roots: dict[int, tuple[Path, ExitStack]] = {}


def root() -> Path:
    with _lock:
        if (process := os.getpid()) not in _roots:
            held = ExitStack()
            _roots[process] = _claim(Path(tempfile.gettempdir()), "sharpcheck-", held), held
        _roots[process][0].mkdir(mode=0o700, exist_ok=True)
        return _roots[process][0]


@contextmanager
def folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=root(), ignore_cleanup_errors=True) as made:
        yield Path(made)


@contextmanager
def hidden_in(parent: Path) -> Iterator[Path]:
    """For what must be on the same disk as a file of the user's."""
    with ExitStack() as held:
        made = _claim(parent.absolute(), _HIDDEN, held)
        try:
            if os.getpid() in _roots:
                (link := root() / made.name).symlink_to(made)
                held.callback(link.unlink, missing_ok=True)
            yield made
        finally:
            remove(made)


def cache() -> Path:
    """For what is kept between runs, and can be done without. Raises RuntimeError if the user has no home folder."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "sharpcheck"


def remove(made: Path) -> None:
    """A root takes its hidden folders with it. The lock goes last, so that a removal which is cut short is resumed."""
    with suppress(OSError):
        for path in made.iterdir():
            if path.is_symlink() and path.name.startswith(_HIDDEN):
                shutil.rmtree(path.readlink(), ignore_errors=True)
            elif path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif path.name != _LOCK:
                path.unlink()
    shutil.rmtree(made, ignore_errors=True)


@atexit.register
def remove_root() -> None:
    if os.getpid() in _roots:
        remove(_roots[os.getpid()][0])


def _claim(parent: Path, prefix: str, held: ExitStack) -> Path:
    for lock in parent.glob(f"{prefix}*/{_LOCK}"):
        with suppress(OSError):
            if lock.parent.lstat().st_uid == os.getuid() and not lock.parent.is_symlink():
                with processes.locked(lock, wait=False):
                    remove(lock.parent)
    made = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    # It gets its name only once it is held. Where files cannot be locked, the folder is never taken for abandoned.
    with suppress(OSError):
        (made / "unlocked").touch()
        held.enter_context(processes.locked(made / "unlocked", wait=False))
        (made / "unlocked").rename(made / _LOCK)
    return made
