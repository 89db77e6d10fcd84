"""The result of a run."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from sharpcheck.model.findings import Finding, Severity, Unchecked
from sharpcheck.model.history import History
from sharpcheck.model.lifetimes import DeviceMemory, Ledger
from sharpcheck.model.port import Port


class Verdict(enum.StrEnum):
    AGREES = "agrees"
    DIFFERS = "differs"
    REFUSED = "refused"
    FAILED = "failed"
    BROKEN = "broken"
    UNCHECKED = "unchecked"
    RAN = "ran"
    """It ended well, and there was nothing to compare: under `run`, or as a test that does not use TorchSharp."""
    SKIPPED = "skipped"
    """A test that its framework did not run."""

    @property
    def exit_code(self) -> int:
        return 0 if self in (Verdict.RAN, Verdict.SKIPPED) else list(Verdict).index(self)


_WORST_FIRST = (Verdict.BROKEN, Verdict.DIFFERS, Verdict.REFUSED, Verdict.FAILED, Verdict.UNCHECKED)


@dataclass(frozen=True)
class Calls:
    seen: int = 0
    compared: int = 0


@dataclass(frozen=True)
class Devices:
    kind: str
    """`virtual`, `labels` or `real`. In a replay, also `cpu` or `xla`."""
    count: int

    @property
    def noun(self) -> str:
        return {"xla": "XLA device", "labels": "labelled GPU"}.get(self.kind, f"{self.kind} GPU")


@dataclass(frozen=True)
class Problem:
    """A compiler error, an exception that the program did not catch, or whatever else ended it."""

    message: str
    line: int | None = None
    column: int | None = None
    code: str | None = None
    notes: tuple[str, ...] = ()
    file: str | None = None
    """The source file that the line is in. None stands for the program itself."""
    ranks: tuple[int, ...] = ()
    """In a job of several processes, those that it is about."""


@dataclass(frozen=True)
class Repair:
    """A change that was made, in memory, so that the code compiles."""

    message: str
    line: int | None = None
    column: int | None = None


@dataclass(frozen=True)
class Acceptance:
    """Where the user has accepted something."""

    kind: Literal["comment", "baseline", "option"]
    file: str
    line: int | None
    """The comment's line."""
    reason: str | None


Found = TypeVar("Found", Finding, Unchecked)


@dataclass(frozen=True)
class Accepted(Generic[Found]):
    found: Found
    by: Acceptance


class NoticeKind(enum.StrEnum):
    BAD_COMMENT = "bad-comment"
    UNUSED_COMMENT = "unused-comment"
    UNUSED_BASELINE_ENTRY = "unused-baseline-entry"
    BASELINE_UPDATED = "baseline-updated"
    NO_SOURCE = "no-source"
    NO_INPUT = "no-input"
    TRACE_KEPT = "trace-kept"
    REAL_DEVICES = "real-devices"
    NOT_REPLAYED = "not-replayed"
    NO_LIFETIMES = "no-lifetimes"


@dataclass(frozen=True)
class Notice:
    """Something to know about the comments, the baseline, the sources or the files. It never decides the verdict."""

    kind: NoticeKind
    file: str
    message: str
    line: int | None = None
    column: int | None = None


FIX_GROUPS = ("fixed", "new", "remaining", "unconfirmed")

Position: TypeAlias = tuple[str, int, int]
"""A file, a line and a column."""


class Passes(NamedTuple):
    made: int
    """How often the calls at one place were completed."""
    first_found: int
    """In which of those passes a difference first showed there."""


@dataclass(frozen=True)
class Fix:
    """What changed between the runs of one program on two builds of TorchSharp."""

    before: "ProgramReport" = field(repr=False)
    """The report of the first run."""
    builds: tuple[str, str]
    """The first and the second, as they were given."""
    fixed: tuple[Finding, ...]
    """Of the first run. The second compared the same call, and found no difference."""
    new: tuple[Finding, ...]
    remaining: tuple[Finding, ...]
    """As the second run has them."""
    unconfirmed: tuple[Finding, ...]
    """Of the first run. The second did not get there or could not compare, as the last of the notes says."""


