"""Brings in the files that a script names with `#load` or `#!import`.

Their lines are numbered on from the script's own, so that one number tells both the file and the line.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from sharpcheck.capture.program.pasted import directives
from sharpcheck.capture.program.pasted.cells import Cell, Form, Language, Paste, SourceLine
from sharpcheck.capture.program.pasted.directives import Directives, Load
from sharpcheck.model.errors import UsageError
from sharpcheck.model.report import Problem

Reader: TypeAlias = Callable[[Path], Paste]


@dataclass(frozen=True)
class File:
    name: str
    offset: int
    """What is added to the number of each of its lines."""
    source: str


class Script:
    """A paste with all that it loads. Each file is taken once, ahead of the cell that first names it."""

    def __init__(self, program: str, paste: Paste, read: Reader) -> None:
        self._read, self._language, self._numbered = read, paste.language, 0
        self._seen: set[Path] = set()
        self._others: list[Cell] = []
        self.files: list[File] = []
        self.directives = Directives()
        self.modules: list[tuple[File, list[SourceLine]]] = []
        """F# compiles what it loads as a file of its own, which is a module."""
        cells = self._cells_of(program, paste, ())
        form = Form.SCRIPT if paste.form is Form.FILE and len(self.files) > 1 else paste.form
        self.paste = replace(paste, form=form, cells=tuple(cells), others=tuple(self._others))

    @property
    def sources(self) -> dict[str, str]:
        return {file.name: file.source for file in self.files}

    def file_of(self, line: int | None) -> File:
        return next((file for file in reversed(self.files) if file.offset < (line or 0)), self.files[0])

    def placed(self, problem: Problem) -> Problem:
        file = self.file_of(problem.line)
        return (
            replace(problem, file=file.name, line=problem.line - file.offset)
            if problem.line and file.offset
            else problem
        )

    def for_host(self) -> list[dict[str, object]]:
        return [{"path": file.name, "offset": file.offset} for file in self.files]

    def _cells_of(self, name: str, paste: Paste, loaders: tuple[str, ...]) -> list[Cell]:
        offset = self._numbered
        self._numbered += max(cell.lines[-1].number for cell in (*paste.cells, *paste.others))
        self.files.append(File(name, offset, paste.source))
        self._others += _renumbered(paste.others, offset)
        paste, found = directives.extract(replace(paste, cells=_renumbered(paste.cells, offset)), Path(name).parent)
        self.directives.add(found)
        cells: list[Cell] = []
        for index, cell in enumerate(paste.cells):
            for load in (each for each in found.loads if each.cell == index):
                try:
                    cells += self._loaded(load, (*loaders, name))
                except UsageError as error:
                    self.directives.problems.append(Problem(f"`{load.shown}`: {error}", *load.place))
            cells.append(cell)
        return cells

    def _loaded(self, load: Load, loaders: tuple[str, ...]) -> list[Cell]:
        name = os.path.normpath(Path(loaders[-1]).parent / load.path)
        if not os.path.isfile(name):  # noqa: PTH113
            raise UsageError(f"there is no file {name}. The path starts at the folder of the file that names it.")
        path, chain = Path(name).resolve(), [Path(each).resolve() for each in loaders]
        if path in chain:
            circle = ", which loads ".join([*loaders[chain.index(path) + 1 :], name])
            raise UsageError(f"{loaders[chain.index(path)]} loads {circle}. Move what they share to another file.")
        if path in self._seen:
            return []
        self._seen.add(path)
        paste, place = self._read(Path(name)), len(self.files)
        if paste.language is not self._language:
            raise UsageError(f"{name} is {paste.language}, and this is {self._language}. Build it, and use `#r`.")
        cells = self._cells_of(name, paste, loaders)
        if self._language is Language.CSHARP or load.is_import:
            return cells
        self.modules.append((self.files[place], [line for cell in cells for line in cell.lines]))
        return []


def _renumbered(cells: Iterable[Cell], offset: int) -> tuple[Cell, ...]:
    if not offset:
        return tuple(cells)
    return tuple(
        replace(cell, lines=tuple(replace(line, number=line.number + offset) for line in cell.lines)) for cell in cells
    )
