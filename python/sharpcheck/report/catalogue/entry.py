"""One known difference, and how to recognise its findings. docs/reference/differences.md describes the keys."""

import re
from dataclasses import dataclass

from sharpcheck.model.findings import Code, KnownDifference

KINDS = {"bug": "TorchSharp bug", "default": "Different default", "trap": "Usage trap"}


def numbers_of(version: str | None) -> tuple[int, ...]:
    """Empty for what is no version."""
    found = re.match(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", version or "")
    return tuple(map(int, found.groups())) if found else ()


@dataclass(frozen=True)
class Pattern:
    """A finding must meet every condition that is not empty."""

    codes: tuple[Code, ...]
    calls: tuple[str, ...]
    causes: tuple[str, ...] = ()
    subjects: tuple[str, ...] = ()
    torchsharp: tuple[str, ...] = ()
    pytorch: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    program: tuple[str, ...] = ()
    from_step: int = 0


@dataclass(frozen=True)
class Entry:
    known: KnownDifference
    patterns: tuple[Pattern, ...]
    leads_to: tuple[Code, ...]
    """The codes of the errors that it also explains, where their cause is a finding that matches a pattern."""
    shows: str
    workaround: str
    after: str | None = None
    """The newest TorchSharp that is known not to have it yet."""
    fixed_in: str | None = None

    def is_in(self, version: str | None) -> bool:
        """A TorchSharp whose version is not known is taken for the newest."""
        if not (numbers := numbers_of(version)):
            return self.fixed_in is None
        return numbers_of(self.after) < numbers and not (self.fixed_in and numbers_of(self.fixed_in) <= numbers)

    @property
    def id(self) -> str:
        return self.known.id

    @property
    def codes(self) -> list[Code]:
        return sorted({*self.leads_to, *(code for pattern in self.patterns for code in pattern.codes)})
