"""What the port's worker is told of the comparison, and what it leaves for the user's process."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from pathlib import Path

from sharpcheck.model.findings import Unchecked
from sharpcheck.model.port import Port
from sharpcheck.model.report import Problem
from sharpcheck.system import atomic

WAITING = "waiting"
"""This file exists while the port waits for the original."""
_RESULT = "result"


@dataclass(frozen=True)
class PortSetup:
    """What the port's worker is told."""

    folder: Path
    program: str
    original: str
    wants_layers: bool


@dataclass
class PortResult:
    """What the comparison has come to, beside its findings."""

    port: Port
    obstacle: Unchecked | None = None
    """Why the two could not be compared to the end."""
    failure: Problem | None = None
    """What ended the original, if it did not end well."""
    is_refused: bool = False
    has_died: bool = False

    def save(self, folder: Path) -> None:
        atomic.write(folder / _RESULT, pickle.dumps(self))

    @staticmethod
    def load(folder: Path, original: str) -> PortResult:
        path = folder / _RESULT
        result: PortResult = pickle.loads(path.read_bytes()) if path.exists() else PortResult(Port(original))
        return result
