"""Runs a job in one worker, or in one for each rank."""

from dataclasses import replace
from functools import partial

from sharpcheck.ports.launching import run_against
from sharpcheck.ranks import launching, merging, torchrun
from sharpcheck.report.model import Notice, NoticeKind, ProgramReport
from sharpcheck.serving import nesting
from sharpcheck.worker import standard_input, started, streams
from sharpcheck.worker.job import Job, Task


def run_job(job: Job) -> ProgramReport:
    """The report as the worker made it, before the catalogue and the user's acceptances. Threads may call it."""
    built = job.built
    run = partial(nesting.with_inner_runs, run=run_task if job.options.ranks is None else _run_ranks)
    report = run(job) if job.options.against is None else run_against(job, run)
    notices = built.notices
    if standard_input.is_given_up() and job.entry is None:
        message = f"standard input is a pipe that gave nothing for {standard_input.PATIENCE_SECONDS} seconds"
        notices += (Notice(NoticeKind.NO_INPUT, job.program, f"{message}, so it was taken to be empty."),)
    return replace(report, sources=report.sources | built.sources, repairs=built.repairs, notices=notices)


def run_task(task: Task) -> ProgramReport:
    with streams.destination(task.options) as output, started.start(task, output) as worker:
        [report] = started.reports_of([worker])
    return replace(report, output=output.captured)


def _run_ranks(job: Job) -> ProgramReport:
    with streams.destination(job.options) as output:
        reports = torchrun.run(job, output) if torchrun.world_size() else launching.run_locally(job, output)
    return replace(merging.merged(reports, oracle=job.options.oracle), output=output.captured)
