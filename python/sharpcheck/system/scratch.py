"""Temporary folders, which do not outlast a process that is killed.

They share one root. The next process to make such a folder in the same place removes those whose lock nobody holds.
A fork server does not wait for that, and removes the root when this process has gone.
"""

import atexit
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sharpcheck.system import processes

_LOCK, _CLAIMED = "lock", "sharpcheck.claimed"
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
                (note := root() / made.name).write_bytes(os.fsencode(made))
                held.callback(note.unlink, missing_ok=True)
            yield made
        finally:
            remove(made)


def cache() -> Path:
    """For what is kept between runs, and can be done without. Raises RuntimeError if the user has no home folder."""
    chosen = os.environ.get("XDG_CACHE_HOME") or (os.environ.get("LOCALAPPDATA") if sys.platform == "win32" else None)
    usual = "Library/Caches" if sys.platform == "darwin" else ".cache"
    return Path(chosen or Path.home() / usual).absolute() / "sharpcheck"


def remove(made: Path) -> None:
    """A root takes its hidden folders with it. The claim goes last, so that a removal which fails is resumed."""
    with suppress(OSError):
        for path in made.iterdir():
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif path.name not in (_LOCK, _CLAIMED):
                if path.name.startswith(_HIDDEN) and (noted := Path(os.fsdecode(path.read_bytes()))).name == path.name:
                    shutil.rmtree(noted, ignore_errors=True)
                path.unlink()
        if {path.name for path in made.iterdir()} <= {_LOCK, _CLAIMED}:
            shutil.rmtree(made)


@atexit.register
def remove_root() -> None:
    if os.getpid() in _roots:
        made, held = _roots[os.getpid()]
        with held:
            remove(made)


def _claim(parent: Path, prefix: str, held: ExitStack) -> Path:
    for other in (claim.parent for claim in parent.glob(f"{prefix}*/{_CLAIMED}")):
        with suppress(OSError):
            if _is_own(other) and not other.is_symlink():
                with processes.locked(other / _LOCK, wait=False):
                    remove(other)
    made = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    # It is claimed only once it is held. Where files cannot be locked, the folder is never taken for abandoned.
    with suppress(OSError):
        (made / _LOCK).touch()
        held.enter_context(processes.locked(made / _LOCK, wait=False))
        (made / _CLAIMED).touch()
    return made


def _is_own(path: Path) -> bool:
    return sys.platform == "win32" or path.lstat().st_uid == os.getuid()
