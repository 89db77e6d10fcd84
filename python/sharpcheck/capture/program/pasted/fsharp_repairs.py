"""Repairs F# as its compiler's errors direct. Each attempt takes seconds, so a round repairs all that it can."""

import re
import textwrap
from dataclasses import dataclass, replace
from itertools import groupby

from sharpcheck.capture.program import compiler
from sharpcheck.capture.program.pasted.cells import Paste, SourceLine
from sharpcheck.model.report import Problem, Repair

_DEEPEST_BRACKETS = 200
LITERAL_OR_COMMENT = (
    r'"""[\s\S]*?"""|@"(?:[^"]|"")*"|"(?:[^"\\]|\\[\s\S])*"|//.*|\(\*(?!\))[\s\S]*?(?:\*\)|\Z)|\'(?:[^\'\\]|\\.)\''
)
_FROM_THE_WEB = re.compile(
    rf"{LITERAL_OR_COMMENT}|(?P<quoted>[\u201c\u201d][^\n\"\u201c\u201d]*[\"\u201c\u201d])|(?P<odd>[\t\xa0\u2002-\u200d\u202f\u2212\u2013])"
)
_PLAIN = {"\t": "    ", "\u2212": "-", "\u2013": "-", "\u200b": "", "\u200c": "", "\u200d": ""}
_UNDEFINED = re.compile(
    r"The (?:value or constructor|value, namespace, type or module|type|namespace or module) '(\w+)'"
)
_OPEN = re.compile(r"open\s")
_BARE_FUNCTION = re.compile(r"let\s+(?:private\s+)?(\w+|``.+``)\s*\(\)\s*(?::[^=]+)?=")
_DECLARATION = re.compile(
    r"(?:open|type|and|module|namespace)\s|let\s+(?:rec\s+|private\s+)?(?:\w+|``.+``)\s*[\w(]|\[<|//|\s|$"
)


@dataclass(frozen=True)
class FSharpError:
    code: str
    line: int
    column: int
    message: str

    def problem_in(self, lines: list[SourceLine]) -> Problem:
        line = lines[min(self.line, len(lines)) - 1]
        return Problem(self.message, line.number, max(line.column + self.column - 1, 1), self.code or None)


