"""`--watch`: checks the programs again whenever one of their files is saved."""

import os
import queue
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import StrPath
from sharpcheck.model.report import ProgramReport
from sharpcheck.system import interruption

# An editor may save in several writes, so a change counts only after this much quiet.
_QUIET_MS = 5
_LONGEST_DELAY_MS = 50
_PROJECT_SUFFIXES = (".csproj", ".fsproj", ".sln", ".slnx", ".slnf")
_SOURCE_ENDINGS = (".cs", ".fs", ".fsi", ".props", ".targets", ".runsettings", *_PROJECT_SUFFIXES, "TorchSharp.dll")


def watch(named: Iterable[StrPath], check: Callable[[Callable[[ProgramReport], None]], int]) -> int:
    """`check` shows one round of reports, and passes each to its argument. This ends at Ctrl-C."""
    watched = {Path(name) for name in named}
    if Path("-") in watched:
        raise UsageError("standard input cannot be watched. Save the code in a file.")
    sources: set[Path] = set()

    def add_sources(report: ProgramReport) -> None:
        sources.update(map(Path, (*report.sources, *report.original_sources)))

    while True:
        changes = queue.SimpleQueue[None]()
        with watching(watched, changes):
            exit_code = check(add_sources)
            if interruption.reason() == interruption.BY_USER:
                return exit_code
            if changes.empty():
                with watching(sources - watched, changes):
                    print("Watching for changes. Press Ctrl-C to stop.", file=sys.stderr, flush=True)
                    interruption.next_of(changes)
        watched |= sources
        interruption.withdraw(interruption.BY_EDIT)


@contextmanager
def watching(paths: Collection[Path], changes: queue.SimpleQueue[None]) -> Iterator[None]:
    """At the first change, stops the run in progress, which is now out of date, and adds an item to `changes`."""
    projects = {path.resolve() for path in paths if path.is_dir()}
    projects |= {path.parent.resolve() for path in paths if path.suffix in _PROJECT_SUFFIXES and path.is_file()}
    # Saving by rename replaces the file, and a rebuild may replace its folder, so the nearest folder is watched.
    files = {each for path in paths for each in (path.parent.resolve() / path.name, path.resolve())} - projects
    folders = {next(filter(os.path.isdir, file.parents)) for file in files}

    def matters(changed: Path) -> bool:
        is_named = any(file.is_relative_to(changed) for file in files)
        return is_named or any(_holds_source(changed, project) for project in projects)

    with ExitStack() as stack:
        for roots, recursive in ((folders, False), (projects, True)):
            if roots:
                stack.enter_context(_watcher(roots, recursive, matters, changes))
        yield


@contextmanager
def _watcher(
    roots: set[Path], recursive: bool, matters: Callable[[Path], bool], changes: queue.SimpleQueue[None]
) -> Iterator[None]:
    import watchfiles

    stop = threading.Event()
    batches = watchfiles.watch(
        *roots,
        recursive=recursive,
        watch_filter=None,
        step=_QUIET_MS,
        debounce=_LONGEST_DELAY_MS,
        poll_delay_ms=_LONGEST_DELAY_MS,
        stop_event=stop,
        rust_timeout=1,
        yield_on_timeout=True,
    )

    def wait() -> None:
        # If watchfiles cannot describe a change, it may have been one that matters.
        with suppress(RuntimeError, OSError):
            if not any(matters(Path(path)) for batch in batches for _, path in batch):
                return
        interruption.request(interruption.BY_EDIT)
        changes.put(None)

    try:
        # Watching begins only now, and must do so before the files are read.
        next(batches)
    except (OSError, RuntimeError) as error:
        raise UsageError(f"--watch: the files cannot be watched: {error}. Try WATCHFILES_FORCE_POLLING=1.") from error
    thread = threading.Thread(target=wait, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        batches.close()


def _holds_source(changed: Path, project: Path) -> bool:
    """Whether it is a source file of the project, or a folder with one. What builds write is left out."""
    if not changed.is_relative_to(project):
        return False
    parts = changed.relative_to(project).parts
    if any(part in ("bin", "obj", "node_modules") or part.startswith(".") for part in parts):
        return False
    return any(path.name.endswith(_SOURCE_ENDINGS) for path in (changed, *changed.rglob("*")))
