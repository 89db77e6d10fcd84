"""Finds the loop that a call is in, by the source's indentation. It serves advice alone."""

import re
from typing import NamedTuple

from sharpcheck.capture.program.tokens import LINE_BREAK
from sharpcheck.model.lifetimes import Act, Pile

_LOOP = re.compile(r"\s*(?:\}\s*)?(?:await )?(?:for|foreach|while|do)\b|.*\bParallel\.For")
_NO_STATEMENT = re.compile(r"\s*(?:\{?\s*$|//|#)")


class Loop(NamedTuple):
    file: str
    line: int
    last_line: int
    awaits: bool

    def holds(self, act: Act) -> bool:
        return act.file == self.file and self.line <= act.line <= self.last_line


def around(pile: Pile, sources: dict[str, str]) -> Loop | None:
    """The innermost, but for those of a `forward`: a scope around the module's call serves them too."""
    frames = [(method, line, file) for method, line, file in pile.stack if line and file]
    places = [(pile.source.file, pile.source.line), *((file, line) for _, line, file in frames[1:])]
    outside = max((at + 1 for at, (method, _, _) in enumerate(frames) if method.endswith(".forward")), default=0)
    found = (_in_method(file, line, sources.get(file, "")) for file, line in places[outside:] + places[:outside])
    return next(filter(None, found), None)


def _in_method(file: str, line: int, source: str) -> Loop | None:
    lines = LINE_BREAK.split(source)
    depths = {at: len(text) - len(text.lstrip()) for at, text in enumerate(lines) if not _NO_STATEMENT.match(text)}
    inner = len(source)
    for at, depth in reversed(depths.items()):
        if at < line and depth < inner:
            inner = depth
            if _LOOP.match(lines[at]):
                end = next((end for end, other in depths.items() if end > at and other <= depth), len(lines))
                return Loop(file, at + 1, end, any(re.search(r"\bawait\b", each) for each in lines[at + 1 : end]))
    return None
