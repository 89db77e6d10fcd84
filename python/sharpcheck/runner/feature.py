"""How a feature plugs into a run."""

from collections.abc import Callable, Iterator
from typing import ClassVar, TypeAlias

from sharpcheck.capture.program.built import Built
from sharpcheck.model.options import Options
from sharpcheck.model.report import ProgramReport
from sharpcheck.runner.review import Review
from sharpcheck.runner.worker.job import Job
from sharpcheck.runner.worker.task import Task

RunTask: TypeAlias = Callable[[Task], ProgramReport]
RunJob: TypeAlias = Callable[[Job], ProgramReport]


class Feature:
    """Its methods are called in the user's process, which must not import torch. Its observers run in the worker."""

    preloaded: ClassVar[tuple[str, ...]] = ()
    """The modules of those observers that most runs have, and its own. They are imported once, not by each worker."""

    def check(self, options: Options) -> None:
        """Raises UsageError for options that it cannot work with."""

    def complete(self, options: Options) -> Options:
        """Adds to the user's options what the environment decides."""
        return options

    def expand(self, program: Built, options: Options, review: Review, run: RunJob) -> Iterator[ProgramReport] | None:
        """The reports of a program that stands for many runs. None leaves the program to be run once."""
        return None

    def run(self, task: Task, run: RunTask) -> ProgramReport:
        """Wraps one run. It may add observers to the task, and change the report."""
        return run(task)
