"""Makes this worker a rank."""

from collections.abc import Callable, Sequence
from typing import NoReturn

import torch

from sharpcheck.bridge.runtime import Runtime
from sharpcheck.checks.observer import Observer
from sharpcheck.errors import UsageError
from sharpcheck.options import Options
from sharpcheck.ranks.agreement import Agreement
from sharpcheck.ranks.group import Group, Worker
from sharpcheck.ranks.membership import Member
from sharpcheck.ranks.service import Service
from sharpcheck.report.model import Problem
from sharpcheck.worker.exchange import Exchange


def join(
    member: Member,
    options: Options,
    runtime: Runtime,
    exchange: Exchange,
    fail: Callable[[Sequence[Problem]], NoReturn],
) -> Observer:
    """Waits for the other ranks. The observer must be told of the program's end, with an oracle or without."""
    on_real_gpus = options.devices == "real" and torch.cuda.is_available()
    if on_real_gpus:
        if member.local_size > torch.cuda.device_count():
            raise UsageError(
                f"NCCL needs a GPU for each of the {member.local_size} ranks, and this machine has "
                f"{torch.cuda.device_count()}. Use fewer ranks, or virtual GPUs."
            )
        torch.cuda.set_device(member.local_rank)
    torch.set_num_threads(max(1, torch.get_num_threads() // member.local_size))
    group = Group(member, Worker(runtime.position, exchange.write_waiting, fail), on_real_gpus=on_real_gpus)
    service = Service(group)
    runtime.join(member.rank, member.local_rank, member.world_size, service.serve)
    return Agreement(group, service)
