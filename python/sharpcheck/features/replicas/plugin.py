"""Every run is watched, since a program may train replicas without saying so."""

from typing import TYPE_CHECKING

from sharpcheck.model.report import ProgramReport
from sharpcheck.runner.feature import Feature, RunTask
from sharpcheck.runner.worker.task import Task, WorkerContext

if TYPE_CHECKING:
    from sharpcheck.engine.observers.observer import Observer


class Replicas(Feature):
    preloaded = (__name__, "sharpcheck.features.replicas.observer")

    def run(self, task: Task, run: RunTask) -> ProgramReport:
        return run(task.observed_by(_observer))


def _observer(context: WorkerContext) -> "Observer":
    from sharpcheck.features.replicas.observer import EXPECT, MultiDevice

    return MultiDevice(context.calls_into(EXPECT))
