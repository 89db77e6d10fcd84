"""Sends the original's file operations through an Overlay. Linux refuses the writes that get round that."""

# It stands in for `os`, on whose plain strings pathlib is built.
# ruff: noqa: PTH109, PTH112, PTH113, PTH114, PTH116, PTH118
from __future__ import annotations

import builtins
import functools
import importlib
import inspect
import io
import os
import stat
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch.jit._script import RecursiveScriptModule

from sharpcheck.features.ports.in_original.overlay import Overlay
from sharpcheck.system import file_names, landlock

Function: TypeAlias = Callable[..., Any]

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Functions that are given one path: their module, their name, and that argument's position and name.
_READERS = [
    *(("os", name, 0, "path") for name in ("stat", "access", "chdir", "getxattr", "listxattr")),
    ("torch.jit", "load", 0, "f"),
    ("safetensors", "safe_open", 0, "filename"),
]
_WRITERS = [
    *(("os", name, 0, "path") for name in ("chmod", "chown", "utime", "truncate", "setxattr", "removexattr")),
    ("torch._C", "PyTorchFileWriter", 0, "name"),
    ("torch.jit", "save", 1, "f"),
    ("safetensors", "serialize_file", 1, "filename"),
    ("sqlite3", "connect", 0, "database"),
]
_ON_LINKS = {"lstat": False, "readlink": False, "mkdir": True, "mkfifo": True, "lchown": True}
"""Those that do not follow a link, and whether they write."""
_QUESTIONS = {"exists": True, "isdir": True, "isfile": True, "islink": False, "lexists": False}


def redirect(folder: Path, before_use: Callable[[], object]) -> None:
    """For the rest of this process. `folder` takes what it writes. A file may be one that the port has yet to save."""
    (root := folder / "files").mkdir()
    (temporary := folder / "temporary").mkdir()
    os.environ.update(dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temporary)))
    tempfile.tempdir = None
    file_names.copy_only_through_open()
    landlock.allow_writes_only_in([root, temporary, *filter(Path.is_dir, (Path("/dev"), Path("/proc")))])
    _Redirection(Overlay(root, temporary), before_use).patch()


