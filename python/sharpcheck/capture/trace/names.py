"""The names of a trace's source files. It holds short ones, and the absolute ones stay in this machine's cache."""

import hashlib
import json
import re
from contextlib import suppress

from sharpcheck.system import atomic, scratch

_FILE = re.compile(rb'(?<=[{,]"file":)"(?:[^"\\]|\\.)*+"')
_FOLDER = "trace-names"


def files_in(event: bytes) -> list[str]:
    return [json.loads(name) for name in _FILE.findall(event)]


def remember(absolute: dict[str, str]) -> str | None:
    """Returns the key to them. Without a cache, a replay here goes by the short names, as it does elsewhere."""
    if not absolute:
        return None
    data = json.dumps(absolute).encode()
    key = hashlib.sha256(data).hexdigest()
    with suppress(OSError, RuntimeError):
        (folder := scratch.cache() / _FOLDER).mkdir(parents=True, exist_ok=True)
        atomic.write(folder / key, data)
    return key


def recall(key: str | None) -> dict[str, str]:
    with suppress(OSError, RuntimeError):
        if key is not None and re.fullmatch("[0-9a-f]{64}", key):
            data = (scratch.cache() / _FOLDER / key).read_bytes()
            if hashlib.sha256(data).hexdigest() == key:
                return dict(json.loads(data))
    return {}


class Renamer:
    def __init__(self, names: dict[str, str]) -> None:
        self._names = {json.dumps(old).encode(): json.dumps(new).encode() for old, new in names.items()}

    def in_event(self, event: bytes) -> bytes:
        return _FILE.sub(lambda found: self._names.get(found[0], found[0]), event) if self._names else event
