"""The blocks of code in an issue's text."""

import re
from dataclasses import replace

from sharpcheck.capture.program.pasted import languages
from sharpcheck.capture.program.pasted.cells import Cell, Language, SourceLine, lines_of, width

_TAG = re.compile(r"[\s{.]*(?:language-|lang-)?([\w#+.-]*)")
# People choose these for their colours.
_LOOKALIKES = ("", "c", "cpp", "c++", "java", "js", "javascript", "code")


def blocks(text: str) -> list[Cell]:
    """A block whose tag names something else, such as python or text, is not among them."""
    from markdown_it import MarkdownIt

    written = lines_of(text)
    # Without HTML, so that a fence right after <details> counts.
    parser = MarkdownIt("commonmark", {"html": False}).disable(["inline", "reference", "lheading"])
    cells = []
    for token in parser.parse(text):
        if token.type in ("fence", "code_block") and token.map and token.content.strip():
            first = token.map[0] + (token.type == "fence")
            lines = [_placed(it.text, written[at].text, at + 1) for at, it in enumerate(lines_of(token.content), first)]
            lines[-1] = replace(lines[-1], text=lines[-1].text.rstrip().removesuffix("```"))
            info = token.info
            if info.rstrip().endswith((";", ")", "{")):
                # The code begins right after the fence, where the tag belongs.
                info, lines = "", [_placed(info.strip(), written[first - 1].text.rstrip(), first), *lines]
            found = _TAG.match(info)
            cells += _classified(found[1].lower() if found else "", tuple(lines))
    return cells


def _placed(text: str, written: str, number: int) -> SourceLine:
    """A quotation's marks and a list's indentation are gone from its start."""
    return SourceLine(text, number, max(width(written) - width(text), 0) + 1)


def _classified(tag: str, lines: tuple[SourceLine, ...]) -> list[Cell]:
    text = "\n".join(line.text for line in lines)
    tagged, guessed = languages.of_tag(tag), languages.guess(text)
    if tagged is None:
        return [Cell(guessed, lines)] if tag in _LOOKALIKES and (not tag or guessed is not Language.UNKNOWN) else []
    if guessed is not Language.UNKNOWN:
        return [Cell(Language.FSHARP if Language.FSHARP in (tagged, guessed) else tagged, lines)]
    if languages.is_report(text):
        return [Cell(Language.UNKNOWN, lines)]
    return [Cell(tagged, lines, doubtful=True)]
