"""Where projects are built: outside their own folders, in a place that looks like them from within."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sharpcheck.capture.program import project_seal
from sharpcheck.capture.program.built import RefusedError
from sharpcheck.model.errors import UsageError
from sharpcheck.system import atomic, links, processes, scratch

_OWNER, _SEAL, _LINKS = "owner", "seal.json", "links.json"
_LEAST_FREE_BYTES = 256 << 20
_WRITTEN_BY_BUILDS = ("bin", "obj", "package", "publish")


def build_in_cache(project: Path, variant: str, build: Callable[[Path], Path]) -> Path:
    """`build` is given the folder for bin and obj. If the cache is read-only or full, a temporary one serves.

    Each `variant` of a project has a folder of its own.
    """
    # RuntimeError says that the user has no home folder.
    with suppress(OSError, RuntimeError):
        root = scratch.cache() / "builds"
        try:
            with _artifacts_for(project, variant, root) as artifacts:
                return build(artifacts)
        except RefusedError:
            if shutil.disk_usage(root).free >= _LEAST_FREE_BYTES:
                raise
    try:
        with _artifacts_for(project, variant, scratch.root() / "builds") as artifacts:
            return build(artifacts)
    except OSError as error:
        raise UsageError(
            f"the project could be built neither in the cache nor in a temporary folder: {error}. "
            "Point XDG_CACHE_HOME at a folder with free space."
        ) from error


@contextmanager
def _artifacts_for(project: Path, variant: str, root: Path) -> Iterator[Path]:
    """The folder for its bin and obj, locked against other builds.

    Programs often reach their data from the assembly by `../../..`. So that folder, and those above it as far as the
    repository's root, have links to what the project's own folders hold.
    """
    root.mkdir(parents=True, exist_ok=True)
    _forget_deleted_projects(root)
    entry = root / hashlib.sha256(os.fsencode(project) + variant.encode()).hexdigest()[:16]
    entry.mkdir(exist_ok=True)
    with processes.locked(entry):
        if not (entry / _OWNER).exists():
            atomic.write(entry / _OWNER, os.fsencode(project))
        top = next((folder for folder in project.parents if (folder / ".git").exists()), project.parent.parent)
        original, mirror = top, entry / "tree" / top.name
        before, linked = _read_links(entry), list[str]()
        for name in project.parent.relative_to(top).parts:
            linked += _mirror(original, mirror, [name], before)
            original, mirror = original / name, mirror / name
        linked += _mirror(original, mirror, _WRITTEN_BY_BUILDS, before)
        if set(linked) != before:
            atomic.write(entry / _LINKS, json.dumps(linked).encode())
        written = (Path(folder) for name in _WRITTEN_BY_BUILDS for folder, _, _ in os.walk(mirror / name))
        if not all(os.access(folder, os.W_OK) for folder in (entry, mirror, *written)):
            raise PermissionError(f"{entry} is read-only")
        with project_seal.sealed(mirror, entry / _SEAL):
            yield mirror


def _forget_deleted_projects(root: Path) -> None:
    for owner in root.glob(f"*/{_OWNER}"):
        with suppress(OSError, ValueError):
            if not Path(os.fsdecode(owner.read_bytes())).exists():
                shutil.rmtree(owner.parent, ignore_errors=True)


def _read_links(entry: Path) -> set[str]:
    """A hard link or a copy does not show that it is one."""
    with suppress(FileNotFoundError, ValueError, TypeError, RecursionError):
        return set(json.loads((entry / _LINKS).read_bytes()))
    return set()


def _mirror(original: Path, mirror: Path, left_out: Collection[str], linked: Collection[str]) -> list[str]:
    """`linked` are what an earlier build has made in place of symbolic links. Returns those that are here now."""
    mirror.mkdir(parents=True, exist_ok=True)
    for link in mirror.iterdir():
        is_stale = link.name in left_out or not links.shows(link, original / link.name)
        if is_stale and (link.is_symlink() or str(link) in linked):
            with suppress(OSError):
                link.unlink()
    made = []
    with suppress(PermissionError):
        for path in (each for each in original.iterdir() if each.name not in left_out):
            if not links.shows(link := mirror / path.name, path):
                if link.exists():
                    # An earlier run has written it, and now the project has its own.
                    link.replace(link.with_name(f"{link.name}.{link.stat().st_mtime_ns}"))
                links.make(link, path, is_needed=False)
            if link.exists() and not link.is_symlink():
                made.append(str(link))
    return made
