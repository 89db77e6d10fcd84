"""A progress bar on standard error, if that is a terminal."""

import sys
from contextlib import AbstractContextManager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from sharpcheck.model.report import ProgramReport


class ProgressBar:
    def __init__(self, total: int, *, wanted: bool) -> None:
        columns = (BarColumn(), MofNCompleteColumn(), TextColumn("tests{task.description}"), TimeElapsedColumn())
        self._progress = Progress(
            *columns,
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            # Rich would also take FORCE_COLOR for a terminal.
            disable=not (wanted and sys.stderr.isatty() and Console(stderr=True).is_interactive),
        )
        self._task = self._progress.add_task("", total=total)
        self._failing = 0

    def count(self, report: ProgramReport) -> None:
        self._failing += bool(report.exit_code)
        self._progress.update(self._task, advance=1, description=f", {self._failing} failing" * bool(self._failing))

    def shown(self) -> AbstractContextManager[object]:
        """It is taken down in between, when reports are printed."""
        return nullcontext() if self._progress.disable else self._progress
