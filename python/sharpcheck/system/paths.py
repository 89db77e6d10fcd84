"""Takes this machine's folders out of what is made to be shared: a page or a trace."""

import dataclasses
import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

_DRIVE, _SLASH = ("[A-Za-z]:", r"[/\\]") if os.name == "nt" else ("", "/")
_REST = rf"(?:{_SLASH}[\w.@+-]*[\w@+-])+"
_ABSOLUTE = rf"(?<![\w./~+)\]-])(?P<top>{_DRIVE}{_SLASH}[\w.@+-]+){_REST}"
_ELSEWHERE = "..."


class Shortener:
    """A path becomes relative to the current folder or to one above it, or else `.../name`. No two become one."""

    def __init__(self, names: Iterable[str]) -> None:
        """`names` are those of files, which are found in a text even if they have spaces."""
        names = sorted(set(names))
        # From /home or from the root, a path would still tell nearly all.
        self._bases = [each for each in (Path.cwd(), *Path.cwd().parents[:-2]) if each.name]
        self._taken = set(names)
        self.short: dict[str, str] = {}
        known = sorted((name for name in names if _parsed(name).is_absolute()), key=len, reverse=True)
        for name in known:
            self._shortened(name)
        folders = (rf"(?<![\w./]){re.escape(str(base))}{_REST}" for base in self._bases)
        self._pattern = re.compile(
            "|".join([*(rf"{re.escape(name)}(?!\w|{_SLASH})" for name in known), *folders, _ABSOLUTE])
        )

    def within(self, value: Any) -> Any:
        """A copy of some plain data, with the paths in all its strings shortened."""
        if type(value) is str:
            return self._pattern.sub(self._replaced, value) if "/" in value or "\\" in value else value
        if isinstance(value, dict):
            return {self.within(key): self.within(each) for key, each in value.items()}
        if isinstance(value, tuple | list):
            return getattr(value, "_make", type(value))(map(self.within, value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = (each.name for each in dataclasses.fields(value) if each.init)
            return dataclasses.replace(value, **{name: self.within(getattr(value, name)) for name in fields})
        return value

    def _replaced(self, found: re.Match[str]) -> str:
        return self._shortened(found[0]) if found["top"] is None or os.path.isdir(found["top"]) else found[0]  # noqa: PTH112

    def _shortened(self, name: str) -> str:
        if name not in self.short:
            path = _parsed(name)
            relative = (path.relative_to(base).as_posix() for base in self._bases if path.is_relative_to(base))
            tails = ("/".join((_ELSEWHERE, *path.parts[-count:])) for count in range(1, len(path.parts)))
            self.short[name] = next((each for each in (*relative, *tails) if each not in self._taken), name)
            self._taken.add(self.short[name])
        return self.short[name]


def _parsed(name: str) -> PurePath:
    """An assembly may have been built on Windows."""
    return PurePosixPath(name) if name.startswith("/") else PureWindowsPath(name)


def absolute(path: str | os.PathLike[str]) -> Path:
    """Without following links, as .NET reads paths."""
    return Path(os.path.normpath(Path(path).absolute()))
