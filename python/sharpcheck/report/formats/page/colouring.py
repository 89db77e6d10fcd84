"""Colours the syntax of lines of source."""

from pygments.lexers.dotnet import CSharpLexer, FSharpLexer
from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Number, String

from sharpcheck.report.formats.page.markup import Content, tag

_LEXERS = {"py": PythonLexer, "fs": FSharpLexer, "fsx": FSharpLexer}
# Short tags, since a listing has thousands.
_TAGS = ((Comment, "i"), (Keyword, "b"), (String, "q"), (Number, "u"))
_MOST_CHARACTERS = 150_000


def coloured(file: str, lines: list[str]) -> list[Content]:
    """One for each line. A very long text stays plain."""
    text = "\n".join(lines)
    if not lines or len(text) > _MOST_CHARACTERS:
        return list(lines)
    lexer = _LEXERS.get(file.rpartition(".")[2], CSharpLexer)()
    pieces: list[list[tuple[str | None, str]]] = [[]]
    for _, token, value in lexer.get_tokens_unprocessed(f"{text}\n"):
        name = next((name for kind, name in _TAGS if token in kind), None)
        for at, part in enumerate(value.split("\n")):
            if at:
                pieces.append([])
            if pieces[-1] and pieces[-1][-1][0] == name:
                part = pieces[-1].pop()[1] + part
            pieces[-1].append((name, part))
    # Whatever the lexer makes of it, the text must stay the user's.
    if ["".join(part for _, part in line) for line in pieces[:-1]] != lines:
        return list(lines)
    return [[tag(name, part) if name and part else part for name, part in line] for line in pieces[:-1]]
