"""Runs the job's program in this process, with the oracle listening."""

from contextlib import nullcontext
from typing import NoReturn

import torch

from sharpcheck.capture.bridge.decoding import EventDecoder, load_tensor_views, read_sites
from sharpcheck.capture.bridge.runtime import started
from sharpcheck.capture.program.built import Built, EntryPoint
from sharpcheck.engine.mapping.convention import attributes_of
from sharpcheck.engine.twins import kernels
from sharpcheck.engine.twins.twin_globals import TwinGlobals
from sharpcheck.model.events import Ending
from sharpcheck.model.options import Options
from sharpcheck.model.report import Devices, Problem, ProgramReport, Verdict
from sharpcheck.model.verdict import LAST_CALL
from sharpcheck.runner.worker import device_pointers
from sharpcheck.runner.worker.checker import RunChecker
from sharpcheck.runner.worker.exchange import Exchange
from sharpcheck.runner.worker.task import Task, WorkerContext
from sharpcheck.system.devices import pointers

_FIRST_GPU_SEED = 0x5EED_0000
_THREADS_LEFT = (
    "Main has returned, and a thread that makes no calls keeps the program from ending. "
    "Join it in Main, or make it a background thread."
)


def preload() -> None:
    """What every worker would otherwise work out for itself."""
    for kind in (torch.Tensor, torch.nn.Sequential, torch.optim.Optimizer):
        attributes_of(kind)


def execute(task: Task, built: Built, entry: EntryPoint | None, exchange: Exchange) -> NoReturn:
    options = task.options
    _seed_generators(options)
    runtime = started()
    runtime.take_environment()
    runtime.load(built.torchsharp, built.version, built.references)
    heading = ProgramReport(
        built.program,
        Verdict.FAILED,
        devices=Devices("real" if options.devices == "real" else "virtual", torch.cuda.device_count()),
        versions={"torchsharp": built.version.version, "pytorch": str(torch.__version__), "dotnet": runtime.version},
    )
    decoder = EventDecoder(read_sites(built.folder))
    context = WorkerContext(exchange, lambda problems: checker.abort(*problems))
    observers = [make(context) for make in task.observers]
    native = load_tensor_views()
    kernels.use(native)
    # Nobody profiles the twins, and an optimizer spends much of a small step on marking itself for a profiler.
    vars(torch.autograd.profiler)["record_function"] = lambda *_: nullcontext()
    twin_globals = TwinGlobals()
    if options.devices != "real":
        native.read_gpus_in_place()
        twin_globals.watch_all()
    checker = RunChecker(heading, options, exchange, observers, twin_globals=twin_globals)
    listener = checker.listen(native, decoder.decode) if options.oracle else 0
    pointers.when_used(lambda: checker.abort(device_pointers.problem_at(exchange.read_progress())))
    runtime.locate_elements_with(native.locator())
    runtime.leave_breadcrumbs(*exchange.place_addresses())

    def end(ending: Ending) -> NoReturn:
        if runtime.has_left_threads():
            file, line, column = runtime.position()
            checker.abort(
                Problem(_THREADS_LEFT, line, column, notes=(LAST_CALL,), file=file) if file else Problem(_THREADS_LEFT)
            )
        checker.end(ending)

    runtime.run(
        built.folder, options.arguments, None if entry is None else (entry.runner, entry.request), listener, end
    )
    raise AssertionError("the program's end was not reported")


def _seed_generators(options: Options) -> None:
    # A fork would otherwise draw what every other worker draws.
    torch.default_generator.seed()
    if options.devices != "real":
        # TorchSharp's manual_seed leaves the GPUs unseeded. From fixed seeds, a program runs the same every time.
        for index, generator in enumerate(torch.cuda.default_generators):
            generator.manual_seed(_FIRST_GPU_SEED + index)