class FSharpScript:
    def __init__(self, paste: Paste, references: list[str]) -> None:
        self._references = references
        self.repairs: list[Repair] = []
        cells = [
            _dedented(cell.lines)
            for cell in paste.cells
            if not cell.doubtful or len(paste.cells) == 1 or _is_call(cell.text)
        ]
        self.lines = [line for cell in cells for line in cell]
        self._cells = [index for index, cell in enumerate(cells) for _ in cell]
        taken = {line.number for line in self.lines}
        for cell in paste.cells:
            if cell.lines[0].number not in taken:
                self.repairs.append(Repair("left out a block that is not F#", cell.lines[0].number))
        self._call_bare_functions()

    def too_deep(self) -> FSharpError | None:
        """The compiler would take minutes to find out."""
        depth = 0
        for at, line in enumerate(code_of(self.lines).split("\n")):
            for bracket in re.finditer(r"[][(){}]", line):
                if (depth := depth + (1 if bracket[0] in "([{" else -1)) > _DEEPEST_BRACKETS:
                    message = f"brackets are nested more than {_DEEPEST_BRACKETS} deep here. Split them."
                    return FSharpError("", at + 1, bracket.end(), message)
        return None

    def repair(self, errors: list[FSharpError]) -> bool:
        """Returns whether anything has changed."""
        before = list(self.lines)
        for step in (self._characters, self._old_api, self._opens, self._scopes):
            step(errors)
            # The errors' lines hold only as long as no line has been added.
            if len(self.lines) != len(before) or (step == self._characters and self.lines != before):
                break
        return self.lines != before

    def _line_of(self, error: FSharpError) -> SourceLine:
        return self.lines[min(error.line, len(self.lines)) - 1]

    def _note(self, message: str, line: SourceLine) -> None:
        self.repairs.append(Repair(message, line.number))

    def _characters(self, errors: list[FSharpError]) -> None:
        if not any(error.code in ("FS0010", "FS1161") for error in errors):
            return
        text = "\n".join(line.text for line in self.lines)
        repaired = _FROM_THE_WEB.sub(_plain, text).split("\n")
        for at, (line, new) in enumerate(zip(self.lines, repaired, strict=True)):
            if new != line.text:
                self._note("replaced curly quotes, dashes or odd spaces with plain ones", line)
                self.lines[at] = replace(line, text=new)

    def _old_api(self, errors: list[FSharpError]) -> None:
        for error in errors:
            at = min(error.line, len(self.lines)) - 1
            if error.code == "FS0003":
                self._substitute(at, r"\.grad ?\(\)", ".grad", "changed `grad()` to the property `grad`")
            elif error.code == "FS0855" and re.search(
                r"\.forward ?\(? ?\w+(?: ?: ?[\w.]+)? ?\)? ?[:=]", self.lines[at].text
            ):
                base = next((row for row in range(at, -1, -1) if "inherit " in self.lines[row].text), at)
                typed = "Module<TorchSharp.torch.Tensor, TorchSharp.torch.Tensor>"
                self._substitute(
                    base, r"\b(?:Custom)?Module(?= ?\()", typed, "changed `Module` to `Module<Tensor, Tensor>`"
                )

    def _substitute(self, at: int, pattern: str, new: str, message: str) -> None:
        line = self.lines[at]
        if (text := re.sub(pattern, new, line.text)) != line.text:
            self._note(message, line)
            self.lines[at] = replace(line, text=text)

    def _opens(self, errors: list[FSharpError]) -> None:
        names: dict[str, SourceLine] = {}
        for error in errors:
            if error.code == "FS0039" and (undefined := _UNDEFINED.match(error.message)):
                line = self._line_of(error)
                follows = line.text[error.column - 1 + len(undefined[1]) :].lstrip()[:1]
                use = f"{undefined[1]} x;" if error.message.startswith("The type") else f"_ = {undefined[1]}"
                names.setdefault(use + {"(": "();", ".": ".x;"}.get(follows, ";") * use.startswith("_"), line)
        if not names:
            return
        found = compiler.ask("Compiling.Repairing.Openings", {"uses": list(names), "references": self._references})
        top = next((at + 1 for at, line in enumerate(self.lines) if re.match(r"module [\w.]+\s*$", line.text)), 0)
        for opening, line in zip(found, names.values(), strict=True):
            # TorchSharp's extension methods, such as `to`, come with its namespace.
            for each in () if opening is None else ("TorchSharp", opening) if "TorchSharp" in opening else (opening,):
                if all(other.text.strip() != f"open {each}" for other in self.lines):
                    self._note(f"added `open {each}`", line)
                    self._insert(top, replace(line, text=f"open {each}", escapes=()))

    def _scopes(self, errors: list[FSharpError]) -> None:
        """A later cell may declare a name again. In one file it needs a module of its own for that."""
        if len(set(self._cells)) < 2 or not any(error.code == "FS0037" for error in errors):
            return
        self._note("put each cell into a module, since names are declared again", self._line_of(errors[0]))
        lines: list[SourceLine] = []
        for index, pairs in groupby(zip(self._cells, self.lines, strict=True), key=lambda pair: pair[0]):
            cell = [line for _, line in pairs]
            first, inside_string = replace(cell[0], escapes=()), False
            lines.append(replace(first, text=f"module Cell{index} ="))
            for line in cell:
                lines.append(line if inside_string else replace(line, text=f" {line.text}", column=line.column - 1))
                inside_string ^= line.text.count('"""') % 2 == 1
            lines += [replace(first, text=" do ()"), *(line for line in cell if _OPEN.match(line.text))]
            lines.append(replace(first, text=f"open Cell{index}"))
        self.lines, self._cells = lines, [0] * len(lines)

    def _call_bare_functions(self) -> None:
        """Where there are only declarations, nothing would run."""
        text = "\n".join(line.text for line in self.lines)
        if "EntryPoint" in text or not all(_DECLARATION.match(line.text) for line in self.lines):
            return
        for line in list(self.lines):
            if (found := _BARE_FUNCTION.match(line.text)) and len(
                re.findall(rf"(?<![\w.]){re.escape(found[1])}(?!\w)", text)
            ) == 1:
                self._note(f"added a call to `{found[1]}`", line)
                self._insert(len(self.lines), replace(line, text=f"{found[1]} () |> ignore", escapes=()))

    def _insert(self, at: int, line: SourceLine) -> None:
        self.lines.insert(at, line)
        self._cells.insert(at, self._cells[min(at, len(self._cells) - 1)])


def code_of(lines: list[SourceLine]) -> str:
    """With comments blanked and literals filled in, so that their brackets and commas do not count."""
    return re.sub(LITERAL_OR_COMMENT, _blanked, "\n".join(line.text for line in lines))


def _blanked(literal: re.Match[str]) -> str:
    return re.sub(r".", " " if literal[0].startswith(("//", "(*")) else "_", literal[0])


def _is_call(text: str) -> bool:
    return bool(re.match(r"\s*(?:[A-Za-z_][\w.]*\.[\w`]+ ?[(<]|type |for |#r )", text))


def _plain(found: re.Match[str]) -> str:
    if found["quoted"]:
        return f'"{found[0][1:-1]}"'
    return _PLAIN.get(found[0], " ") if found["odd"] else found[0]


def _dedented(lines: tuple[SourceLine, ...]) -> list[SourceLine]:
    """Blocks that were indented differently must line up. Within one, nothing moves."""
    texts = textwrap.dedent("\n".join(line.text for line in lines)).split("\n")
    return [
        replace(line, text=text, column=line.column + len(line.text) - len(text), escapes=())
        for line, text in zip(lines, texts, strict=True)
    ]
