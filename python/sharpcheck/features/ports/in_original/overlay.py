"""The files as the original sees them: the user's, beneath a scratch folder that takes every change.

The original runs on the port's weights, so nothing that it saves is worth a file of the user's.
"""

# It stands in for `os`, on whose plain strings pathlib is built.
# ruff: noqa: PTH103, PTH105, PTH109, PTH110, PTH112, PTH113, PTH114, PTH115, PTH118, PTH120, PTH208
import errno
import os
import shutil
import stat
from pathlib import Path

from sharpcheck.system import file_names

_MOST_LINKS = 40


class Overlay:
    """Its own calls must reach the real file system. A `name` is an absolute path, as the original knows it."""

    def __init__(self, root: Path, temporary: Path) -> None:
        self.root, self._temporary = str(root.resolve()), str(temporary.resolve())
        self._removed: set[Path] = set()

    def name_of(self, path: str, *, follow: bool = True) -> str:
        """With its links resolved, which may be the original's own."""
        (name, parts), links = file_names.split(self.shown(os.path.join(os.getcwd(), path))), 0
        while parts:
            name = os.path.normpath(os.path.join(name, parts.pop(0)))
            if file_names.is_special(name):
                return os.path.join(name, *parts)
            if (follow or parts) and os.path.islink(found := self.find(name)):
                if (links := links + 1) > _MOST_LINKS:
                    raise _error(errno.ELOOP, path)
                name, parts = file_names.split(os.path.join(os.path.dirname(name), os.readlink(found), *parts))
        return self.shown(name)

    def shown(self, path: str) -> str:
        return file_names.moved_back(self.root, path)

    def find(self, name: str) -> str:
        """Where it can be read."""
        copy = self._copy_of(name)
        is_users_folder = os.path.isdir(name) and os.path.isdir(copy)
        return copy if self._is_removed(name) or (os.path.lexists(copy) and not is_users_folder) else name

    def for_writing(self, name: str, *, keep: bool = True) -> str:
        """Where it can be changed. With `keep`, what it holds is there."""
        found, copy = self.find(name), self._copy_of(name)
        if self._is_device(found):
            return found
        if not os.path.isdir(self.find(os.path.dirname(name))):
            raise _error(errno.ENOENT, name)
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        if found != copy and os.path.isdir(found) and not os.path.islink(found):
            os.makedirs(copy, exist_ok=True)
        elif found != copy and os.path.lexists(found):
            if keep:
                shutil.copy2(found, copy, follow_symlinks=False)
            else:
                Path(copy).touch()
        return copy

    def entries(self, name: str) -> list[str]:
        found, copy = os.listdir(self.find(name)), self._copy_of(name)
        found += os.listdir(copy) if os.path.isdir(copy) else []
        return [each for each in dict.fromkeys(found) if os.path.lexists(self.find(os.path.join(name, each)))]

    def remove(self, name: str, *, is_folder: bool) -> None:
        if stat.S_ISDIR(os.lstat(self.find(name)).st_mode) != is_folder:
            raise _error(errno.ENOTDIR if is_folder else errno.EISDIR, name)
        if is_folder and self.entries(name):
            raise _error(errno.ENOTEMPTY, name)
        if os.path.lexists(self._copy_of(name)):
            (os.rmdir if is_folder else os.unlink)(self._copy_of(name))
        self._removed.add(Path(name))

    def move(self, source: str, target: str) -> None:
        os.lstat(self.find(source))
        if source == target:
            return
        if os.path.isdir(self.find(target)) and not os.path.islink(self.find(target)) and self.entries(target):
            raise _error(errno.ENOTEMPTY, target)
        os.replace(self._copy_whole(source), self.for_writing(target, keep=False))
        self._removed |= {Path(source), Path(target)}

    def _copy_of(self, name: str) -> str:
        """Its temporary files stay in place, so that native code and other processes find them."""
        return name if name.startswith(self._temporary) else file_names.moved_under(self.root, name)

    def _copy_whole(self, name: str) -> str:
        copy = self.for_writing(name)
        for entry in self.entries(name) if stat.S_ISDIR(os.lstat(copy).st_mode) else ():
            self._copy_whole(os.path.join(name, entry))
        return copy

    def _is_removed(self, name: str) -> bool:
        return bool(self._removed) and not self._removed.isdisjoint((Path(name), *Path(name).parents))

    def _is_device(self, path: str) -> bool:
        if file_names.is_special(path):
            return True
        return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path) or os.path.islink(path))


def _error(number: int, name: str) -> OSError:
    return OSError(number, os.strerror(number), name)
