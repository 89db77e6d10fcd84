"""Tells C# and F# from the Python, the output and the stack traces that are posted beside them."""

import re

from sharpcheck.capture.program.pasted.cells import Language

_TAGS = dict.fromkeys(("c#", "cs", "csharp", "c-sharp", "csx", "dotnet", ".net"), Language.CSHARP) | dict.fromkeys(
    ("f#", "fs", "fsharp", "fsx"), Language.FSHARP
)


def _lines(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"^[ \t]*+(?:{pattern})", re.MULTILINE)


_FSHARP = _lines(r"open (?:type )?[\w.]+ *$|(?:let|use) (?:mutable )?[\w(][^=\n]{0,200}=(?!.*;\s*$)|printfn ")
_CSHARP = _lines(
    r"(?:var|using|foreach|namespace|public|private|internal|static|void)[ (]|#r \"|#:\w|Console\.Write"
    r"|(?![#>]|at )[^\n]{0,2000}?[\w)\]}\"\u201d+-]; *(?://.*)?$"
)
_FOREIGN = _lines(
    r"import \w|from [\w.]+ import |def \w+\(|>>> |print\(|#include|template ?<|auto |EXPORT_API"
    r"|[^\n]{0,200}?\b(?:torch|std|at|c10)::"
)
_REPORT = _lines(
    r"Unhandled exception|Traceback \(|[\w.]*(?:Exception|Error)\b(?: ?:| *$)|at [\w.<>`|$\[\],]+\("
    r"|[^\n]{0,300}?\berror [A-Z]{2,6}\d{4}\b"
)
_CODE_START = re.compile(r"\s*(?://|/\*|\(\*|#[a-z:!]|\[|(?:using|namespace|open|let|var|global)\b|[^\r\n]{0,2000};)")


def of_tag(tag: str) -> Language | None:
    return _TAGS.get(tag.lower())


def guess(text: str) -> Language:
    text = text.replace("\r", "\n")
    fsharp, csharp = len(_FSHARP.findall(text)), len(_CSHARP.findall(text))
    if fsharp and fsharp >= csharp - text.count('#r "'):
        return Language.FSHARP
    return Language.CSHARP if csharp and not _is_foreign(text) else Language.UNKNOWN


def _is_foreign(text: str) -> bool:
    code = "\n".join(line.partition("//")[0] for line in text.split("\n") if not line.lstrip().startswith("print("))
    return bool(_FOREIGN.search(code)) or is_report(text)


def is_report(text: str) -> bool:
    """Whether it opens as an exception or a compiler's error does."""
    return bool(_REPORT.match(text.lstrip()))


def starts_as_code(text: str) -> bool:
    return bool(_CODE_START.match(text))
