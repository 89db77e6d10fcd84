"""`--ranks`, and running under torchrun."""

from dataclasses import replace
from typing import TYPE_CHECKING

from sharpcheck.features.ranks import launching, merging, torchrun
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options
from sharpcheck.model.report import ProgramReport
from sharpcheck.runner.feature import Feature, RunTask
from sharpcheck.runner.worker import streams
from sharpcheck.runner.worker.task import Task, WorkerContext

if TYPE_CHECKING:
    from sharpcheck.engine.observers.observer import Observer


class Ranks(Feature):
    preloaded = (__name__, "sharpcheck.features.ranks.twin_sync")

    def complete(self, options: Options) -> Options:
        if (size := torchrun.world_size()) is None:
            return options
        if options.ranks not in (None, size):
            raise UsageError(f"--ranks is {options.ranks}, and torchrun has started {size}. Leave --ranks out.")
        return replace(options, ranks=size)

    def run(self, task: Task, run: RunTask) -> ProgramReport:
        # A program may use SharpCheck.Distributed in one process too.
        task = task.observed_by(_twin_sync, first=True)
        if task.options.ranks is None:
            return run(task)
        with streams.destination(task.options) as output:
            reports = torchrun.run(task, output) if torchrun.world_size() else launching.run_locally(task, output)
        return replace(merging.merged(reports, oracle=task.options.oracle), output=output.captured)


def _twin_sync(_: WorkerContext) -> "Observer":
    from sharpcheck.features.ranks.twin_sync import DistributedTwinSync

    return DistributedTwinSync()
