"""The task of running a built program."""

import os
from dataclasses import dataclass
from typing import NoReturn

from sharpcheck.capture.program.built import Built, EntryPoint
from sharpcheck.runner.worker.exchange import Exchange
from sharpcheck.runner.worker.task import Task
from sharpcheck.system import processes


@dataclass(frozen=True)
class Job(Task):
    built: Built
    entry: EntryPoint | None = None
    test: str | None = None
    """The name of the test that the entry runs."""

    @property
    def program(self) -> str:
        return self.built.program

    def execute(self, exchange: Exchange) -> NoReturn:
        if self.built.capture == "separate":
            from sharpcheck.runner.worker.separate import execute
        else:
            from sharpcheck.runner.worker.shared import execute

        os.environ.update(processes.DOTNET_SETTINGS)
        execute(self, self.built, self.entry, exchange)
