"""Finds the C# in a post that has no fences, among its prose, its output and its Python.

Lines are left out only between whole statements and declarations. A line that may be C# is kept, so that the compiler
refuses it: a program that has lost a call could agree where the real one differs.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, groupby

from sharpcheck.capture.program.pasted.cells import Cell, Language, SourceLine, lines_of, width
from sharpcheck.capture.program.pasted.looks import ARROW, LONGEST, Look, look_of, masked
from sharpcheck.capture.program.tokens import TokenKind, tokens

_QUOTED = re.compile(r"\s*(?!>>>)(?:> ?)+")
_IN_BACKTICKS = re.compile(r"(\s*`)([^`;]++;[^`]*+)`\s*")
_LEAD_IN = re.compile(
    r"\s*+(?:[-*] |\d+[.)] |(?!(?:case|default|class|struct|record|public|internal)\b)[\w ,'\u2019#]*[\w#]: )"
    r" *+(?=[^:(]*\(.*;\s*(?:$|<-))"
)
_CLOSING = re.compile(r"\s*[}\])]+,?\s*")
_CONTINUATION = re.compile(r"\s*(?:[.{?:=]|&&|\|\||[-+*/] .*;\s*$)")
_ROOT = re.compile(r"\s*(\w+)")
_MEMBER = re.compile(r"\s*\w+(?:\.\w+)+\s*")
_DECLARED = re.compile(r"[\w>\]?] +(\w+) *[=;,)(]|[(,] *(\w+)(?=[\w, ]*\) *=)")
_PYTHON_HEADING = re.compile(
    r"(?i)\W*(?:(?:\w+\W+){0,3}(?:python|pytorch)(?:\W+\w+){0,3}\W*|.*\b(?:python|pytorch)\W*:\W*)"
)
_CSHARP_NAMED = re.compile(r"(?i)c#|sharp|\.net|\bbut\b")
_OUTPUT_HEADING = re.compile(
    r"(?i).*\b(?:outputs?|results?|prints|gives|get|got|expected|actual|log|error)\W*:\W*|\W*output\W*"
)
_MOST_LINES_AHEAD = 30


def cells(text: str) -> list[Cell]:
    """In the order of the text. What is not C# has the language UNKNOWN."""
    groups = groupby(_Reader(text).sorted_lines(), lambda each: Language.CSHARP if each[0] else Language.UNKNOWN)
    return [Cell(language, tuple(line for _, line in group)) for language, group in groups]


