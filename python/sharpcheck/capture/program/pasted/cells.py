"""Code that has been taken out of a file, and still knows its place there."""

import enum
import re
from dataclasses import dataclass
from itertools import accumulate

_BREAK = re.compile("(\r\n|[\r\n])")
_CSHARP_BREAK = re.compile("(\r\n|[\r\n\x85\u2028\u2029])")
_RARE_BREAK = re.compile("[\x85\u2028\u2029]")


class Language(enum.StrEnum):
    CSHARP = "C#"
    FSHARP = "F#"
    UNKNOWN = "neither C# nor F#"


class Form(enum.StrEnum):
    """As in Paste.cs."""

    FILE = "file"
    SCRIPT = "script"
    PROSE = "prose"


@dataclass(frozen=True)
class SourceLine:
    text: str
    number: int
    column: int = 1
    ending: str = "\n"
    escapes: tuple[tuple[int, int], ...] = ()
    """An offset in the text, and the column in the file from there on. Both count UTF-16 units, as .NET does."""


@dataclass(frozen=True)
class Cell:
    language: Language
    lines: tuple[SourceLine, ...]
    doubtful: bool = False
    """It may be output, whatever its tag says."""

    @property
    def text(self) -> str:
        return "".join(line.text + line.ending for line in self.lines)

    def line_at(self, offset: int) -> SourceLine:
        ends = accumulate(len(line.text + line.ending) for line in self.lines)
        return next(line for line, end in zip(self.lines, ends, strict=True) if offset < end)

    def for_host(self) -> dict[str, object]:
        anchors, offset = [], 0
        for line in self.lines:
            anchors += [(offset + at, line.number, column) for at, column in ((0, line.column), *line.escapes)]
            offset += width(line.text + line.ending)
        return {"text": self.text, "anchors": anchors, "doubtful": self.doubtful}


@dataclass(frozen=True)
class Paste:
    form: Form
    cells: tuple[Cell, ...]
    """At least one, and all in one language."""
    others: tuple[Cell, ...] = ()
    """Those that are in the other language, or have no tag and do not look like code."""
    whole: str | None = None
    """The file's text, where all of it is code."""
    is_unfenced: bool = False
    """Its cells were told from the text around them by their looks alone."""

    @property
    def language(self) -> Language:
        return self.cells[0].language

    @property
    def source(self) -> str:
        """The file with all but its code blanked. Reports quote it, and accept comments are read from it."""
        if self.whole is not None:
            return self.whole
        rows: dict[int, list[SourceLine]] = {}
        for line in (line for cell in self.cells for line in cell.lines):
            rows.setdefault(line.number, []).append(line)
        return "".join(f"{_row(rows.get(number, []))}\n" for number in range(1, max(rows) + 1))


def _row(lines: list[SourceLine]) -> str:
    if len(lines) != 1:
        # Where many lines share one of the file, a comment cannot tell which of them it is about.
        return " ".join(_RARE_BREAK.sub(" ", line.text.partition("//")[0].strip()) for line in lines)
    [line] = lines
    # Escapes have made the line longer in the file, and its columns must still fall within it.
    longer = line.escapes[-1][1] - line.escapes[-1][0] - line.column if line.escapes else 0
    return " " * (line.column - 1) + _RARE_BREAK.sub(" ", line.text) + " " * longer


def lines_of(text: str, *, as_csharp: bool = False) -> tuple[SourceLine, ...]:
    """C# knows more line breaks than editors do, and keeps them in its strings."""
    parts = (_CSHARP_BREAK if as_csharp else _BREAK).split(text)
    pairs = list(zip(parts[::2], [*parts[1::2], "\n"], strict=True))
    if len(pairs) > 1 and not parts[-1]:
        pairs.pop()
    return tuple(
        SourceLine(line, at + 1, ending=ending if as_csharp else "\n") for at, (line, ending) in enumerate(pairs)
    )


def width(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2
