"""The shared capture: runs the program in the worker's own process, on Python's libtorch."""

from functools import partial
from typing import NoReturn

import torch

from sharpcheck.capture.bridge.runtime import started
from sharpcheck.capture.bridge.tensor_views import load_tensor_views
from sharpcheck.capture.decoding import EventDecoder, calls_into, read_sites
from sharpcheck.capture.program.built import Built, EntryPoint
from sharpcheck.engine.twins import kernels
from sharpcheck.engine.twins.twin_globals import TwinGlobals
from sharpcheck.model import events
from sharpcheck.model.report import Devices
from sharpcheck.runner.worker import device_pointers, live
from sharpcheck.runner.worker.checker import RunChecker
from sharpcheck.runner.worker.exchange import Exchange
from sharpcheck.runner.worker.task import Task, WorkerContext
from sharpcheck.system import devices
from sharpcheck.system.devices import pointers


def execute(task: Task, built: Built, entry: EntryPoint | None, exchange: Exchange) -> NoReturn:
    options = task.options
    torch.default_generator.seed()  # A fork would otherwise draw what every other worker draws.
    devices.seed_generators()
    runtime = started()
    runtime.take_environment()
    runtime.load(built.torchsharp, built.references)
    gpus = Devices("real" if options.devices == "real" else "virtual", torch.cuda.device_count())
    context = WorkerContext(exchange, lambda problems: checker.abort(*problems), partial(calls_into, built.folder))
    observers = [make(context) for make in task.observers]
    native = load_tensor_views()
    kernels.use(native)
    live.skip_profiling()
    twin_globals = TwinGlobals()
    if options.devices != "real":
        native.read_gpus_in_place()
        twin_globals.watch_all()
    heading = live.heading_of(built, gpus, runtime.version)
    checker = RunChecker(heading, options, exchange, observers, twin_globals=twin_globals)
    decoder = EventDecoder(read_sites(built.folder))

    def decode(address: int, modes: int) -> tuple[events.Event, ...]:
        return decoder.decode(native.read_event(address), modes, native)

    def end(ending: events.Ending) -> NoReturn:
        live.end(checker, exchange, ending, runtime.has_left_threads())

    listener = checker.listen(native, decode) if options.oracle else 0
    pointers.when_used(lambda: checker.abort(device_pointers.problem_at(exchange.read_progress())))
    runtime.locate_elements_with(native.locator())
    runtime.leave_breadcrumbs(*exchange.place_addresses())
    runtime.run(
        built.folder, options.arguments, None if entry is None else (entry.runner, entry.request), listener, end
    )
    raise AssertionError("the program's end was not reported")
