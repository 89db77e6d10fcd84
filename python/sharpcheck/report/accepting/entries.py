"""Describes a finding for a baseline: by its code and its statement, and by nothing that an unrelated edit changes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sharpcheck.model.findings import Code, Finding, Unchecked
from sharpcheck.report.accepting.comments import UNCHECKED
from sharpcheck.report.accepting.outline import Outline

# These list every parameter of the model, so a new subject is a new layer and not a new difference.
_OF_THE_WHOLE_MODEL = (Code.ZEROS_FOR_NONE, Code.STATE_DICT_GRAD)
_THROWS = (Code.ONLY_TORCHSHARP_THROWS, Code.ONLY_PYTORCH_THROWS)
_LINE_NUMBER = re.compile(r"\bline \d+")


@dataclass(frozen=True)
class BaselineEntry:
    code: str
    call: str
    statement: str
    cause: str | None = None
    subjects: tuple[str, ...] = ()
    repeat: int = 1
    """Which of the file's statements with this very text it is."""
    file: str | None = None
    """The source file, from the baseline's folder, unless it is the program itself."""
    test: str | None = None
    reason: str | None = None

    def covers(self, other: "BaselineEntry") -> bool:
        return self._identity == other._identity and set(other.subjects) <= set(self.subjects)

    @property
    def _identity(self) -> tuple[str | None, ...]:
        # For replicas, the cause is the likeliest line, and another version may name a better one.
        cause = None if Code.REPLICAS_START_UNEQUAL <= self.code <= Code.RANKS_PART else self.cause
        return self.test, self.file, self.code, self.call, cause, "".join(self.statement.split())


def entry_for(found: Finding | Unchecked, outline: Outline) -> BaselineEntry:
    statement = outline.statement_at(found.line, found.column)
    repeat = outline.repeat_of(statement)
    if isinstance(found, Unchecked):
        return BaselineEntry(UNCHECKED, found.call, statement.text, repeat=repeat)
    return BaselineEntry(found.code.value, found.call, statement.text, found.cause_call, _subjects(found), repeat)


def pair(recorded: Sequence[BaselineEntry], current: Sequence[BaselineEntry]) -> dict[int, int]:
    """For each current entry that a recorded one covers, the index of that one. A recorded entry is used once."""
    candidates = sorted(
        (len(old.subjects) - len(new.subjects), abs(old.repeat - new.repeat), at, index)
        for at, new in enumerate(current)
        for index, old in enumerate(recorded)
        if old.covers(new)
    )
    pairs: dict[int, int] = {}
    for *_, at, index in candidates:
        if at not in pairs and index not in pairs.values():
            pairs[at] = index
    return pairs


def _subjects(finding: Finding) -> tuple[str, ...]:
    if finding.code in _OF_THE_WHOLE_MODEL or finding.code.is_about_memory:
        return ()
    if finding.code in _THROWS:
        thrown = finding.torchsharp if finding.code is Code.ONLY_TORCHSHARP_THROWS else finding.pytorch
        return (thrown.partition(":")[0],)
    return tuple(sorted({_LINE_NUMBER.sub("line N", item.subject) for item in finding.items}))
