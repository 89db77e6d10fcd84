"""What a worker is asked to do."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from sharpcheck.options import Options
from sharpcheck.program.built import Built, Entry

if TYPE_CHECKING:
    from sharpcheck.checks.observer import Observer


@dataclass(frozen=True)
class Job:
    built: Built
    options: Options
    entry: Entry | None = None
    observers: Sequence[Callable[[], "Observer"]] = ()
    """Each is pickled, and called in the worker: a function of a module, or a partial of one."""
    directory: Path = field(default_factory=Path.cwd)
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)
