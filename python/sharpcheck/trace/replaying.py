"""Takes a trace to its report: verify, replay in a worker, review."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Literal

from sharpcheck.errors import UsageError
from sharpcheck.options import Options, StrPath
from sharpcheck.report.model import Problem, ProgramReport, Verdict
from sharpcheck.review import Review
from sharpcheck.trace import manifest
from sharpcheck.trace.archive import Archive
from sharpcheck.trace.format import Malformed, TraceError, damaged
from sharpcheck.trace.task import Replay, Target
from sharpcheck.worker import verdict
from sharpcheck.worker.parent import run_task

TARGETS = ("cpu", "cuda", "xla")


def replay_trace(
    path: StrPath,
    *,
    on: Target | None = None,
    devices: Literal["real"] | None = None,
    timeout: float | None = None,
    max_memory: int | None = None,
    keep_values: bool = True,
    history: bool = False,
    strict: bool = False,
    baseline: StrPath | None = None,
    update_baseline: bool = False,
) -> ProgramReport:
    """Check again, with no .NET, a run that `compare(trace=...)` has saved.

    Whatever is wrong with the trace is in the report. Only a wrong option raises, with `UsageError`.

    Args:
        path: The trace.
        on: Where the twins of its GPU tensors go. By default "cuda", or "cpu" where virtual GPUs cannot be loaded.
        devices: "real" for the machine's own GPUs, in place of virtual ones.

    The other options are those of `compare`.
    """
    if on not in (None, *TARGETS):
        raise UsageError(f"on must be 'cpu', 'cuda' or 'xla', not {on!r}")
    if devices not in (None, "real"):
        raise UsageError(f"a trace says how many virtual GPUs it needs, so devices can only be 'real', not {devices!r}")
    if devices and on not in (None, "cuda"):
        raise UsageError(f"--devices real chooses GPUs, so it cannot be used with --on {on}.")
    # "real" leaves torch as it is, which is also what the CPU and XLA need.
    options = Options(
        devices="real",
        timeout=timeout,
        max_memory=max_memory,
        keep_values=keep_values,
        history=history,
        strict=strict,
        baseline=baseline,
        update_baseline=update_baseline,
        output="stderr",
    )
    review, name = Review(options), os.fspath(path)
    try:
        heading = _verified_heading(Path(name))
    except TraceError as error:
        return verdict.with_problems(ProgramReport(name, Verdict.REFUSED), Verdict.REFUSED, [Problem(str(error))])
    task = Replay(name, heading, on or "cuda", options)
    report = run_task(task) if devices or task.on != "cuda" else _on_virtual_gpus(task, may_use_cpu=on is None)
    if report.devices is None:
        # The trace or the installation is at fault, and not the program.
        return verdict.with_problems(replace(report, program=name), report.verdict, list(report.problems))
    return review(replace(report, sources=heading.sources))


def _verified_heading(path: Path) -> ProgramReport:
    try:
        with Archive(path) as archive:
            heading = manifest.heading(archive.manifest, archive.absolute_names)
            archive.verify()
    except Malformed as error:
        raise damaged(path, error) from None
    return heading


def _on_virtual_gpus(task: Replay, *, may_use_cpu: bool) -> ProgramReport:
    assert task.heading.devices is not None
    report = run_task(replace(task, options=replace(task.options, devices=task.heading.devices.count)))
    could_not_start = report.verdict is Verdict.BROKEN and report.devices is None
    return run_task(replace(task, on="cpu")) if could_not_start and may_use_cpu else report