@dataclass(frozen=True)
class ProgramReport:
    program: str
    verdict: Verdict
    message: str | None = None
    """Why the program was refused or did not end well."""
    calls: Calls = Calls()
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    problems: tuple[Problem, ...] = ()
    devices: Devices | None = None
    versions: dict[str, str] = field(default_factory=dict)
    output: str | None = field(default=None, repr=False)
    """What the program wrote to its standard output, if that was captured."""
    sources: dict[str, str] = field(default_factory=dict, repr=False)
    """The text of each source file, by the name that findings give it."""
    accepted: tuple[Accepted[Finding], ...] = ()
    """The findings that a comment or the baseline accepts. They are not in `findings`."""
    accepted_unchecked: tuple[Accepted[Unchecked], ...] = ()
    """Likewise for `unchecked`."""
    notices: tuple[Notice, ...] = ()
    repairs: tuple[Repair, ...] = ()
    ranks: int | None = None
    """The number of processes, in a job of several."""
    test: str | None = None
    """The test's name, where the program is a test suite."""
    stopped_after: int | None = None
    """The number of optimizer steps after which the program was stopped, as had been asked."""
    fix: Fix | None = None
    """What has changed since a run on another build of TorchSharp, where two were given."""
    passes: dict[Position, Passes] | None = field(default=None, repr=False, compare=False)
    """For sharpcheck's own use in working out `fix`."""
    port: Port | None = None
    """How the program was compared with its Python original, where one was given."""
    original_sources: dict[str, str] = field(default_factory=dict, repr=False)
    """The text of the original, and of those of its files that findings name."""
    histories: tuple[History, ...] = field(default=(), repr=False, compare=False)
    """For sharpcheck's own use in making the page: one for each worker, if they were asked for."""
    command: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """For the page: the words after `sharpcheck` that make this run again."""
    capture: str | None = None
    """`shared` or `separate`: whether the program ran in the checker's process. None if it did not run."""
    has_inner_runs: bool = field(default=False, repr=False, compare=False)
    """For sharpcheck's own use: the program has called `Oracle`, which makes runs in processes of their own."""
    memory: tuple[DeviceMemory, ...] = field(default=(), repr=False)
    """Of each device that held a tensor."""
    fails_on_leaks: bool = field(default=False, repr=False, compare=False)
    """For sharpcheck's own use: the warnings about memory decide the verdict."""
    ledger: Ledger | None = field(default=None, repr=False, compare=False)
    """For sharpcheck's own use: what `memory` and the findings about lifetimes were made from. A trace keeps it."""

    as_text: ClassVar[Callable[["ProgramReport"], str]]
    """The package sets it, since the text format is in a layer that the model must not import."""

    @property
    def source(self) -> str:
        """The text of a program that is one file."""
        return self.sources.get(self.program, "")

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity is Severity.ERROR)

    @property
    def warnings(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity is Severity.WARNING)

    @property
    def exit_code(self) -> int:
        return self.verdict.exit_code

    def __str__(self) -> str:
        return self.as_text()


def exit_code_of(reports: list[ProgramReport]) -> int:
    """One code for several programs."""
    verdicts = {report.verdict for report in reports}
    return next((verdict.exit_code for verdict in _WORST_FIRST if verdict in verdicts), 0)


def locate(program: str, problem: Problem) -> str:
    """The problem's first line, as MSBuild would print it."""
    place = "" if problem.line is None else f"({problem.line},{problem.column or 1})"
    code = f" {problem.code}" if problem.code else ""
    where = f"on {name_ranks(problem.ranks)}, " if problem.ranks else ""
    return f"{problem.file or program}{place}: error{code}: {where}{problem.message}"


def name_ranks(ranks: tuple[int, ...]) -> str:
    *first, last = map(str, ranks)
    return f"ranks {', '.join(first)} and {last}" if first else f"rank {last}"
