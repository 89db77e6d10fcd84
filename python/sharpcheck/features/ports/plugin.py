"""`--against` and `--map`."""

from sharpcheck.features.ports import launching, request
from sharpcheck.model.options import Options
from sharpcheck.model.report import ProgramReport
from sharpcheck.runner.feature import Feature, RunTask
from sharpcheck.runner.worker.task import Task


class Ports(Feature):
    def check(self, options: Options) -> None:
        request.check(options.against, options.map, options.ranks)

    def run(self, task: Task, run: RunTask) -> ProgramReport:
        return run(task) if task.options.against is None else launching.run_against(task, run)
