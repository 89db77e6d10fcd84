"""The code cells of a Jupyter notebook (.ipynb) or a Polyglot one (.dib)."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Any

from sharpcheck.capture.program.pasted import languages
from sharpcheck.capture.program.pasted.cells import Cell, Language, SourceLine, lines_of, width
from sharpcheck.model.errors import UsageError

_KERNELS = "csharp|c#|fsharp|f#|markdown|md|meta|pwsh|powershell|html|javascript|js|sql|kql|mermaid|value|python|http"
_SWITCH = re.compile(rf"#!({_KERNELS})(?:\s|$)", re.IGNORECASE)
_JUPYTER = re.compile(r'\s*\{\s*"(?:cells|metadata|nbformat)"\s*:')
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"(\s*:)?')
_PIECE = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|[^\\]+", re.IGNORECASE)
_BREAK = re.compile("\r\n|[\r\n]")


def looks_like_jupyter(text: str) -> bool:
    return bool(_JUPYTER.match(text))


def looks_like_polyglot(text: str) -> bool:
    return bool(_SWITCH.match(text.lstrip()))


def polyglot_cells(text: str) -> list[Cell]:
    return list(_split(lines_of(text), Language.CSHARP))


def jupyter_cells(text: str) -> list[Cell]:
    document = _Document(text)
    try:
        metadata = document.root.get("metadata", {})
        named = metadata.get("kernelspec", {}).get("language") or metadata.get("language_info", {}).get("name")
        cells: list[Cell] = []
        for cell in document.root["cells"]:
            if document.value(cell["cell_type"]) == "code":
                kernel = _kernel(cell.get("metadata", {})) or named
                tag = "C#" if kernel is None else document.value(kernel).replace("polyglot-notebook", "C#")
                source = cell["source"]
                cells += _split(document.lines(source if isinstance(source, list) else [source]), languages.of_tag(tag))
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise UsageError("it is JSON, but not a notebook of format 4. Save it again from the editor.") from error
    return cells


def _kernel(metadata: dict[str, Any]) -> Any:
    older = metadata.get("dotnet_interactive", {}).get("language")
    return metadata.get("polyglot_notebook", {}).get("kernelName") or older


def _split(lines: Iterable[SourceLine], language: Language | None) -> Iterator[Cell]:
    """A line such as `#!fsharp` begins a cell."""
    kept: list[SourceLine] = []
    for line in (*lines, SourceLine("#!meta", 0)):
        if switch := _SWITCH.match(line.text):
            if language is not None and kept:
                yield Cell(language, tuple(kept))
            language, kept = languages.of_tag(switch[1]), []
        else:
            kept.append(line)


class _Document:
    """JSON whose string values are replaced by their offsets, since the json module does not tell where they are."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._starts = [0, *(found.end() for found in _BREAK.finditer(text))]
        self._counted = (0, 0, 1)
        try:
            json.loads(text)
            self.root = json.loads(_STRING.sub(lambda found: found[0] if found[1] else f'"{found.start()}"', text))
        except json.JSONDecodeError as error:
            raise UsageError(
                f"the notebook is not valid JSON at line {error.lineno} ({error.msg}). Save it again from the editor."
            ) from error
        except (RecursionError, ValueError) as error:
            raise UsageError("the notebook's JSON is nested too deeply, or has a number that is too long.") from error

    def value(self, offset: str) -> str:
        return str(json.loads(self._literal(offset)))

    def lines(self, offsets: list[str]) -> list[SourceLine]:
        lines: list[SourceLine] = []
        pieces: list[tuple[str, int]] = []
        for offset in offsets:
            for piece in _PIECE.finditer(self._literal(offset)[1:-1]):
                text = json.loads(f'"{piece[0]}"').encode(errors="replace").decode()
                if text != "\r":
                    pieces.append(("" if text == "\n" else text, int(offset) + 1 + piece.start()))
                if text == "\n":
                    lines.append(self._line(pieces))
                    pieces = []
        return [*lines, self._line(pieces)] if pieces else lines

    def _literal(self, offset: str) -> str:
        found = _STRING.match(self._text, int(offset.strip()))
        if found is None:
            raise ValueError(offset)
        return found[0]

    def _line(self, pieces: list[tuple[str, int]]) -> SourceLine:
        number, column = self._place(pieces[0][1])
        escapes, done = [], 0
        for text, offset in pieces:
            row, at = self._place(offset)
            escapes += [(done, at)] if row == number and done else []
            done += width(text)
        return SourceLine("".join(text for text, _ in pieces), number, column, escapes=tuple(escapes))

    def _place(self, offset: int) -> tuple[int, int]:
        """Counts on from the last place, since a whole notebook may be on one line."""
        number = bisect_right(self._starts, offset)
        row, start, column = self._counted
        if row != number or start > offset:
            start, column = self._starts[number - 1], 1
        self._counted = (number, offset, column + width(self._text[start:offset]))
        return number, self._counted[2]
