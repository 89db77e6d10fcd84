"""The result of `reproduce`."""

from dataclasses import dataclass

from sharpcheck.model.findings import Finding


@dataclass(frozen=True)
class Reproduction:
    finding: Finding
    """In the program as it was given."""
    csharp: str
    """The text of repro.cs."""
    python: str
    """The text of repro.py."""
    csharp_output: str
    """What it printed, and the exception if it threw one."""
    python_output: str
    gpus: int
    """How many CUDA devices the two programs need."""
    issue: str
    """The text of issue.md."""
