"""Keeps a damaged file out of an incremental build. MSBuild would trust any file that is newer than its sources."""

import json
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sharpcheck.system import atomic

_CODE = (".dll", ".pdb", ".so", ".dylib")
_CHUNK = 1 << 20


@contextmanager
def sealed(artifacts: Path, seal: Path) -> Iterator[None]:
    """Removes what is not as the last good build left it, and records what this one leaves if it ends well."""
    recorded = _read(seal)
    if not recorded:
        _remove(artifacts / "bin")
    before = _times(artifacts)
    intact = {name for name in before.keys() & recorded.keys() if _fingerprint(artifacts / name) == recorded[name]}
    if any(name.startswith("obj/") for name in (before.keys() | recorded.keys()) - intact):
        _remove(artifacts / "obj")
    # What is in bin and was never recorded, the program has saved there.
    for name in recorded.keys() & before.keys() - intact:
        (artifacts / name).unlink(missing_ok=True)
    before = _times(artifacts)
    yield
    fingerprints: dict[str, object] = {}
    for name, time in _times(artifacts).items():
        if time != before.get(name) or (name not in intact and name.endswith(_CODE)):
            fingerprints[name] = _fingerprint(artifacts / name)
        elif name in intact:
            fingerprints[name] = recorded[name]
    if fingerprints != recorded:
        atomic.write(seal, json.dumps(fingerprints).encode())


def _read(seal: Path) -> dict[str, object]:
    with suppress(FileNotFoundError, ValueError, RecursionError):
        if isinstance(recorded := json.loads(seal.read_bytes()), dict):
            return recorded
    return {}


def _times(artifacts: Path) -> dict[str, tuple[int, int]]:
    """A copy keeps the time of modification of its original, and Windows has no time of change. So take both."""
    paths = (path for folder in ("bin", "obj") for path in (artifacts / folder).rglob("*") if path.is_file())
    statuses = {path.relative_to(artifacts).as_posix(): path.stat() for path in paths}
    return {name: (status.st_ctime_ns, status.st_mtime_ns) for name, status in statuses.items()}


def _fingerprint(path: Path) -> str:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            checksum = zlib.crc32(chunk, checksum)
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {checksum:08x}"


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
