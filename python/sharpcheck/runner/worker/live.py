"""What a worker does for a program that is running, under either capture."""

from contextlib import nullcontext
from typing import NoReturn

import torch

from sharpcheck.capture.program.built import Built
from sharpcheck.engine.mapping.convention import attributes_of
from sharpcheck.model.events import Ending
from sharpcheck.model.report import Devices, Problem, ProgramReport, Verdict
from sharpcheck.model.verdict import LAST_CALL
from sharpcheck.runner.worker.checker import RunChecker
from sharpcheck.runner.worker.exchange import Exchange
from sharpcheck.system.libraries import RUNTIME_IDENTIFIER

_THREADS_LEFT = (
    "Main has returned, and a thread that makes no calls keeps the program from ending. "
    "Join it in Main, or make it a background thread."
)


def preload() -> None:
    """What every worker would otherwise work out for itself."""
    for kind in (torch.Tensor, torch.nn.Sequential, torch.optim.Optimizer):
        attributes_of(kind)


def skip_profiling() -> None:
    """Nobody profiles the twins, and an optimizer spends much of a small step on marking itself for a profiler."""
    vars(torch.autograd.profiler)["record_function"] = lambda *_: nullcontext()


def heading_of(built: Built, devices: Devices, dotnet: str) -> ProgramReport:
    """The report, before anything has been found."""
    versions = {"torchsharp": built.version.version, "libtorch": built.version.libtorch, "dotnet": dotnet}
    versions |= dict.fromkeys(("torch", "pytorch"), str(torch.__version__)) | {"system": RUNTIME_IDENTIFIER}
    return ProgramReport(built.program, Verdict.FAILED, devices=devices, versions=versions, capture=built.capture)


def end(checker: RunChecker, exchange: Exchange, ending: Ending, has_left_threads: bool) -> NoReturn:
    if has_left_threads:
        at = exchange.read_progress()
        checker.abort(
            Problem(_THREADS_LEFT, at.line, at.column, notes=(LAST_CALL,), file=at.file)
            if at.file
            else Problem(_THREADS_LEFT)
        )
    checker.end(ending)
