"""The Python API: compare or run one program, and get its report."""

import math
import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from sharpcheck import accepting, catalogue
from sharpcheck import devices as virtual_devices
from sharpcheck.bridge.files import find_reference, find_torchsharp
from sharpcheck.errors import UsageError
from sharpcheck.program.source import read_source
from sharpcheck.report.model import Problem, ProgramReport, Verdict
from sharpcheck.review import review
from sharpcheck.worker import verdict
from sharpcheck.worker.exchange import Job
from sharpcheck.worker.parent import run_job

DEFAULT_DEVICES = 8

type StrPath = str | os.PathLike[str]
type DeviceChoice = int | Literal["real"]
type Output = Literal["capture", "stdout", "stderr"]


def compare(
    path: StrPath,
    *,
    arguments: Sequence[str] = (),
    devices: DeviceChoice = DEFAULT_DEVICES,
    torchsharp: StrPath | None = None,
    references: Sequence[StrPath] = (),
    timeout: float | None = None,
    output: Output = "capture",
    keep_values: bool = True,
    strict: bool = False,
    baseline: StrPath | None = None,
    update_baseline: bool = False,
) -> ProgramReport:
    """Run a C# program on TorchSharp, repeat each of its calls in PyTorch, and report where they part.

    Whatever is wrong with the program is in the report. Only a wrong option raises, with `UsageError`.

    Args:
        path: The .cs file.
        arguments: Given to the program.
        devices: How many virtual GPUs it gets, or "real" for the machine's own.
        torchsharp: A TorchSharp.dll, or a folder that holds one, to use in place of NuGet's.
        references: Other assemblies that it uses. Those that are built on TorchSharp are traced like its own code.
        timeout: Seconds after which it is stopped.
        output: Where its standard output goes. Captured output is the report's `output`.
        keep_values: Whether findings keep their tensors, for `Finding.arrays()`.
        strict: Whether warnings make the verdict `differs`, and any unchecked call `unchecked`.
        baseline: A file of accepted findings. They go to the report's `accepted`, like those that comments accept.
        update_baseline: Whether to record what this run finds in the baseline first. It is created if need be.
    """
    if update_baseline and baseline is None:
        raise UsageError("there is no baseline to update. Name its file with --baseline.")
    entries = catalogue.load()
    recorded = None if baseline is None else accepting.Baseline(os.fspath(baseline), updating=update_baseline)
    report = _execute(
        path, arguments, devices, torchsharp, references, timeout, output, oracle=True, keep_values=keep_values
    )
    return review(report, entries, recorded, strict=strict)


def run(
    path: StrPath,
    *,
    arguments: Sequence[str] = (),
    devices: DeviceChoice = DEFAULT_DEVICES,
    torchsharp: StrPath | None = None,
    references: Sequence[StrPath] = (),
    timeout: float | None = None,
    output: Output = "capture",
) -> ProgramReport:
    """Run a C# program on virtual GPUs, with no oracle. The options are those of `compare`."""
    return _execute(path, arguments, devices, torchsharp, references, timeout, output, oracle=False, keep_values=False)


def _execute(
    path: StrPath,
    arguments: Sequence[str],
    devices: DeviceChoice,
    torchsharp: StrPath | None,
    references: Sequence[StrPath],
    timeout: float | None,
    output: Output,
    *,
    oracle: bool,
    keep_values: bool,
) -> ProgramReport:
    _check_options(arguments, devices, torchsharp, timeout, output)
    libraries = [str(find_reference(Path(reference))) for reference in references]
    program = os.fspath(path)
    try:
        source = read_source(Path(program))
    except UsageError as error:
        return verdict.with_problems(ProgramReport(program, Verdict.REFUSED), Verdict.REFUSED, [Problem(str(error))])
    build = None if torchsharp is None else os.fspath(torchsharp)
    job = Job(program, source, list(arguments), oracle, devices, build, libraries, keep_values)
    if output != "capture":
        sys.stdout.flush()
        return run_job(job, timeout, stdout=None if output == "stdout" else 2)
    with tempfile.TemporaryFile() as captured:
        report = run_job(job, timeout, stdout=captured)
        captured.seek(0)
        return replace(report, output=captured.read().decode(errors="replace"))


def _check_options(
    arguments: Sequence[str], devices: object, torchsharp: StrPath | None, timeout: float | None, output: str
) -> None:
    most = virtual_devices.MAX_COUNT
    if devices != "real" and not (type(devices) is int and 0 <= devices <= most):
        raise UsageError(f"devices must be a number of virtual GPUs from 0 to {most}, or 'real', not {devices!r}")
    if timeout is not None and not 0 < timeout < math.inf:
        raise UsageError(f"timeout must be a positive number of seconds, not {timeout!r}")
    if isinstance(arguments, str) or not all(isinstance(argument, str) for argument in arguments):
        raise UsageError(f"arguments must be a list of strings, not {arguments!r}")
    if output not in ("capture", "stdout", "stderr"):
        raise UsageError(f"output must be 'capture', 'stdout' or 'stderr', not {output!r}")
    if torchsharp is not None:
        find_torchsharp(Path(torchsharp))
