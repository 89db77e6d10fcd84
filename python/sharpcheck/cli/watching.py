"""`--watch`: checks the programs again whenever one of their files is saved."""

import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import StrPath
from sharpcheck.model.report import ProgramReport
from sharpcheck.system import interruption

_GLANCE_SECONDS = 0.01
# A project's folder takes long to read, and is read that much less often.
_REST_PER_GLANCE = 10
_PROJECT_SUFFIXES = (".csproj", ".fsproj")
_SOURCE_SUFFIXES = (".cs", ".fs", ".fsi", ".props", ".targets", *_PROJECT_SUFFIXES)

type States = dict[Path, tuple[int, int] | None]


def watch(named: Iterable[StrPath], check: Callable[[Callable[[ProgramReport], None]], int]) -> int:
    """`check` shows one round of reports, and tells of each. This ends at Ctrl-C."""
    roots = {Path(name) for name in named}
    if Path("-") in roots:
        raise UsageError("standard input cannot be watched. Save the code in a file.")
    files: set[Path] = set()

    def learn(report: ProgramReport) -> None:
        files.update(map(Path, (*report.sources, *report.original_sources)))

    while True:
        watched = [*roots, *files]
        with _stopping_at_a_change(watched) as changes:
            exit_code = check(learn)
            if interruption.reason() == interruption.BY_USER:
                return exit_code
            if changes.empty():
                print("Watching for changes. Ctrl-C ends it.", file=sys.stderr, flush=True)
                watched += files.difference(watched)
                interruption.next_of(changes)
        interruption.withdraw(interruption.BY_EDIT)


@contextmanager
def _stopping_at_a_change(watched: list[Path]) -> Iterator[queue.SimpleQueue[None]]:
    """Files may be added to the list. A run that is out of date is stopped, so an endless one can be mended."""
    changes, is_over = queue.SimpleQueue[None](), threading.Event()
    first = {root: _states(root) for root in watched}

    def look() -> None:
        last, pause = dict(first), _GLANCE_SECONDS
        while not is_over.wait(pause):
            began = time.thread_time()
            now = {root: _states(root) for root in list(watched)}
            pause = max(_GLANCE_SECONDS, _REST_PER_GLANCE * (time.thread_time() - began))
            # An editor may take several writes to save, so the files must have come to rest.
            is_at_rest = all(last.get(root, states) == states for root, states in now.items())
            last = now
            if any(first.setdefault(root, states) != states for root, states in now.items()) and is_at_rest:
                interruption.request(interruption.BY_EDIT)
                changes.put(None)
                return

    thread = threading.Thread(target=look, daemon=True)
    thread.start()
    try:
        yield changes
    finally:
        is_over.set()
        thread.join()


def _states(root: Path) -> States:
    folder = root if root.is_dir() else root.parent if root.suffix in _PROJECT_SUFFIXES else None
    paths = [root]
    if folder is not None:
        paths = []
        for place, folders, names in os.walk(folder):
            folders[:] = [name for name in folders if name not in ("bin", "obj", "node_modules") and name[0] != "."]
            paths += [Path(place, name) for name in names if name.endswith((*_SOURCE_SUFFIXES, "TorchSharp.dll"))]
    return {path: _state(path) for path in paths}


def _state(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
