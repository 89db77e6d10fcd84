"""Drops the stack that libtorch prints with an error that nothing catches. Its message stays."""

import re

_OPENING = b"Exception raised from "
_FRAME = b"frame #"
_HEADING = re.compile(rb"Exception raised from .* \(most recent call first\):\n")
_OF_THE_STACK = re.compile(rb"frame #\d+: .*\n|<omitting python frames>\n|\n")
_LONGEST_LINE = 1 << 16


class StackFilter:
    """Takes standard error in pieces. Only what may yet become a line of a stack is held back."""

    def __init__(self) -> None:
        self._held = b""
        self._is_in_stack = False

    def passed(self, piece: bytes) -> bytes:
        """An empty piece is the end."""
        lines, self._held = (self._held + piece).splitlines(keepends=True), b""
        if piece and not lines[-1].endswith(b"\n") and self._may_belong(lines[-1]):
            self._held = lines.pop()
        kept = []
        for line in lines:
            self._is_in_stack = bool(_HEADING.match(line) or (self._is_in_stack and _OF_THE_STACK.match(line)))
            if not self._is_in_stack:
                kept.append(line)
        return b"".join(kept)

    def _may_belong(self, start: bytes) -> bool:
        return len(start) < _LONGEST_LINE and any(each.startswith(start[: len(each)]) for each in (_OPENING, _FRAME))
