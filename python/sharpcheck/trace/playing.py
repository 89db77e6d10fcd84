"""A worker's side of a replay: it feeds a trace's events to the checks, as a live run would."""

from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import torch

from sharpcheck import events
from sharpcheck.errors import UsageError
from sharpcheck.replay.twins import Twins
from sharpcheck.report.model import Devices, Problem, ProgramReport
from sharpcheck.trace import shared_state, xla
from sharpcheck.trace.archive import Archive
from sharpcheck.trace.decoding import read_records
from sharpcheck.trace.format import Malformed, damaged
from sharpcheck.trace.guard import GuardedAmbient
from sharpcheck.trace.on_cpu import OnCpu
from sharpcheck.trace.relocation import Relocation
from sharpcheck.trace.task import Replay
from sharpcheck.worker.exchange import Exchange
from sharpcheck.worker.judging import Judge


def play(task: Replay, exchange: Exchange) -> NoReturn:
    heading, relocation = _prepare(task)
    # Kernels trust a sparse tensor's indices, and would write wherever they point.
    torch.sparse.check_sparse_tensor_invariants.enable()
    observers = [relocation] if relocation else []
    judge = Judge(heading, task.options, exchange, observers, Twins(), relocation or GuardedAmbient())
    try:
        with Archive(Path(task.path)) as archive:
            feed(archive, judge, relocation)
    except Malformed as error:
        raise damaged(task.path, error) from None


def feed(archive: Archive, judge: Judge, relocation: Relocation | None) -> NoReturn:
    """With no relocation, the devices are like the run's."""
    wants_stack = False
    for record in read_records(archive, relocation.place) if relocation else read_records(archive):
        event = record.event
        if wants_stack and not isinstance(event, events.Freed | events.Stack):
            # The live run had no finding there, so it saved no stack. A later one must not be taken for it.
            judge.handle([events.Stack([])])
        if relocation:
            relocation.expect(record)
        with shared_state.restored(record.state, with_gpus=relocation is None):
            if isinstance(event, events.Ending):
                judge.end(event)
            if isinstance(event, Problem):
                judge.abort(event)
            wants_stack = judge.handle([event])
    raise AssertionError("the program's end was not reported")


def _prepare(task: Replay) -> tuple[ProgramReport, Relocation | None]:
    recorded = task.heading.devices
    assert recorded is not None
    versions = task.heading.versions | {"pytorch": str(torch.__version__)}
    relocation: Relocation | None
    if task.on == "cpu":
        relocation, devices = OnCpu(recorded.count), Devices("cpu", 0)
    elif task.on == "xla":
        relocation, versions["torch_xla"] = xla.relocation(recorded.count)
        devices = Devices("xla", len(relocation.gpus))
    else:
        devices = Devices("real" if task.options.devices == "real" else "virtual", torch.cuda.device_count())
        if devices.kind == "real" and not devices.count:
            raise UsageError("PyTorch finds no GPU on this machine. Leave out --devices real, to use virtual ones.")
        gpus = [torch.device("cuda", index) for index in range(min(devices.count, recorded.count))]
        relocation = None if devices == recorded else Relocation(gpus)
    return replace(task.heading, devices=devices, versions=versions), relocation
