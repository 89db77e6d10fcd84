"""How programs are to be run and judged. `api.compare` documents each option."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sharpcheck import devices as virtual_devices
from sharpcheck.bridge.files import find_reference
from sharpcheck.errors import UsageError
from sharpcheck.ports import request

DEFAULT_DEVICES = 8
MOST_RANKS = 64

type StrPath = str | os.PathLike[str]
type DeviceChoice = int | Literal["real"]
type Output = Literal["capture", "stdout", "stderr"]


@dataclass(frozen=True, kw_only=True)
class Options:
    oracle: bool = True
    arguments: Sequence[str] = ()
    devices: DeviceChoice = DEFAULT_DEVICES
    ranks: int | None = None
    torchsharp: StrPath | None = None
    references: Sequence[StrPath] = ()
    timeout: float | None = None
    max_memory: int | None = None
    steps: int | None = None
    filter: str | None = None
    output: Output = "capture"
    keep_values: bool = False
    history: bool = False
    strict: bool = False
    baseline: StrPath | None = None
    update_baseline: bool = False
    trace: StrPath | None = None
    against: StrPath | None = None
    map: Sequence[str] = ()

    def __post_init__(self) -> None:
        most = virtual_devices.MAX_COUNT
        if self.devices != "real" and not _is_count(self.devices, 0, most):
            raise UsageError(
                f"devices must be a number of virtual GPUs from 0 to {most}, or 'real', not {self.devices!r}"
            )
        if self.ranks is not None and not _is_count(self.ranks, 1, MOST_RANKS):
            raise UsageError(f"ranks must be a number of processes from 1 to {MOST_RANKS}, not {self.ranks!r}")
        if self.steps is not None and not _is_count(self.steps, 1, math.inf):
            raise UsageError(f"steps must be a whole number, 1 or more, not {self.steps!r}")
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise UsageError(f"timeout must be a positive number of seconds, not {self.timeout!r}")
        if self.max_memory is not None and not _is_count(self.max_memory, 1, math.inf):
            raise UsageError(f"max_memory must be a positive number of bytes, not {self.max_memory!r}")
        if isinstance(self.arguments, str) or not all(isinstance(argument, str) for argument in self.arguments):
            raise UsageError(f"arguments must be a list of strings, not {self.arguments!r}")
        if self.output not in ("capture", "stdout", "stderr"):
            raise UsageError(f"output must be 'capture', 'stdout' or 'stderr', not {self.output!r}")
        if self.update_baseline and self.baseline is None:
            raise UsageError("there is no baseline to update. Name its file with --baseline.")
        if self.trace is not None and self.ranks is not None:
            raise UsageError("a trace holds one process, so --trace cannot be used with --ranks.")
        if self.trace is not None and self.against is not None:
            raise UsageError("a trace does not hold the Python original, so --trace cannot be used with --against.")
        request.check(self.against, self.map, self.ranks)
        for reference in self.references:
            find_reference(Path(reference))


def _is_count(value: object, least: int, most: float) -> bool:
    return type(value) is int and least <= value <= most
