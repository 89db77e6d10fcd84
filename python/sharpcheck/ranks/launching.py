"""Starts the ranks of a job on this machine, and ends them all when one fails."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from sharpcheck import scratch
from sharpcheck.ranks.membership import Member
from sharpcheck.report.model import ProgramReport
from sharpcheck.worker import started
from sharpcheck.worker.job import Job

# The others may be about to fail in the same way, or to finish a finding.
_GRACE_SECONDS = 2.0


def run_locally(job: Job, output: started.Destination) -> list[ProgramReport]:
    count = job.options.ranks or 1
    with scratch.folder() as folder:
        members = [Member(rank, rank, count, count, str(folder / "meeting")) for rank in range(count)]
        return run_members(job, members, output, lambda: False)


def run_members(
    job: Job, members: Sequence[Member], output: started.Destination, has_failed_elsewhere: Callable[[], bool]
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


def _for(member: Member, job: Job) -> Job:
    names = {"RANK": member.rank, "LOCAL_RANK": member.local_rank, "WORLD_SIZE": member.world_size}
    return replace(job, member=member, environment=job.environment | {key: str(each) for key, each in names.items()})
