"""A worker that has been started: waiting for it, and making a report of whatever it left."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import timedelta

from sharpcheck.model import verdict
from sharpcheck.model.report import Problem, ProgramReport, Verdict
from sharpcheck.runner.worker import standard_input
from sharpcheck.runner.worker.exchange import Exchange, WorkerProgress
from sharpcheck.runner.worker.job import Job
from sharpcheck.runner.worker.limits import Limits
from sharpcheck.runner.worker.streams import Destination, destination
from sharpcheck.runner.worker.task import Server, Task
from sharpcheck.system import console, interruption, processes, scratch, workers

_GLANCE_SECONDS = 0.05
_QUIET_SECONDS = 3


class RunningTask:
    def __init__(self, task: Task, exchange: Exchange, worker: workers.Worker, output: Destination) -> None:
        self.task, self.exchange, self.worker, self.output = task, exchange, worker, output
        self._has_failed: bool | None = None

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        """Or until it has ended. No limit applies, since torch is loading."""
        while not is_ready() and self.worker.exit_code is None:
            self.worker.wait_for(_GLANCE_SECONDS / 10)

    def has_failed(self) -> bool:
        if self._has_failed is None and self.worker.exit_code is not None:
            self._has_failed = bool(self.report(None).problems)
        return bool(self._has_failed)

    def report(self, stopped: str | None) -> ProgramReport:
        """`stopped` says why, if the worker did not end by itself. If it is empty, that is no problem of this one's."""
        program, ending = self.task.program, processes.describe_exit(self.worker.exit_code or 0)
        report, final = self.exchange.read_report() or (None, False)
        if report is not None and final:
            return report
        if stopped is None and report is None:
            advice = "Run `sharpcheck doctor` to check the installation."
            problem = Problem(f"the worker ended with {ending} before the program started. {advice}")
            return verdict.with_problems(ProgramReport(program, Verdict.BROKEN), Verdict.BROKEN, [problem])
        progress = self.exchange.read_progress()
        report = replace(report or ProgramReport(program, Verdict.FAILED), calls=progress.calls)
        if stopped == "":
            return report
        notes = (verdict.LAST_CALL,) if progress.line else ()
        if progress.waiting:
            notes = (f"It was waiting for the other ranks, in {progress.waiting}.",)
        cause = self.output.crash or processes.likely_cause(self.worker.exit_code or 0)
        message = stopped or f"the program crashed with {ending}{f', from {cause}' if cause else ''}."
        problem = Problem(message, progress.line or None, progress.column or None, None, notes, progress.file or None)
        return verdict.concluded(report, oracle=self.task.options.oracle, problem=problem)


def run_alone(task: Task) -> ProgramReport:
    with destination(task.options) as output, start(task, output) as worker:
        [report] = reports_of([worker])
    return replace(report, output=output.captured)


def warm_up(server: Server) -> None:
    workers.warm_up(_command_of(server), with_dotnet=not server.takes_turns)


def _command_of(server: Server) -> tuple[str, ...]:
    return "sharpcheck.runner.worker.child", json.dumps(asdict(server))


@contextmanager
def start(task: Task, output: Destination) -> Iterator[RunningTask]:
    with scratch.folder() as folder, standard_input.copy(with_terminal=output.is_programs_own) as given:
        exchange = Exchange(folder)
        exchange.write_task(task)
        streams = [given if each is None else each for each in output.streams]
        with_dotnet = isinstance(task, Job) and not task.server.takes_turns
        worker = workers.start(_command_of(task.server), folder, streams, with_dotnet=with_dotnet)
        try:
            yield RunningTask(task, exchange, worker, output)
        finally:
            worker.stop()


def reports_of(started: Sequence[RunningTask], is_hopeless: Callable[[], bool] = lambda: False) -> list[ProgramReport]:
    """Of the workers of one job. Waits until all have ended, a limit is reached, or there is no point in waiting."""
    team, task, output = [each.worker for each in started], started[0].task, started[0].output
    for each in started:
        each.wait_until(each.exchange.has_begun)
    limits, reason = Limits(task.options, output), None
    # A suite has a bar of its own, and under `run` the terminal is the program's.
    shows_progress = task.options.oracle and task.options.output != "capture" and not getattr(task, "entry", None)
    with interruption.heeded():
        while reason is None and (alive := [worker for worker in team if worker.exit_code is None]):
            for worker in alive:
                worker.wait_for(_GLANCE_SECONDS / len(alive))
            progress = [each.exchange.read_progress() for each in started]
            running = [worker.pid for worker in team if worker.pid is not None and worker.exit_code is None]
            reason = "" if is_hopeless() else limits.broken_by(running, progress)
            if shows_progress and limits.seconds > _QUIET_SECONDS and console.is_interactive():
                output.terminal.show(_status(task.program, progress, limits.seconds))
        reasons = [reason if worker.exit_code is None else None for worker in team]
        workers.stop_together(team)
        output.drain()
        output.terminal.clear()
        return [each.report(why) for each, why in zip(started, reasons, strict=True)]


def _status(program: str, progress: Sequence[WorkerProgress], seconds: float) -> str:
    compared = sum(each.calls.compared for each in progress)
    place = f", at line {progress[0].line}" if progress[0].line else ""
    return f"{program}: {compared:,} calls compared{place}, {timedelta(seconds=int(seconds))}"