class _Redirection:
    def __init__(self, overlay: Overlay, before_use: Callable[[], object]) -> None:
        self._overlay, self._before_use = overlay, before_use
        self._local = threading.local()

    def patch(self) -> None:
        stand_ins: dict[Function, Function] = {
            os.open: self._open,
            os.listdir: self._listdir,
            os.scandir: self._scandir,
            os.getcwd: lambda: self._overlay.shown(os.getcwd()),
            os.symlink: self._on_path(os.symlink, 1, "dst", writes=True, follow=False),
            os.link: self._link,
            os.rmdir: functools.partial(self._remove, is_folder=True),
            **dict.fromkeys((os.remove, os.unlink), self._remove),
            **dict.fromkeys((os.rename, os.replace), self._move),
        }
        for name, writes in _ON_LINKS.items():
            if function := getattr(os, name, None):
                stand_ins[function] = self._on_path(function, 0, "path", writes=writes, follow=False)
        # On Windows these are native, and do not go through os.stat.
        for name, follow in _QUESTIONS.items():
            if inspect.isbuiltin(function := getattr(os.path, name)):
                stand_ins[function] = self._on_path(function, 0, "path", writes=False, follow=follow)
        for entry in (*_READERS, *_WRITERS):
            with suppress(ImportError, AttributeError):
                function = getattr(importlib.import_module(entry[0]), entry[1])
                stand_ins[function] = self._on_path(function, *entry[2:], writes=entry in _WRITERS)
        patches = {id(real): self._unless_within(real, each) for real, each in stand_ins.items()}
        patches[id(io.open)] = self._opening(builtins.open)
        # Modules have taken these under names of their own. The importer keeps to the real ones.
        for module in [each for name, each in sys.modules.items() if name not in ("posix", "nt", "_io")]:
            names = getattr(module, "__dict__", {})
            for name in [name for name, value in names.items() if id(value) in patches]:
                names[name] = patches[id(names[name])]
        mapped, saved = torch.UntypedStorage.from_file, RecursiveScriptModule.save
        torch.UntypedStorage.from_file = self._unless_within(mapped, self._on_path(mapped, 0, "filename", writes=False))  # type: ignore[method-assign]
        save = self._unless_within(saved, self._on_path(saved, 1, "f", writes=True))
        RecursiveScriptModule.save = lambda *args, **kwargs: save(*args, **kwargs)  # type: ignore[method-assign]

    def _unless_within(self, real: Function, stand_in: Function) -> Function:
        def patched(*args: Any, **kwargs: Any) -> Any:
            if getattr(self._local, "is_within", False):
                return real(*args, **kwargs)
            self._local.is_within = True
            try:
                return stand_in(*args, **kwargs)
            finally:
                self._local.is_within = False

        # Like a built-in function, it does not become a method of a class that holds it.
        return staticmethod(functools.update_wrapper(patched, real, updated=()))

    def _name(self, path: Any, folder: int | None = None, *, follow: bool = True) -> str:
        base = "" if folder is None else file_names.of_descriptor(folder)
        if not os.fsdecode(path).endswith(".py"):
            self._before_use()
        return self._overlay.name_of(os.path.join(base, os.fsdecode(path)), follow=follow)

    def _place(self, name: str, *, writes: bool, keep: bool = True) -> str:
        return self._overlay.for_writing(name, keep=keep) if writes else self._overlay.find(name)

    def _on_path(self, real: Function, at: int, keyword: str, *, writes: bool, follow: bool = True) -> Function:
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            path = args[at] if len(args) > at else kwargs.get(keyword)
            if not isinstance(path, str | bytes | os.PathLike) or path in ("", ":memory:"):
                return real(*args, **kwargs)
            name = self._name(path, kwargs.pop("dir_fd", None), follow=follow and kwargs.get("follow_symlinks", True))
            place = self._place(name, writes=writes)
            try:
                if len(args) > at:
                    return real(*args[:at], place, *args[at + 1 :], **kwargs)
                return real(*args, **kwargs | {keyword: place})
            except OSError as error:
                error.filename = os.fspath(path)
                raise

        return stand_in

    def _open(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        name = self._name(path, dir_fd, follow=not flags & (getattr(os, "O_NOFOLLOW", 0) | os.O_EXCL))
        try:
            return os.open(self._place(name, writes=bool(flags & _WRITING), keep=not flags & os.O_TRUNC), flags, mode)
        except OSError as error:
            error.filename = os.fspath(path)
            raise

    def _opening(self, real: Function) -> Function:
        def opener(path: Any, flags: int) -> int:
            return os.open(path, flags, 0o666)

        def patched(*args: Any, **kwargs: Any) -> Any:
            return real(*args, **kwargs if len(args) > 7 else kwargs | {"opener": kwargs.get("opener") or opener})

        return staticmethod(functools.update_wrapper(patched, real, updated=()))

    def _folder(self, path: Any) -> str:
        return self._name(".", path) if isinstance(path, int) else self._name(path or ".")

    def _listdir(self, path: Any = None) -> list[Any]:
        names = self._overlay.entries(self._folder(path))
        return list(map(os.fsencode, names)) if isinstance(path, bytes) else names

    def _scandir(self, path: Any = None) -> _Entries:
        folder, names = self._folder(path), self._listdir(path)
        shown = "" if isinstance(path, int) else os.fspath(path or ".")
        return _Entries(
            [_Entry(each, os.path.join(shown, each), os.path.join(folder, os.fsdecode(each))) for each in names]
        )

    def _remove(self, path: Any, *, dir_fd: int | None = None, is_folder: bool = False) -> None:
        self._overlay.remove(self._name(path, dir_fd, follow=False), is_folder=is_folder)

    def _move(self, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
        self._overlay.move(self._name(src, src_dir_fd, follow=False), self._name(dst, dst_dir_fd, follow=False))

    def _link(self, src: Any, dst: Any, **_: Any) -> None:
        os.link(*(self._place(self._name(each), writes=True) for each in (src, dst)))


class _Entry:
    """In place of an os.DirEntry, which cannot be made."""

    def __init__(self, name: str, path: str, whole: str) -> None:
        self.name, self.path, self._whole = name, path, whole

    def __fspath__(self) -> str:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._whole, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self._whole) if follow_symlinks else stat.S_ISDIR(os.lstat(self._whole).st_mode)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self._whole) if follow_symlinks else stat.S_ISREG(os.lstat(self._whole).st_mode)

    def is_symlink(self) -> bool:
        return os.path.islink(self._whole)

    def is_junction(self) -> bool:
        return False


class _Entries(Iterator[_Entry]):
    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
