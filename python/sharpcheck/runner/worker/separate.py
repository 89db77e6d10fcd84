"""The separate capture: starts the program in a process of its own, and checks its events as they come."""

from __future__ import annotations

import threading
from functools import partial
from typing import NoReturn

import torch

from sharpcheck.capture.decoding import calls_into, ending_in, read_sites
from sharpcheck.capture.program.built import Built, EntryPoint
from sharpcheck.capture.separate.process import ProgramProcess
from sharpcheck.capture.separate.shortcuts import Shortcuts
from sharpcheck.capture.separate.stream import Asked, Ended, NotLoaded, Stream
from sharpcheck.capture.trace.decoding import Record
from sharpcheck.engine.placement.relocation import Relocation
from sharpcheck.engine.twins import kernels
from sharpcheck.engine.twins.platform import Platform
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.engine.twins.twin_globals import TwinGlobals
from sharpcheck.model import events
from sharpcheck.model.errors import InstallationError
from sharpcheck.model.report import Devices
from sharpcheck.runner.worker import device_pointers, live
from sharpcheck.runner.worker.checker import RunChecker
from sharpcheck.runner.worker.exchange import Exchange
from sharpcheck.runner.worker.feeding import feed
from sharpcheck.runner.worker.task import Task, WorkerContext
from sharpcheck.system import processes
from sharpcheck.system.devices import pointers


def execute(task: Task, built: Built, entry: EntryPoint | None, exchange: Exchange) -> NoReturn:
    program = ProgramProcess(built, entry, task.options, exchange.folder, exchange.place_layout())
    stream = Stream(program.messages, program.window, read_sites(built.folder))
    try:
        opening = stream.opening()
    except EOFError:
        processes.end_as(program.wait())
    if isinstance(opening, NotLoaded):
        version = built.version
        raise InstallationError(
            f"TorchSharp {version.version} could not be loaded on libtorch {version.libtorch}.\n{opening.reason}"
        )

    gpus = Devices("virtual" if program.has_virtual_gpus else "real", opening.gpu_count)
    relocation = None if program.has_virtual_gpus else _stand_ins(gpus.count)
    twins = Twins()
    twin_globals = relocation or TwinGlobals()
    twin_globals.watch_all()
    kernels.use(Shortcuts())
    live.skip_profiling()
    context = WorkerContext(exchange, lambda problems: checker.abort(*problems), partial(calls_into, built.folder), [])
    observers = [*([relocation] if relocation else []), *(make(context) for make in task.observers)]
    heading = live.heading_of(built, gpus, opening.dotnet)
    twin_globals.platform = Platform.of(heading)
    checker = RunChecker(heading, task.options, exchange, observers, twins, twin_globals)
    if task.options.oracle and not opening.is_heard:
        checker.give_up(
            f"the tensors of libtorch {built.version.libtorch} cannot be told apart, so no call was followed"
        )

    turns = _Turns(program, checker, twins, relocation, may_overlap=task.options.trace is None)
    # What the program has started may keep the pipe open after its death.
    watcher = threading.Thread(target=_follow_in_death, args=(program, checker, exchange, turns.busy), daemon=True)
    watcher.start()
    program.answer()
    try:
        for message in stream.messages(relocation.place if relocation else lambda device: device):
            if isinstance(message, Ended):
                live.end(checker, exchange, ending_in(message.ending), message.has_left_threads)
            if isinstance(message, Asked):
                for answer in context.answerers or ():
                    answer(message.request)
                program.answer()
            else:
                turns.take(message)
    except EOFError:
        watcher.join()
    except Exception as error:
        checker.report_own_fault(error)
    raise AssertionError("the program's end was not reported")


class _Turns:
    """Checks each message, and answers it.

    A call from a place that has given no finding is answered first, so that the two sides make it at the same time.
    A finding then gets its call stack at the call's end, where a trace could not place it.
    """

    def __init__(
        self,
        program: ProgramProcess,
        checker: RunChecker,
        twins: Twins,
        relocation: Relocation | None,
        *,
        may_overlap: bool,
    ) -> None:
        self._program, self._checker, self._twins, self._relocation = program, checker, twins, relocation
        self._may_overlap = may_overlap
        self._only_reads: dict[events.Site, bool] = {}
        """For each such place, whether its call should write nothing."""
        self.busy = threading.Lock()

    def take(self, message: list[Record]) -> None:
        site = message[-1].event.site if message and type(message[-1].event) is events.Call else None
        only_reads = None if site is None else self._only_reads.pop(site, None)
        with self.busy:
            if only_reads is not None:
                self._program.answer(only_reads=only_reads)
            wants_stack, exposed = False, len(self._twins.exposed)
            for record in message:
                exposed = len(self._twins.exposed)
                wants_stack = feed(self._checker, record, self._relocation)
            if only_reads is None:
                self._program.answer(wants_stack, len(self._twins.exposed) > exposed, self._checker.awaits_reading_call)
        if site is not None and self._may_overlap and not wants_stack:
            self._only_reads[site] = self._checker.awaits_reading_call


def _stand_ins(count: int) -> Relocation:
    """For real GPUs, whose draws the twins cannot repeat, and for none at all."""
    relocation = Relocation([torch.device("cuda", index) for index in range(min(count, torch.cuda.device_count()))])
    relocation.is_trusted = True
    return relocation


def _follow_in_death(
    program: ProgramProcess, checker: RunChecker, exchange: Exchange, busy: threading.Lock
) -> NoReturn:
    """A program that ends well says so, and waits. So it has crashed, and the parent learns how from our own end."""
    exit_code = program.wait()
    # The twin may still be making the call that has crashed, and may raise there.
    busy.acquire()
    if exit_code == pointers.TOUCHED_EXIT_CODE and program.has_virtual_gpus:
        checker.abort(device_pointers.problem_at(exchange.read_progress()))
    processes.end_as(exit_code)