class _Reader:
    def __init__(self, text: str) -> None:
        self._lines = [_unquoted(line) for line in lines_of(text)]
        self._text = "".join(f"{line.text}\n" for line in self._lines)
        self._starts = list(accumulate((len(line.text) + 1 for line in self._lines), initial=0))
        self._in_csharp: set[str] = set()
        self._in_python: set[str] = set()
        self._heading: Look | None = None
        """PYTHON or TEXT below a heading that announces Python or output."""
        self._last: Look | None = None
        self._block_indent: int | None = None
        """Of the `def` or the like in whose body the last line of Python was."""

    def sorted_lines(self) -> Iterator[tuple[bool, SourceLine]]:
        at, above = 0, None
        while at < len(self._lines):
            line, end = self._lines[at], at + 1
            if not line.text.strip():
                above = None
                if self._last is Look.CSHARP:
                    yield True, line
            elif line.text.lstrip().startswith("//"):
                # It may head either language, and says nothing of the next line otherwise.
                above = None
                self._learn(line.text, Look.TEXT)
                yield True, line
            else:
                self._last = above = self._look_at(at, above)
                if above is Look.CSHARP:
                    end = self._end_of(at, len(self._lines))
                    self._heading = self._block_indent = None
                    yield from self._code(at, end)
                else:
                    self._learn(line.text, above)
                    yield False, line
            at = end

    def _look_at(self, at: int, above: Look | None) -> Look:
        """CSHARP, PYTHON or TEXT. `above` is that of the line before, unless that is blank."""
        text = self._lines[at].text
        look, root = look_of(text), _root_of(text)
        if self._last is Look.PYTHON and self._is_within_python(text):
            return Look.PYTHON
        if look in (Look.CSHARP, Look.PYTHON):
            return look
        following = self._lines[at + 1].text if at + 1 < len(self._lines) else ""
        follows_code, leads_code = above is Look.CSHARP, look_of(following) is Look.CSHARP
        is_csharps = root in self._in_csharp and root not in self._in_python
        if look is not Look.TEXT and (follows_code + leads_code + is_csharps) >= 2:
            return Look.CSHARP
        if look in (Look.EITHER, Look.PYTHONIC):
            return self._language_of(at, look, above, is_csharps)
        is_gap = text.strip() in ("...", "\u2026") and (self._last is Look.CSHARP or leads_code)
        opens_body = following.strip() == "{" and not text.rstrip().endswith((":", "."))
        is_pointed_at = look is Look.REMARK and "<-" in text
        is_member = is_csharps and _MEMBER.fullmatch(text)
        return Look.CSHARP if is_gap or opens_body or is_pointed_at or is_member else Look.TEXT

    def _is_within_python(self, text: str) -> bool:
        """The body of a block, or the end of a bracket."""
        is_in_block = self._block_indent is not None and _indent(text) > self._block_indent
        return (is_in_block and not masked(text).rstrip().endswith(";")) or bool(_CLOSING.fullmatch(text))

    def _language_of(self, at: int, look: Look, above: Look | None, is_csharps: bool) -> Look:
        """Of a statement whose first line has no `;`."""
        text, end = self._lines[at].text, self._end_of(at, min(at + _MOST_LINES_AHEAD, len(self._lines)))
        if masked(self._lines[end - 1].text).rstrip().endswith(";") or above is Look.CSHARP:
            return Look.CSHARP
        if self._heading is Look.TEXT and "(" not in text:
            return Look.TEXT
        if Look.PYTHON in (self._heading, above) or look is Look.PYTHONIC or self._is_python_ahead(at):
            return Look.PYTHON
        assigns_new_name = _root_of(text) not in self._in_csharp and re.match(r"\s*\w+ *=", text)
        return Look.PYTHON if assigns_new_name or (self._last is Look.PYTHON and not is_csharps) else Look.CSHARP

    def _is_python_ahead(self, at: int) -> bool:
        """In the same paragraph."""
        looks = (look_of(line.text) for line in self._lines[at : at + _MOST_LINES_AHEAD])
        return next((look for look in looks if look is not Look.EITHER), None) in (Look.PYTHON, Look.PYTHONIC)

    def _learn(self, text: str, look: Look) -> None:
        if look is Look.PYTHON:
            if self._block_indent is None or _indent(text) <= self._block_indent:
                self._block_indent = _indent(text) if text.rstrip().endswith(":") else None
            self._in_python.update(re.findall(r"(\w+)(?=[\w, ]{0,200}= )", text[:LONGEST]))
        elif _PYTHON_HEADING.fullmatch(text[:500]) and not _CSHARP_NAMED.search(text):
            self._heading = Look.PYTHON
        elif _OUTPUT_HEADING.fullmatch(text[:500]):
            self._heading = Look.TEXT
        elif text.lstrip().startswith("# ") and self._heading is Look.PYTHON and not _CSHARP_NAMED.search(text):
            self._last = Look.PYTHON
        elif self._heading is Look.PYTHON or text.rstrip().endswith(":"):
            self._heading = None

    def _code(self, start: int, end: int) -> Iterator[tuple[bool, SourceLine]]:
        """Words before a statement, and an arrow after one, are cut off."""
        lines, remarks = self._lines[start:end], []
        if lead_in := _LEAD_IN.match(masked(lines[0].text)[:LONGEST]):
            yield False, replace(lines[0], text=lines[0].text[: lead_in.end()])
            lines[0] = _from(lines[0], lead_in.end())
        for line in lines:
            plain = masked(line.text)
            self._in_csharp.update(name for names in _DECLARED.findall(plain[:LONGEST]) for name in names)
            if arrow := ARROW.search(plain):
                remarks.append(_from(line, arrow.start()))
            yield True, replace(line, text=line.text[: arrow.start()]) if arrow else line
        yield from ((False, remark) for remark in remarks)

    def _end_of(self, at: int, limit: int) -> int:
        """The line after the statement or the declaration that begins on this one."""
        depth, last = 0, ";"
        try:
            for token in tokens(self._text, self._starts[at]):
                if token.start >= self._starts[at + 1]:
                    if at + 1 == limit or not (depth > 0 or self._goes_on(at, last)):
                        break
                elif token.text in ("<", "\u2190") and last == ";" and depth <= 0:
                    break
                while at + 1 < limit and token.end > self._starts[at + 1]:
                    at += 1
                if token.kind is TokenKind.CODE:
                    depth += (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))
                    last = token.text
        except RecursionError:
            return limit
        return at + 1

    def _goes_on(self, at: int, last: str) -> bool:
        text, following = self._lines[at].text, self._lines[at + 1].text
        is_deeper = _indent(following) > _indent(text) and bool(following.strip())
        is_open = last in ("=", "=>", ",", "+", "-", "*", "/", "&", "|", "?")
        return last not in (";", "}") and (is_open or is_deeper or bool(_CONTINUATION.match(following)))


def _unquoted(line: SourceLine) -> SourceLine:
    if quoted := _QUOTED.match(line.text):
        line = _from(line, quoted.end())
    if code := _IN_BACKTICKS.fullmatch(line.text):
        return replace(_from(line, code.end(1)), text=code[2])
    return line


def _from(line: SourceLine, offset: int) -> SourceLine:
    return replace(line, text=line.text[offset:], column=line.column + width(line.text[:offset]))


def _root_of(text: str) -> str | None:
    return found[1] if (found := _ROOT.match(text)) else None


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())
