"""What a worker is asked to do."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Protocol

from sharpcheck.options import Options
from sharpcheck.program.built import Built, Entry
from sharpcheck.ranks.membership import Member
from sharpcheck.system import processes

if TYPE_CHECKING:
    from sharpcheck.checks.observer import Observer
    from sharpcheck.worker.exchange import Exchange


class Task(Protocol):
    """A Job, or the replay of a trace."""

    @property
    def program(self) -> str: ...

    @property
    def options(self) -> Options: ...

    def execute(self, exchange: "Exchange") -> NoReturn:
        """In the worker."""


@dataclass(frozen=True)
class Job:
    built: Built
    options: Options
    entry: Entry | None = None
    observers: Sequence[Callable[[], "Observer"]] = ()
    """Each is pickled, and called in the worker: a function of a module, or a partial of one."""
    member: Member | None = None
    directory: Path = field(default_factory=Path.cwd)
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)

    @property
    def program(self) -> str:
        return self.built.program

    def execute(self, exchange: "Exchange") -> NoReturn:
        os.chdir(self.directory)
        os.environ.clear()
        os.environ.update(self.environment | processes.DOTNET_SETTINGS)
        from sharpcheck.worker.execution import execute

        execute(self, exchange)
