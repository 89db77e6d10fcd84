"""Groups a program's tokens into statements, so that a place can be named by its code and not by its line."""

from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import pairwise

from sharpcheck.capture.program.tokens import LINE_BREAK, Token, TokenKind, tokens

_HEADERS = ("if", "for", "foreach", "while", "using", "lock", "fixed")


@dataclass(eq=False)
class Statement:
    """A statement, or the header of a compound one. The statements in its blocks and lambdas are not part of it."""

    tokens: list[Token] = field(default_factory=list)
    open_brackets: int = 0

    @property
    def words(self) -> list[str]:
        return [token.text for token in self.tokens]

    @property
    def text(self) -> str:
        """On one line, and without comments."""
        parts = [token.text for token in self.tokens[:1]]
        for before, token in pairwise(self.tokens):
            parts.append(token.text if before.end == token.start else f" {token.text}")
        return " ".join("".join(parts).split())


class Outline:
    def __init__(self, source: str, *, by_line: bool = False) -> None:
        self._source = source
        self._line_starts = [0, *(found.end() for found in LINE_BREAK.finditer(source))]
        everything = list(tokens(source))
        self.comments = [token for token in everything if token.kind is TokenKind.COMMENT]
        self._code = [token for token in everything if token.kind is TokenKind.CODE]
        self._statements = self._line_of_each() if by_line else _statement_of_each(self._code)

    def position(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def statement_at(self, line: int, column: int) -> Statement:
        if not self._code or not 0 < line <= len(self._line_starts):
            return Statement()
        start = self._line_starts[line - 1]
        # .NET counts columns in UTF-16 units.
        units = self._source[start : start + column].encode("utf-16-le", "surrogatepass")[: 2 * (column - 1)]
        offset = start + len(units.decode("utf-16-le", "replace"))
        return self._statements[max(self._tokens_up_to(offset) - 1, 0)]

    def lines_of(self, statement: Statement) -> set[int]:
        return {self.position(offset)[0] for token in statement.tokens for offset in (token.start, token.end - 1)}

    def repeat_of(self, statement: Statement) -> int:
        """1 for the first statement that has these tokens, 2 for the second."""
        words = statement.words
        alike = [each for each in dict.fromkeys(self._statements) if each.words == words]
        return alike.index(statement) + 1 if statement in alike else 1

    def line_meant_by(self, comment: Token) -> int | None:
        """The comment's own line if code precedes it there, and otherwise the next line of code."""
        line, index = self.position(comment.start)[0], self._tokens_up_to(comment.start)
        if index and self.position(self._code[index - 1].end - 1)[0] == line:
            return line
        return self.position(self._code[index].start)[0] if index < len(self._code) else None

    def _line_of_each(self) -> list[Statement]:
        lines: dict[int, Statement] = {}
        for token in self._code:
            lines.setdefault(self.position(token.start)[0], Statement()).tokens.append(token)
        return [line for line in lines.values() for _ in line.tokens]

    def _tokens_up_to(self, offset: int) -> int:
        return bisect_right(self._code, offset, key=lambda token: token.start)


def _statement_of_each(code: list[Token]) -> list[Statement]:
    block_braces = _block_braces(code)
    statements, current = [], Statement()
    interrupted: list[Statement] = []
    for token in code:
        if token in block_braces and token.text == "{":
            is_lambda = current.open_brackets > 0 or (bool(current.tokens) and current.tokens[-1].text == "=>")
            statements.append(current)
            interrupted.append(current if is_lambda else Statement())
            current = Statement()
        elif token in block_braces:
            current = interrupted.pop()
            statements.append(current)
        else:
            statements.append(current)
            current.tokens.append(token)
            current.open_brackets += (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))
            if current.open_brackets <= 0 and (token.text == ";" or (token.text == ")" and _is_header(current))):
                current = Statement()
    return statements


def _is_header(statement: Statement) -> bool:
    words = [token.text for token in statement.tokens[:3] if token.text not in ("else", "await")]
    return len(words) > 1 and words[0] in _HEADERS and words[1] == "("


def _block_braces(code: list[Token]) -> set[Token]:
    """The braces that hold statements, unlike those of an initializer, a pattern or a switch expression."""
    braces: set[Token] = set()
    unclosed: list[int] = []
    last_semicolon = -1
    for index, token in enumerate(code):
        if token.text == "{":
            unclosed.append(index)
        elif token.text == ";":
            last_semicolon = index
        elif token.text == "}" and unclosed:
            opening = unclosed.pop()
            if last_semicolon > opening or opening == index - 1:
                braces |= {code[opening], token}
    return braces
