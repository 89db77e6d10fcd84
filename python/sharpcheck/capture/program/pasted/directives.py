"""Takes out the lines that a script host or `dotnet run` would act on: `#r`, `#:package` and their kin."""

import os
import re
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path

from sharpcheck.capture.program.pasted.cells import Cell, Language, Paste, SourceLine
from sharpcheck.capture.program.tokens import TokenKind, tokens
from sharpcheck.model.report import Problem, Repair

_DIRECTIVE = re.compile(
    r'\s*#(?:(?P<word>r|i|I|load|time|help)(?=[\s@"\u201c]|$)|(?P<long>[:!]\s*[\w/-]*))(?P<rest>.*)'
)
_QUOTED = re.compile(r'\s*@?["\u201c]+(?P<text>[^"\u201c\u201d]*)["\u201d]')
_COMMENT = re.compile(r'("[^"]*")|//.*')
_ID = r"(?P<id>[A-Za-z0-9_][\w.-]{0,99})"
_VERSION = r"(?P<version>[\w.*+-]{1,64}|[\[(][\w.,\s+-]{1,64}[\])])"
_NUGET = re.compile(rf"\s*(?:include\s*=\s*)?{_ID}\s*(?:[,@\s]\s*(?:version\s*=\s*)?{_VERSION}?)?\s*", re.I | re.ASCII)
_BUILT_IN = re.compile(r"(?:TorchSharp|TorchVision|SharpCheck|FSharp\.Core)(?:\.dll)?", re.IGNORECASE)


@dataclass(frozen=True)
class Package:
    id: str
    version: str | None
    line: int | None = None


@dataclass(frozen=True)
class Load:
    path: str
    is_import: bool
    """A notebook's `#!import` runs the code in its place, in F# too."""
    cell: int
    shown: str
    place: tuple[int, int]


@dataclass
class Directives:
    packages: list[Package] = field(default_factory=list)
    references: list[Path] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    loads: list[Load] = field(default_factory=list)

    def add(self, more: "Directives") -> None:
        named = {package.id.lower() for package in self.packages}
        self.packages += (package for package in more.packages if package.id.lower() not in named)
        self.references += more.references
        self.repairs += more.repairs
        self.problems += more.problems


def extract(paste: Paste, folder: Path) -> tuple[Paste, Directives]:
    """Their lines are left empty. `folder` is where relative paths start."""
    found = Directives()
    cells: list[Cell] = []
    for cell in paste.cells:
        lines = list(cell.lines)
        for index, directive in _directives_in(cell):
            _read(directive, lines[index], len(cells), folder, found)
            lines[index] = replace(lines[index], text="", escapes=())
        cells.append(replace(cell, lines=tuple(lines)))
    return replace(paste, cells=tuple(cells)), found


def _directives_in(cell: Cell) -> list[tuple[int, re.Match[str]]]:
    candidates = [(index, found) for index, line in enumerate(cell.lines) if (found := _DIRECTIVE.match(line.text))]
    if not candidates or cell.language is not Language.CSHARP:
        return candidates
    # One in a string or in a comment is only text.
    try:
        real = {token.start for token in tokens(cell.text) if token.kind is TokenKind.DIRECTIVE}
    except RecursionError:
        return []
    starts = list(accumulate((len(line.text + line.ending) for line in cell.lines), initial=0))
    return [(index, found) for index, found in candidates if starts[index] + found[0].index("#") in real]


def _read(directive: re.Match[str], line: SourceLine, cell: int, folder: Path, found: Directives) -> None:
    word, rest = directive["word"] or "".join(directive["long"].split()), directive["rest"]
    quoted = _QUOTED.match(rest)
    target = quoted["text"].strip() if quoted else rest.strip()
    shown, place = directive[0].strip()[:100], (line.number, line.column + directive[0].index("#"))
    file = folder / _with_slashes(target)
    if word == ":package" or (word == "r" and target.lower().startswith("nuget:")):
        if package := _NUGET.fullmatch(" ".join((target if word == ":package" else target[len("nuget:") :]).split())):
            found.packages.append(Package(package["id"], package["version"], line.number))
        else:
            found.problems.append(Problem(f"`{shown}` names no package. Give its name, and then a version.", *place))
    elif word in ("load", "!import") and target and not target.lower().startswith("nuget:"):
        # F# takes several files in one directive.
        paths = [each["text"] for each in _QUOTED.finditer(_COMMENT.sub(r"\1", rest))] or [target]
        found.loads += (Load(_with_slashes(path), word != "load", cell, shown, place) for path in paths)
    elif word in ("load", ":project", ":include", ":ref", "!import"):
        message = f"`{shown}` needs code that is not in this file. Put that code here, or give a --reference."
        found.problems.append(Problem(message, *place))
    elif word == "r" and not _BUILT_IN.fullmatch(file.name) and os.path.isfile(file):  # noqa: PTH113
        found.references.append(file.absolute())
    elif not word.startswith("!/"):
        found.repairs.append(Repair(f"ignored `{shown}`", *place))


def _with_slashes(path: str) -> str:
    return path.replace("\\", "/")
