"""Runs a job in one worker, or in one for each rank."""

from dataclasses import replace

from sharpcheck.ranks import launching, merging, torchrun
from sharpcheck.report.model import ProgramReport
from sharpcheck.worker import started
from sharpcheck.worker.job import Job, Task


def run_job(job: Job) -> ProgramReport:
    """The report as the worker made it, before the catalogue and the user's acceptances. Threads may call it."""
    report = run_task(job) if job.options.ranks is None else _run_ranks(job, job.options.ranks)
    return replace(report, sources=job.built.sources, repairs=job.built.repairs)


def run_task(task: Task) -> ProgramReport:
    with started.destination(task.options) as output, started.start(task, output) as worker:
        [report] = started.reports_of([worker], task.options.timeout)
    return replace(report, output=output.captured)


def _run_ranks(job: Job, count: int) -> ProgramReport:
    with started.destination(job.options) as output:
        reports = torchrun.run(job, output) if torchrun.world_size() else launching.run_locally(job, count, output)
    return replace(merging.merged(reports, oracle=job.options.oracle), output=output.captured)
