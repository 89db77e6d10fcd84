"""Starts the ranks of a job on this machine, and ends them all when one fails."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from sharpcheck.features.ranks.membership import Membership
from sharpcheck.model.options import Options
from sharpcheck.model.report import ProgramReport
from sharpcheck.runner.worker import started
from sharpcheck.runner.worker.streams import Destination
from sharpcheck.runner.worker.task import Task, WorkerContext
from sharpcheck.system import scratch

if TYPE_CHECKING:
    from sharpcheck.engine.observers.observer import Observer

# The others may be about to fail in the same way, or to finish a finding.
_GRACE_SECONDS = 2.0


def run_locally(job: Task, output: Destination) -> list[ProgramReport]:
    count = job.options.ranks or 1
    with scratch.folder() as folder:
        members = [Membership(rank, rank, count, count, str(folder / "meeting")) for rank in range(count)]
        return run_members(job, members, output, lambda: False)


def run_members(
    job: Task, members: Sequence[Membership], output: Destination, has_failed_elsewhere: Callable[[], bool]
) -> list[ProgramReport]:
    with ExitStack() as stack:
        workers = [stack.enter_context(started.start(_for(member, job), output)) for member in members]
        give_up = math.inf

        def is_hopeless() -> bool:
            nonlocal give_up
            if give_up == math.inf and (any(each.has_failed() for each in workers) or has_failed_elsewhere()):
                give_up = time.monotonic() + _GRACE_SECONDS
            return time.monotonic() > give_up

        return started.reports_of(workers, is_hopeless)


def _for(member: Membership, job: Task) -> Task:
    names = {"RANK": member.rank, "LOCAL_RANK": member.local_rank, "WORLD_SIZE": member.world_size}
    job = replace(job, environment=job.environment | {key: str(each) for key, each in names.items()})
    return job.observed_by(partial(_join, member, job.options), first=True)


def _join(member: Membership, options: Options, context: WorkerContext) -> "Observer":
    from sharpcheck.features.ranks.joining import join

    return join(member, options, context)
