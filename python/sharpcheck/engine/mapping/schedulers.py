"""Learning-rate schedulers."""

from typing import Any, NoReturn

from torch.optim import lr_scheduler

from sharpcheck.engine.mapping.convention import lookup, made_by, member, resolved_by
from sharpcheck.engine.mapping.table import Effect, Table, always
from sharpcheck.engine.twins.errors import NotComputed
from sharpcheck.engine.twins.invocation import Invocation

rows = Table()


class _ProgramScheduler(lr_scheduler.LRScheduler):
    def __init__(self) -> None:
        """It holds no optimizer, since it never steps."""

    def step(self, *arguments: Any, **named: Any) -> NoReturn:
        raise NotComputed("the program's own class works out the rates")

    get_last_lr = step


rows.add("torch.optim.lr_scheduler.LRScheduler", ".ctor", lambda call: _ProgramScheduler())


def class_named(name: str) -> Any:
    return lookup("ChainedScheduler" if name == "ChainedLR" else name, lr_scheduler)


@rows.row("torch.optim.lr_scheduler torch.optim.lr_scheduler.impl.*", "*", effect=Effect.SCHEDULE, calls_back=always)
@resolved_by(lambda site, _: class_named(made_by(site)))
def _make(call: Invocation, kind: type) -> Any:
    call.rename(lr_lambdas="lr_lambda")
    call.drop("verbose")
    return call.call(kind)


@rows.row("Scheduler", "step", effect=Effect.SCHEDULE, calls_back=always)
def _step(call: Invocation) -> None:
    metric = call.take("current")
    if isinstance(call.receiver, lr_scheduler.ReduceLROnPlateau):
        if metric is None:
            raise ValueError("ReduceLROnPlateau.step() requires the metric")
        call.call(call.receiver.step, metric)
    else:
        call.call(call.receiver.step)


rows.add("Scheduler", "get_last_lr", member)
