"""Finds the code in what people post: a source file, a script, Markdown or a notebook."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from sharpcheck.capture.program.pasted import languages, markdown, notebooks, unfenced
from sharpcheck.capture.program.pasted.cells import Cell, Form, Language, Paste, SourceLine, lines_of
from sharpcheck.capture.program.tokens import TokenKind, tokens
from sharpcheck.model.errors import UsageError

__all__ = ["SUFFIXES", "Cell", "Form", "Language", "Paste", "SourceLine", "parse", "readings", "require_known_suffix"]

SUFFIXES = (".cs", ".csx", ".fsx", ".fs", ".md", ".markdown", ".ipynb", ".dib", ".txt")
MOST_CHARACTERS = 4_000_000
MOST_LINES = 200_000

_FENCE = re.compile(r"(?:^|\r)[ \t>]*(?:```|~~~)", re.MULTILINE)
_SCRIPT_DIRECTIVE = re.compile(r'(?:^|\r)[ \t]*#r[ \t]*@?"', re.MULTILINE)


def require_known_suffix(program: str) -> None:
    if (suffix := Path(program).suffix.lower()) and suffix not in SUFFIXES and not Path(program).is_dir():
        raise UsageError(f"{program} is not a kind of file that holds a program. Give one of {', '.join(SUFFIXES)}.")


def readings(text: str, suffix: str) -> Iterator[Paste]:
    """The ways to read it, for as long as none compiles. A post with no fences may have other things among its C#."""
    has_no_fences = suffix.lower() in ("", ".txt", ".md", ".markdown") and not _FENCE.search(text)
    if not has_no_fences or notebooks.looks_like_jupyter(text) or notebooks.looks_like_polyglot(text):
        yield parse(text, suffix)
        return
    _require_small(text)
    try:
        plain = parse(text, suffix)
    except UsageError:
        yield replace(_of_cells(Form.PROSE, unfenced.cells(text)), is_unfenced=True)
        return
    if plain.whole is not None or plain.language is Language.FSHARP:
        yield plain
        if plain.language is Language.FSHARP:
            return
    cells = unfenced.cells(text)
    code = _numbers(cell for cell in cells if cell.language is Language.CSHARP)
    # Markdown takes only indented lines for code, and would pass over the others without a word.
    if plain.whole is None and code <= _numbers(plain.cells):
        yield plain
    if code and (plain.whole is None or _code_of(cells).split() != text.split()):
        yield replace(_of_cells(Form.PROSE, cells), is_unfenced=True)


def _numbers(cells: Iterable[Cell]) -> set[int]:
    return {line.number for cell in cells for line in cell.lines if line.text.strip()}


def _code_of(cells: Iterable[Cell]) -> str:
    return "".join(cell.text for cell in cells if cell.language is Language.CSHARP)


def parse(text: str, suffix: str) -> Paste:
    """The suffix decides where it tells the kind, and otherwise the text does. Raises UsageError."""
    suffix = suffix.lower()
    is_unknown = suffix in ("", ".txt")
    if suffix == ".ipynb" or (is_unknown and notebooks.looks_like_jupyter(text)):
        paste = _of_cells(Form.SCRIPT, notebooks.jupyter_cells(text))
        _require_small("".join(cell.text for cell in paste.cells))
        return paste
    _require_small(text)
    if suffix == ".dib" or notebooks.looks_like_polyglot(text):
        return _of_cells(Form.SCRIPT, notebooks.polyglot_cells(text))
    if suffix in (".md", ".markdown") and not _FENCE.search(text) and languages.starts_as_code(text):
        suffix, is_unknown = "", True
    if suffix in (".md", ".markdown") or _has_fence(text):
        return _of_cells(Form.PROSE, markdown.blocks(text))
    if suffix in (".fsx", ".fs") or (is_unknown and languages.guess(text) is Language.FSHARP):
        return Paste(Form.SCRIPT, (Cell(Language.FSHARP, lines_of(text)),), whole=text)
    is_script = suffix == ".csx" or is_unknown or bool(_SCRIPT_DIRECTIVE.search(text))
    cell = Cell(Language.CSHARP, lines_of(text, as_csharp=True))
    return Paste(Form.SCRIPT if is_script else Form.FILE, (cell,), whole=text)


def _require_small(text: str) -> None:
    lines = max(text.count("\n"), text.count("\r"))
    for size, most, unit in ((len(text), MOST_CHARACTERS, "characters"), (lines, MOST_LINES, "lines")):
        if size > most:
            raise UsageError(f"the program has more than {most:,} {unit}. Have it read its data from a file.")


def _has_fence(text: str) -> bool:
    """One in a string or in a comment is the program's own."""
    if not _FENCE.search(text):
        return False
    try:
        return any(
            token.kind is TokenKind.CODE and text.startswith(("```", "~~~"), token.start) for token in tokens(text)
        ) or not languages.starts_as_code(text)
    except RecursionError:
        return False


def _of_cells(form: Form, cells: list[Cell]) -> Paste:
    cells = [cell for cell in cells if cell.text.strip()]
    sizes = {
        language: sum(len(cell.text) for cell in cells if cell.language is language and not cell.doubtful)
        for language in (Language.CSHARP, Language.FSHARP)
    }
    language = max(sizes, key=lambda each: sizes[each])
    chosen = tuple(cell for cell in cells if cell.language is language)
    if not chosen:
        way_out = "Put it between lines of ```csharp and ```." if form is Form.PROSE else "Give a .NET notebook."
        raise UsageError(f"there is no C# or F# code in it. {way_out}")
    return Paste(form, chosen, tuple(cell for cell in cells if cell.language is not language))
