"""Reads `// sharpcheck: accept NAME, NAME -- reason` comments, and finds what each accepts."""

import difflib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sharpcheck.model.findings import Code, Finding, Unchecked
from sharpcheck.model.report import Acceptance, Notice, NoticeKind
from sharpcheck.report.accepting.outline import Outline
from sharpcheck.report.catalogue.names import suggestion

UNCHECKED = "unchecked"
"""Stands where a code would, for a call that could not be compared."""

_USAGE = "Write `// sharpcheck: accept CODE, CODE -- reason`."
_ADDRESSED = re.compile(r"sharpcheck\s*(?::|(?=\saccept\b))\s*(?P<verb>\w*):?(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
_WORD = re.compile(r"(?P<gap>[\s,]*)(?P<word>\w+(?:-\w+)*)")
_LIKE_A_CODE = re.compile(r"(?:sc|cs)-?\w*\d\w*|[a-z]{1,3}\d{3,}", re.IGNORECASE)


@dataclass(frozen=True)
class _Request:
    """One name in one comment."""

    name: str
    line: int
    column: int
    target_line: int | None
    reason: str | None


class Comments:
    def __init__(self, file: str, outline: Outline, entry_ids: Collection[str]) -> None:
        self._file, self._outline = file, outline
        self._names = {name.lower(): name for name in (*(code.value for code in Code), UNCHECKED, *entry_ids)}
        self._requests: list[_Request] = []
        self.mistakes: list[Notice] = []
        for comment in outline.comments:
            text = comment.text[2:].removesuffix("*/") if comment.text.startswith("/*") else comment.text
            if addressed := _ADDRESSED.fullmatch(text.lstrip("/*").strip()):
                self._read(addressed, *outline.position(comment.start), outline.line_meant_by(comment))

    def accept(self, found: Sequence[Finding | Unchecked]) -> tuple[dict[int, Acceptance], list[Notice]]:
        """What is accepted, by its index in `found`, and a notice for each name that accepts nothing."""
        accepted: dict[int, Acceptance] = {}
        unused = self._requests
        own_lines = [{each.line} for each in found]
        statements = [self._outline.lines_of(self._outline.statement_at(each.line, each.column)) for each in found]
        # A name that has matched on its own line goes no further, or it would hide the next argument's difference.
        for reach in (own_lines, statements):
            left = [index for index in range(len(found)) if index not in accepted]
            matches = {
                request: [at for at in left if request.target_line in reach[at] and request.name in _names(found[at])]
                for request in unused
            }
            for request, indices in matches.items():
                accepted |= dict.fromkeys(indices, Acceptance("comment", self._file, request.line, request.reason))
            unused = [request for request, indices in matches.items() if not indices]
        return accepted, [self._unused(request, found) for request in unused]

    def _read(self, addressed: re.Match[str], line: int, column: int, target_line: int | None) -> None:
        def complain(problem: str) -> None:
            self.mistakes.append(Notice(NoticeKind.BAD_COMMENT, self._file, problem, line, column))

        if addressed["verb"].lower() != "accept":
            complain(f"this comment is not understood, and accepts nothing. {_USAGE}")
            return
        words, reason = self._split(addressed["rest"])
        if not words:
            complain(f"this comment names no code, and accepts nothing. {_USAGE}")
        for word in words:
            if name := self._names.get(word.lower()):
                self._requests.append(_Request(name, line, column, target_line, reason))
            else:
                hint = suggestion(word, self._names.values())
                complain(f"{word} is neither a code nor a known difference, and accepts nothing. {hint}")

    def _split(self, text: str) -> tuple[list[str], str | None]:
        """The names, and the reason, which begins with the first word that cannot be meant as a name."""
        words: list[str] = []
        at = 0
        while (found := _WORD.match(text, at)) and (not words or self._is_name(found["word"], "," in found["gap"])):
            words.append(found["word"])
            at = found.end()
        return words, " ".join(text[at:].lstrip(" \t,:;.-\u2013\u2014").split()) or None

    def _is_name(self, word: str, follows_comma: bool) -> bool:
        is_near = bool(difflib.get_close_matches(word.lower(), self._names, cutoff=0.9))
        return is_near or bool(_LIKE_A_CODE.fullmatch(word)) or (follows_comma and "-" in word)

    def _unused(self, request: _Request, found: Sequence[Finding | Unchecked]) -> Notice:
        advice = "Remove it if the difference is gone."
        for each in found:
            is_caused_here = (
                isinstance(each, Finding)
                and each.cause_line == request.target_line
                and each.cause_file in (None, self._file)
            )
            if is_caused_here and request.name in _names(each):
                advice = f"This line causes it, and it is reported at line {each.line}. Accept it there."
        message = f"{request.name} is accepted here, and was not found here. {advice}"
        return Notice(NoticeKind.UNUSED_COMMENT, self._file, message, request.line, request.column)


def _names(found: Finding | Unchecked) -> set[str]:
    return {found.code.value, *(known.id for known in found.known)} if isinstance(found, Finding) else {UNCHECKED}
