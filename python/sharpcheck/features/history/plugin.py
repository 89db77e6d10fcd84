"""Keeps a history of each worker, where the page is wanted."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sharpcheck.features.history import journal
from sharpcheck.model.report import ProgramReport
from sharpcheck.runner.feature import Feature, RunTask
from sharpcheck.runner.worker.task import Task, WorkerContext
from sharpcheck.system import scratch

if TYPE_CHECKING:
    from sharpcheck.engine.observers.observer import Observer


class KeepHistory(Feature):
    preloaded = (__name__, "sharpcheck.features.history.recording")

    def run(self, task: Task, run: RunTask) -> ProgramReport:
        if not task.options.history:
            return run(task)
        ranks = range(task.options.ranks) if task.options.ranks else [None]
        with scratch.folder() as folder:
            report = run(task.observed_by(partial(_recorder, folder, task.options.ranks is not None)))
            kept = (replace(history, rank=rank) for rank in ranks for history in journal.read(folder / str(rank)))
            return replace(report, histories=tuple(kept))


def _recorder(folder: Path, is_rank: bool, _: WorkerContext) -> "Observer":
    from sharpcheck.features.history.recording import HistoryRecorder

    return HistoryRecorder(folder / str(os.environ["RANK"] if is_rank else None))
