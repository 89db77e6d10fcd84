"""A worker's side of a replay: it feeds a trace's events to the checks, as a live run would."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import torch

from sharpcheck.capture.trace.archive import Archive
from sharpcheck.capture.trace.decoding import read_records
from sharpcheck.capture.trace.format import Malformed, damaged
from sharpcheck.engine.placement import xla
from sharpcheck.engine.placement.cpu_control import ControlledRelocation
from sharpcheck.engine.placement.guard import GuardedGlobals
from sharpcheck.engine.placement.on_cpu import OnCpu
from sharpcheck.engine.placement.relocation import Relocation
from sharpcheck.engine.twins.platform import Platform
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.model import events
from sharpcheck.model.errors import UsageError
from sharpcheck.model.report import Devices, ProgramReport
from sharpcheck.runner.traces.restoring import Restorer
from sharpcheck.runner.worker.checker import RunChecker
from sharpcheck.runner.worker.exchange import Exchange
from sharpcheck.runner.worker.feeding import feed
from sharpcheck.runner.worker.task import Task, WorkerContext


def play(task: Task, path: str, recorded: ProgramReport, on: str, exchange: Exchange) -> NoReturn:
    heading, relocation = _prepare(recorded, on, task.options.devices == "real")
    # Kernels trust a sparse tensor's indices, and would write wherever they point.
    torch.sparse.check_sparse_tensor_invariants.enable()
    twin_globals = relocation or GuardedGlobals()
    twin_globals.platform = Platform.of(recorded)
    try:
        with Archive(Path(path)) as archive:
            context = WorkerContext(exchange, lambda problems: checker.abort(*problems), partial(_calls_into, archive))
            restorer = Restorer(archive.manifest)
            observers = [*([relocation] if relocation else []), *(make(context) for make in task.observers), restorer]
            checker = RunChecker(heading, task.options, exchange, observers, Twins(), twin_globals)
            play_all(archive, checker, relocation, restorer)
    except Malformed as error:
        raise damaged(path, error) from None


def play_all(archive: Archive, checker: RunChecker, relocation: Relocation | None, restorer: Restorer) -> NoReturn:
    wants_stack = False
    for record in read_records(archive, relocation.place) if relocation else read_records(archive):
        if wants_stack and not isinstance(record.event, events.Freed | events.Stack):
            # The live run had no finding there, so it saved no stack. A later one must not be taken for it.
            checker.handle([events.Stack([])])
        restorer.restore(record)
        wants_stack = feed(checker, record, relocation)
        checker.note_place()
    raise AssertionError("the program's end was not reported")


def _calls_into(archive: Archive, name: str) -> bool:
    quoted = f'"{name}"'.encode()
    return any(quoted in line for line in archive.lines())


def _prepare(heading: ProgramReport, on: str, is_real: bool) -> tuple[ProgramReport, Relocation | None]:
    recorded = heading.devices
    assert recorded is not None
    versions = heading.versions | dict.fromkeys(("torch", "pytorch"), str(torch.__version__))
    relocation: Relocation | None
    if on == "cpu":
        relocation, devices = OnCpu(recorded.count), Devices("cpu", 0)
    elif on == "xla":
        relocation, versions["torch_xla"] = xla.relocation(recorded.count)
        devices = Devices("xla", len(relocation.gpus))
    else:
        devices = Devices("real" if is_real else "labels" if on == "labels" else "virtual", torch.cuda.device_count())
        if devices.kind == "real" and not devices.count:
            raise UsageError("PyTorch finds no GPU on this machine. Leave out --devices real, to use virtual ones.")
        gpus = [torch.device("cuda", index) for index in range(min(devices.count, recorded.count))]
        # Labelled GPUs draw what virtual ones do. The separate capture cannot read a real GPU's generator.
        has_states = recorded.kind != "real" or heading.capture == "shared"
        if has_states and is_real == (recorded.kind == "real") and devices.count == recorded.count:
            relocation = None
        else:
            relocation = ControlledRelocation(gpus, "the GPU's kernels") if is_real else Relocation(gpus)
    return replace(heading, devices=devices, versions=versions), relocation
