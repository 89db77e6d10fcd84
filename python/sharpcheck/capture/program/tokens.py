"""Splits C# into tokens, just finely enough to tell comments from code and from text in literals."""

import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

_BREAKS = "\r\n\x85\u2028\u2029"
LINE_BREAK = re.compile(f"\r\n|[{_BREAKS}]")
"""As C# counts lines."""
_SPACE = re.compile(r"[\s\ufeff]*")
_COMMENT = re.compile(rf"//[^{_BREAKS}]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_DIRECTIVE = re.compile(rf"#[^{_BREAKS}]*")
_STRING_START = re.compile(r'(?P<prefix>\$*@\$*|\$*)(?P<quotes>"+)')
_OTHER = re.compile(rf"'(?:\\[^{_BREAKS}]\w*|[^'\\{_BREAKS}])'|@?\w+|=>|::|.", re.DOTALL)
_OPEN_BRACES = re.compile(r"\{+")


class TokenKind(enum.Enum):
    CODE = enum.auto()
    COMMENT = enum.auto()
    DIRECTIVE = enum.auto()


@dataclass(frozen=True)
class Token:
    kind: TokenKind
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def tokens(source: str, start: int = 0) -> Iterator[Token]:
    """A string literal is one token, together with the code in its holes."""
    while (start := _after(_SPACE, source, start)) < len(source):
        if _COMMENT.match(source, start):
            kind, end = TokenKind.COMMENT, _after(_COMMENT, source, start)
        elif source[start] == "#":
            kind, end = TokenKind.DIRECTIVE, _after(_DIRECTIVE, source, start)
        elif opening := _STRING_START.match(source, start):
            kind, end = TokenKind.CODE, _string_end(source, opening)
        else:
            kind, end = TokenKind.CODE, _after(_OTHER, source, start)
        yield Token(kind, source[start:end], start)
        start = end


@lru_cache(maxsize=1024)
def without_comments(source: str) -> str:
    pieces, start = [], 0
    for token in tokens(source):
        if token.kind is TokenKind.COMMENT:
            pieces.append(source[start : token.start])
            start = token.end
    return " ".join([*pieces, source[start:]])


def _after(pattern: re.Pattern[str], source: str, start: int) -> int:
    found = pattern.match(source, start)
    return found.end() if found else start


def _string_end(source: str, opening: re.Match[str]) -> int:
    is_verbatim, dollars = "@" in opening["prefix"], opening["prefix"].count("$")
    is_raw = len(opening["quotes"]) >= 3 and not is_verbatim
    closing = opening["quotes"] if is_raw else '"'
    is_plain = not (is_raw or is_verbatim)
    at = opening.start("quotes") + len(closing)
    while at < len(source):
        if (is_verbatim and source.startswith('""', at)) or (is_plain and source[at] == "\\"):
            at += 2
        elif source.startswith(closing, at):
            return at + len(closing)
        elif is_plain and source[at] in _BREAKS:
            return at  # Only in a region that `#if` has turned off.
        elif dollars and source[at] == "{":
            braces = _after(_OPEN_BRACES, source, at) - at
            opens_hole = braces >= dollars if is_raw else braces % 2 == 1
            at = _hole_end(source, at + braces) if opens_hole else at + braces
        else:
            at += 1
    return len(source)


def _hole_end(source: str, start: int) -> int:
    depth = 0
    for token in tokens(source, start):
        # After a colon comes the format, which is text again.
        if depth == 0 and token.text in ("}", ":"):
            return token.end
        depth += (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))
    return len(source)
