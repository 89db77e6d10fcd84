"""Learning-rate schedulers."""

from typing import Any

from torch.optim import lr_scheduler

from sharpcheck.replay.invocation import Invocation
from sharpcheck.replay.mapping.convention import lookup, member
from sharpcheck.replay.mapping.table import Effect, Table, always

rows = Table()

# C# says "not given" with -1 where PyTorch has None.
_ABSENT_IF_NEGATIVE = ("total_steps", "epochs", "steps_per_epoch", "step_size_down")


@rows.row("torch.optim.lr_scheduler torch.optim.lr_scheduler.impl.*", "*", effect=Effect.SCHEDULE, calls_back=always)
def _make(call: Invocation) -> Any:
    name = call.site.type.rpartition(".")[2] if call.site.name == ".ctor" else call.site.name
    call.drop("verbose", *(each for each in _ABSENT_IF_NEGATIVE if each in call and call[each] < 0))
    return call.call(lookup("ChainedScheduler" if name == "ChainedLR" else name, lr_scheduler))


@rows.row("Scheduler", "step", effect=Effect.SCHEDULE, calls_back=always)
def _step(call: Invocation) -> None:
    metric = call.take("current")
    if isinstance(call.receiver, lr_scheduler.ReduceLROnPlateau):
        call.call(call.receiver.step, metric)
    else:
        call.call(call.receiver.step)


rows.add("Scheduler", "get_last_lr", member)
