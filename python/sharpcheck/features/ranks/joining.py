"""Makes this worker a rank."""

import torch

from sharpcheck.capture.bridge.runtime import started
from sharpcheck.engine.observers.observer import Observer
from sharpcheck.features.ranks.group import Group
from sharpcheck.features.ranks.membership import Membership
from sharpcheck.features.ranks.service import DistributedService
from sharpcheck.features.ranks.training import Training
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options
from sharpcheck.runner.worker.task import WorkerContext


def join(member: Membership, options: Options, context: WorkerContext) -> Observer:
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
    runtime = started()
    group = Group(member, runtime.position, context, on_real_gpus=on_real_gpus)
    service = DistributedService(group)
    runtime.join(member.rank, member.local_rank, member.world_size, service.serve)
    return Training(group, service)
