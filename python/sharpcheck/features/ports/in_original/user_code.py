"""Tells the original's own code from the libraries that it calls."""

import inspect
import os
import sys
import sysconfig
from collections.abc import Hashable, Iterable
from pathlib import Path
from types import FrameType

import numpy
import torch
from torch import nn

from sharpcheck.features.ports.recording.calls import innermost_module
from sharpcheck.features.ports.records import Location
from sharpcheck.system.installation import PACKAGE


class UserCode:
    def __init__(self, name: str, path: Path) -> None:
        self._folder, self._shown_folder = path.parent, Path(name).parent
        packages = [Path(torch.__file__).parents[1], PACKAGE]
        packages += [Path(sysconfig.get_path(each)) for each in ("stdlib", "purelib", "platlib")]
        self._libraries = tuple(f"{each}{os.sep}" for each in packages)
        self._names: dict[str, str | None] = {str(path): name}
        self._own_package = f"{PACKAGE}{os.sep}"

    def locate(self) -> tuple[Location | None, nn.Module | None]:
        # Not this frame, which would hold itself, and with it the program's tensors.
        frame: FrameType | None
        frame = start = sys._getframe(1)
        while frame is not None and self._name_of(frame.f_code.co_filename) is None:
            frame = frame.f_back
        place = None if frame is None else Location(self._name_of(frame.f_code.co_filename) or "", frame.f_lineno)
        return place, innermost_module(start)

    def last_own(self, lines: Iterable[tuple[str, int | None]]) -> Location | None:
        own = [Location(name, line) for file, line in lines if line and (name := self._name_of(file))]
        return own[-1] if own else None

    def drawing_site(self) -> Hashable | None:
        """The calls that lead to a draw. None if it is the standard library's own affair, as a temporary name is."""
        frame = inspect.currentframe()
        calls: list[Hashable] = []
        while frame is not None and frame.f_code.co_filename.startswith(self._own_package):
            frame = frame.f_back
        if frame is None or frame.f_globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names:
            return None
        while frame is not None and len(calls) < 2:
            calls += [(frame.f_code, frame.f_lasti)] if self._name_of(frame.f_code.co_filename) else []
            frame = frame.f_back
        return tuple(calls) or None

    def prepare(self, path: Path, arguments: Iterable[str]) -> None:
        """Make this process look as if Python had been started on the script."""
        sys.argv = [self._names[str(path)] or "", *arguments]
        sys.path.insert(0, str(path.resolve().parent))
        sys.dont_write_bytecode = True
        # A fork would draw what every other one draws.
        torch.default_generator.seed()
        numpy.random.seed(int.from_bytes(os.urandom(4)))

    def _name_of(self, file: str) -> str | None:
        """As a report shows it. None for a library's."""
        if file not in self._names:
            is_own = not file.startswith(("<", *self._libraries)) and "site-packages" not in file
            path = Path(file)
            if path.is_relative_to(self._folder):
                path = self._shown_folder / path.relative_to(self._folder)
            self._names[file] = str(path) if is_own else None
        return self._names[file]
