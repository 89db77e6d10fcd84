"""Tells the original's own code from the libraries that it calls."""

from __future__ import annotations

import inspect
import os
import random
import re
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy
import torch
from torch import nn

from sharpcheck.ports.recorder import innermost_module
from sharpcheck.ports.records import Place

_OWN_GENERATOR = re.compile(rb"\b(Random|default_rng|RandomState)\(")
_JUST_SEEDED = 624
"""The position of a Mersenne Twister that has not been drawn from."""


class Surroundings:
    def __init__(self, name: str, path: Path) -> None:
        self._folder, self._shown_folder = path.parent, Path(name).parent
        packages = [Path(torch.__file__).parents[1], Path(__file__).parents[1]]
        packages += [Path(sysconfig.get_path(each)) for each in ("stdlib", "purelib", "platlib")]
        self._libraries = tuple(f"{each}{os.sep}" for each in packages)
        self._names: dict[str, str | None] = {str(path): name}
        self._has_generator = False
        self._read: set[str] = set()

    def locate(self) -> tuple[Place | None, nn.Module | None]:
        frame = start = inspect.currentframe()
        while frame is not None and self._name_of(frame.f_code.co_filename) is None:
            frame = frame.f_back
        place = None if frame is None else Place(self._name_of(frame.f_code.co_filename) or "", frame.f_lineno)
        return place, innermost_module(start)

    def last_own(self, lines: Iterable[tuple[str, int | None]]) -> Place | None:
        own = [Place(name, line) for file, line in lines if line and (name := self._name_of(file))]
        return own[-1] if own else None

    def has_own_randomness(self) -> bool:
        """Whether it has drawn from a generator of Python's or numpy's, or makes one."""
        for file in {file for file, name in self._names.items() if name} - self._read:
            self._read.add(file)
            with suppress(OSError):
                self._has_generator |= bool(_OWN_GENERATOR.search(Path(file).read_bytes()))
        positions = random.getstate()[1][-1], numpy.random.get_state(legacy=False)["state"].get("pos")
        self._has_generator |= any(position not in (_JUST_SEEDED, None) for position in positions)
        return self._has_generator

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
