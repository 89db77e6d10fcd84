"""What the program ran on, where that is not what its twins run on."""

from dataclasses import dataclass
from typing import Self, TypeAlias

import torch

from sharpcheck.model.report import ProgramReport
from sharpcheck.system.installation import release_of
from sharpcheck.system.libraries import RUNTIME_IDENTIFIER

Release: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Platform:
    libtorch: Release | None = None
    """The program's, if the twins' torch is of another release."""
    has_real_gpus: bool = False
    """Their kernels and their random numbers are not the twins'."""
    has_gpus: bool = True
    """The twins may have some where the program has none."""
    is_other_system: bool = False
    """Another compiler, or another processor, rounds otherwise."""

    @classmethod
    def of(cls, run: ProgramReport) -> Self:
        """From the heading of the live run."""
        libtorch = release_of(run.versions.get("libtorch") or run.versions.get("pytorch", ""))
        has_real_gpus = run.devices is not None and run.devices.kind == "real" and run.devices.count > 0
        has_gpus = run.devices is None or run.devices.count > 0
        # A trace that names none is from the only system that could record then.
        is_other_system = run.versions.get("system", "linux-x64") != RUNTIME_IDENTIFIER
        return cls(libtorch if libtorch and libtorch != TORCH else None, has_real_gpus, has_gpus, is_other_system)

    @property
    def has_other_kernels(self) -> bool:
        return self.libtorch is not None or self.has_real_gpus or self.is_other_system

    @property
    def is_older(self) -> bool:
        return self.predates(TORCH)

    @property
    def libtorch_name(self) -> str:
        return f"libtorch {'.'.join(map(str, self.libtorch or TORCH))}"

    def predates(self, change: Release) -> bool:
        """Whether the twins' torch has that change, and the program's libtorch has not."""
        return self.libtorch is not None and self.libtorch < change <= TORCH

    def may_straddle(self, earliest: Release, latest: Release) -> bool:
        """Whether just one side may have a change that came in one of these releases."""
        return (
            self.libtorch is not None and min(self.libtorch, TORCH) < latest and max(self.libtorch, TORCH) >= earliest
        )


TORCH = release_of(torch.__version__)
