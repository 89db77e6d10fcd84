"""One known difference, and how to recognise its findings. docs/reference/differences.md describes the keys."""

from dataclasses import dataclass

from sharpcheck.model.findings import Code, KnownDifference

KINDS = {"bug": "TorchSharp bug", "default": "Different default", "trap": "Usage trap"}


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

    @property
    def id(self) -> str:
        return self.known.id

    @property
    def codes(self) -> list[Code]:
        return sorted({*self.leads_to, *(code for pattern in self.patterns for code in pattern.codes)})
