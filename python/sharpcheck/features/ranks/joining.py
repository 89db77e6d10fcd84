"""Makes this worker a rank."""

from collections.abc import Callable

import torch

from sharpcheck.capture.bridge.runtime import started
from sharpcheck.capture.bridge.tensor_views import load_tensor_views
from sharpcheck.engine.observers.observer import Observer
from sharpcheck.features.ranks.group import Group, Position
from sharpcheck.features.ranks.lending import LendingService
from sharpcheck.features.ranks.membership import Membership
from sharpcheck.features.ranks.service import DistributedService
from sharpcheck.features.ranks.training import Training
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options
from sharpcheck.runner.worker.task import WorkerContext
from sharpcheck.system import devices


def join(member: Membership, options: Options, context: WorkerContext) -> Observer:
    """Waits for the other ranks. The observer must be told of the program's end, with an oracle or without."""
    if context.answerers is not None:
        return _join_from_outside(member, context, context.answerers)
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
    service = DistributedService(group, native := load_tensor_views())
    if devices.installed_count() is not None:
        native.time_on_host()
    runtime.join(member.rank, member.local_rank, member.world_size, service.serve)
    return Training(group, service)


def _join_from_outside(member: Membership, context: WorkerContext, answerers: list[Callable[[str], None]]) -> Observer:
    def position() -> Position:
        place = context.exchange.read_progress()
        return place.file, place.line, place.column

    group = Group(member, position, context, on_real_gpus=False)
    service = LendingService(group, context.exchange.folder)
    answerers.append(service.answer)
    return Training(group, service)
