"""What one line of a post looks like, taken by itself."""

import enum
import re
from functools import lru_cache

from sharpcheck.capture.program.pasted import languages


class Look(enum.Enum):
    CSHARP = enum.auto()
    PYTHON = enum.auto()
    EITHER = enum.auto()
    """A call or an assignment with no `;`. It is Python, or C# that has lost it."""
    PYTHONIC = enum.auto()
    """The same, with something that only Python has, such as `dim=0`."""
    SCRAP = enum.auto()
    """It has signs of code, and is no statement. Output often looks so."""
    REMARK = enum.auto()
    """It begins as a call does, and goes on as a sentence."""
    TEXT = enum.auto()
    """Prose or output."""


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


ARROW = re.compile(r"(?<=;)\s++(?:<-|<<|<==|\u2190).*")
"""A remark that points at a statement."""

_LITERAL = re.compile(r'"(?:[^"\\]|\\.)*+"|`[^`]*+`|(?<!\w)\'(?:[^\'\\]|\\.)*+\'|(?<!:)//.*|/\*.*?\*/')
_NAME = r"[^\W\d]\w*+"
_TYPE = rf"{_NAME}(?:\.{_NAME})*+(?:<[\w\s,.<>()\[\]?]*>)?\??(?:\[,*\])*+"
_MODIFIERS = "public|private|protected|internal|static|sealed|abstract|partial|override|virtual|readonly|const|async"
_KEYWORDS = f"{_MODIFIERS}|var|new|void|class|struct|record|using|await|in|is|not|out|ref|as|return|throw|else|where"
_WORD = rf"(?!(?:{_KEYWORDS})\b)[^\W\d_]++(?:['\u2019][a-z]++)?"

_SENTENCE = re.compile(rf"(?<![\w.]){_WORD}(?: (?:(?:{_KEYWORDS}) )*+{_WORD}){{2}}(?![\w(<\[])|\) {_WORD}[.?!:]$")
_GOES_ON = re.compile(r"\) (?!is |as |with |switch |where )[a-z']+(?: [\w'-]+|[.,?!:]|$)")
_SIGN_OF_CODE = re.compile(r"=|\w[(\[]|[a-z]\.[a-zA-Z]")
_DIRECTIVE = _any(
    r'#(?:[:!]|(?:r|i|load) *[@"\u201c])', r"#(?:if|elif|else|endif|(?:end)?region|define|pragma|nullable)\b"
)
_CSHARP = _any(
    r'\{(?! *")|\}',
    rf"\.{_NAME}[(<]|Console\.\w|(?:await|new|throw new) [\w.]+[(<]",
    r"(?:if|for|foreach|while|switch|using|lock|catch) ?\(|(?:else|try|finally|do|catch) *(?:\{|$)|else if\b",
    r"(?:global )?using (?:static |var )?[\w.]+ *(?:[=;]|$)",
    r"var \(|(?:var|int|long|float|double|bool|string|Tensor) \w+ *=",
    rf"{_TYPE} {_NAME} *= *(?:[\[{{]|new\b|[^\d\s].*\()",
    rf"{_TYPE} {_NAME}\((?:[^)]*$|.*\) *(?:\{{|=>))",
    rf"(?:(?:{_MODIFIERS}) )++{_TYPE} {_NAME} *(?:[(<=:{{]|$)",
    rf"(?:(?:{_MODIFIERS}) )*+(?:class|struct|record(?: struct)?|enum|interface|namespace) [\w.]+ *(?:[<({{]|: *\w|$)",
    r"\[[A-Z][\w.]*(?:\(.*\))?\]$",
)
_PYTHON = _any(
    r"import [\w.]+(?: as \w+)?(?:[,;] ?.*)?$|from [\w.]+ import |(?:async )?def \w+\(|@[\w.]+(?:\(|$)",
    r"(?:class \w+(?:\(.*\))?|for .+ in .+|with .+\).*|(?:if|elif|while) .+|else|except.*):(?: +#.*)?$",
    r">>>|In ?\[\d*\]:|print\(|self\.|super\(|assert |\w+(?:, *\w+)+ *= ",
)
_PYTHONISM = _any(
    r"\b(?:True|False|None)\b", r"[(,] *\w+=(?![=>])", r"\S +# ", r" @ |\*\*", r"\[[\w ,-]*:", r"\d\.[,\])]"
)
_STATEMENT = _any(
    rf"{_NAME}(?:[?!]?\.{_NAME}|\[[^\]]*\]|<[\w\s,.<>]*>)*+(?:\(| *(?:[-+*/%|&^]|\?\?)?=(?!=)|\+\+|--)", r"\(var "
)
_PRINTED_BY_PYTHON = ("tensor([", "torch.Size(", "array([")
LONGEST = 2000
"""Of a longer line, only the start is looked into, so that no pattern can take long."""


def masked(line: str) -> str:
    """Of the same length, with its strings, comments and quotations of code made plain."""
    start = _LITERAL.sub(lambda found: (" " if found[0][0] == "/" else '"') * len(found[0]), line[:LONGEST])
    return start + line[LONGEST:]


@lru_cache(maxsize=256)
def look_of(line: str) -> Look:
    """Whatever ends in `;` is C#, however broken, unless it is a sentence with nothing of code in it."""
    line = line.strip().strip("\u200b\ufeff")
    if line.startswith(("//", "/*")) or _DIRECTIVE.match(line):
        return Look.CSHARP
    code = masked(line).strip()
    has_end, code = code.endswith(";") or bool(ARROW.search(code)), code[:LONGEST]
    is_sentence = bool(_SENTENCE.search(code.partition(";")[0]))
    if has_end:
        return Look.TEXT if is_sentence and not _SIGN_OF_CODE.search(code) else Look.CSHARP
    if languages.is_report(code) or code.startswith(_PRINTED_BY_PYTHON):
        return Look.TEXT
    if _PYTHON.match(code) and not (is_sentence and code.endswith(":")):
        return Look.PYTHON
    if _CSHARP.match(code) or (");" in code and not _STATEMENT.match(code)):
        return Look.REMARK if is_sentence and not re.search("[{=]", code) else Look.CSHARP
    if not _STATEMENT.match(code):
        return Look.SCRAP if _SIGN_OF_CODE.search(code) and not is_sentence else Look.TEXT
    if _PYTHONISM.search(code) or re.search(r"[(,=] *'[^']{2,}'", line[:LONGEST]):
        return Look.PYTHONIC
    return Look.REMARK if is_sentence or _GOES_ON.search(code) else Look.EITHER
