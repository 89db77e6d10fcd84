"""What a comparison can find. This is plain data, and does not import torch."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from sharpcheck.model.errors import UsageError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Arrays: TypeAlias = tuple[NDArray[Any] | None, NDArray[Any] | None]
else:
    # msgspec evaluates the annotations, and numpy is slow to import.
    Arrays = tuple[Any, Any]


class Severity(enum.StrEnum):
    ERROR = "error"
    WARNING = "warning"


class Code(enum.StrEnum):
    """The kind of a finding. Those below SC2000 are errors, and the rest are warnings."""

    STATE_DEVICE = "SC1001"
    GRAD_DEVICE = "SC1002"
    RESULT_DEVICE = "SC1003"
    DTYPE = "SC1004"
    SHAPE = "SC1005"
    AUTOGRAD = "SC1006"
    RESULT_VALUE = "SC1007"
    STATE_VALUE = "SC1008"
    GRAD_VALUE = "SC1009"
    UPDATE = "SC1010"
    ONLY_TORCHSHARP_THROWS = "SC1011"
    ONLY_PYTORCH_THROWS = "SC1012"
    CALLBACKS = "SC1013"
    SCHEDULE = "SC1014"
    ABORT = "SC1015"

    REPLICAS_START_UNEQUAL = "SC1020"
    REPLICAS_SHARE = "SC1021"
    REPLICA_DEVICE = "SC1022"
    FOREIGN_WEIGHTS = "SC1023"
    REPLICAS_PART = "SC1024"
    PARALLEL_UPDATE = "SC1025"
    SHARD_UPDATE = "SC1026"
    SAME_SAMPLES = "SC1027"
    OTHER_LABELS = "SC1028"
    TRAINS_IN_EVAL = "SC1029"
    RANKS_PART = "SC1030"
    GATHERED_ROWS = "SC1031"

    PORT_VALUE = "SC1040"
    PORT_DATA = "SC1041"
    PORT_GRAD = "SC1042"
    PORT_UPDATE = "SC1043"
    PORT_STATE = "SC1044"
    PORT_PARAMETERS = "SC1045"
    PORT_INITIALISATION = "SC1046"
    PORT_STEPS = "SC1047"
    PORT_RESULTS = "SC1048"

    TRANSFORM_DRAWS = "SC1058"
    MODEL_TENSORS = "SC1059"
    DISPOSED_TOO_SOON = "SC1060"
    OUT_OF_MEMORY = "SC1061"

    ZEROS_FOR_NONE = "SC2001"
    DEFAULT_ARGUMENT = "SC2002"
    REGISTRATION = "SC2003"
    SHARING = "SC2004"
    TRAINING_MODE = "SC2005"
    OPTIMIZER_PARAMETERS = "SC2006"
    OPTIMIZER_STATE = "SC2007"
    STATE_DICT_GRAD = "SC2008"
    RANDOM_STREAM = "SC2009"
    LAYER_SETTING = "SC2010"
    DISPOSED = "SC2011"
    OTHER_PARTY = "SC2012"
    UNLIKE_GRADS_COMBINED = "SC2020"
    UNUSED_SAMPLES = "SC2021"
    UNEVEN_PARTS = "SC2022"
    BUFFER_DRIFTS = "SC2023"
    SAME_GRADS_COMBINED = "SC2024"
    NEVER_UPDATED = "SC2025"
    RANKS_TRAIN_APART = "SC2026"
    PORT_START = "SC2040"
    PORT_DRAWS = "SC2041"
    PORT_RANDOM_DATA = "SC2042"
    PORT_LOSS = "SC2043"
    PORT_GRAD_MODE = "SC2044"
    PORT_EXTRA = "SC2045"
    PORT_PRECISION = "SC2046"
    NOT_LOADED = "SC2050"
    IGNORED_KEYS = "SC2051"
    MODEL_START = "SC2055"
    KEPT_TOO_LONG = "SC2060"
    INTERNAL_LEAK = "SC2061"

    @property
    def severity(self) -> Severity:
        return Severity.ERROR if self < "SC2000" else Severity.WARNING

    @property
    def is_about_a_throw(self) -> bool:
        """TorchSharp's call has thrown, and PyTorch's would not."""
        return self in (Code.ONLY_TORCHSHARP_THROWS, Code.DISPOSED_TOO_SOON, Code.OUT_OF_MEMORY)

    @property
    def is_about_lifetimes(self) -> bool:
        return self is Code.DISPOSED_TOO_SOON or self.is_about_memory

    @property
    def is_about_memory(self) -> bool:
        return self in (Code.OUT_OF_MEMORY, Code.KEPT_TOO_LONG, Code.INTERNAL_LEAK)


@dataclass(frozen=True)
class Item:
    """One thing that differs, and how each side has it."""

    subject: str
    torchsharp: str
    pytorch: str
    rule: str = "must be equal"
    """What decided that it differs."""
    values: Arrays | None = field(default=None, compare=False, repr=False)

    def arrays(self) -> Arrays:
        """TorchSharp's tensor and PyTorch's, as numpy arrays. A side that has None for it gives None."""
        if self.values is None:
            raise UsageError(f"{self.subject} has no arrays: it is not a tensor, or they were not kept (keep_values)")
        return self.values


@dataclass(frozen=True)
class Frame:
    method: str
    line: int | None
    """None in a library, which has no source."""
    file: str | None = None


@dataclass(frozen=True)
class KnownDifference:
    """What the catalogue says about a finding."""

    id: str
    title: str
    kind: str
    """`bug` (TorchSharp's), `default` (a different default) or `trap` (a usage trap)."""
    explanation: str
    advice: str


@dataclass(frozen=True)
class OriginalPlace:
    """A place in the Python program that a port is compared with."""

    file: str
    line: int | None
    module: str | None = None


@dataclass(frozen=True)
class Finding:
    code: Code
    file: str
    line: int
    column: int
    message: str
    items: tuple[Item, ...]
    """All that differed the first time."""
    cause_line: int | None = None
    step: int | None = None
    """The training step of the first time, from 1. None before the first backward."""
    occurrences: int = 1
    notes: tuple[str, ...] = ()
    call: str = ""
    """The TorchSharp member, such as `torch.nn.init.normal_`. For a module or an optimizer, such as `Adam.step`."""
    cause_call: str | None = None
    module: str | None = None
    """The path of the module in whose call it happened."""
    stack: tuple[Frame, ...] = ()
    """The program's call stack, the innermost frame first."""
    known: tuple[KnownDifference, ...] = ()
    """The catalogue's entries that match it. They are added after the run."""
    cause_file: str | None = None
    ranks: tuple[int, ...] = ()
    """In a job of several processes, those that found it."""
    original: OriginalPlace | None = None
    """Where a port differs from its Python original. The items' `pytorch` is then the original's side."""
    fault: Literal["port", "torchsharp", "data"] | None = None
    """Whose fault it is that a port differs from its original."""
    library: str | None = None
    """The assembly whose own call it is about, where the program has no source for that."""

    @property
    def severity(self) -> Severity:
        return self.code.severity

    @property
    def subject(self) -> str:
        return self.items[0].subject

    @property
    def torchsharp(self) -> str:
        return self.items[0].torchsharp

    @property
    def pytorch(self) -> str:
        return self.items[0].pytorch

    @property
    def count(self) -> int:
        return len(self.items)

    def arrays(self) -> Arrays:
        """The two values of the first item."""
        return self.items[0].arrays()


_ABOUT_TRAINING = frozenset((Code.GRAD_DEVICE, Code.AUTOGRAD, Code.GRAD_VALUE, Code.UPDATE, Code.SCHEDULE))


def most_serious_first(findings: Iterable[Finding]) -> list[Finding]:
    """The order for people: errors that change training, other errors, and then warnings, each as they were found."""

    def rank(finding: Finding) -> int:
        if finding.severity is Severity.WARNING:
            return 2
        is_about_the_run = finding.code >= Code.REPLICAS_START_UNEQUAL
        return 0 if is_about_the_run or finding.code in _ABOUT_TRAINING else 1

    return sorted(findings, key=rank)


@dataclass(frozen=True)
class Unchecked:
    """Calls at one place that could not be compared, for one reason."""

    line: int
    column: int
    call: str
    reason: str
    essential: bool
    """Whether it may have computed something, so that the run cannot be said to agree."""
    count: int = 1
    file: str = ""


LogChange: TypeAlias = tuple[tuple[int, int], Finding | Unchecked | None]
"""A place in the order of a run's entries, and what is there now."""
