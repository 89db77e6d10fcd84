"""The Python API: compare or run one program, and get its report."""

from collections.abc import Sequence

from sharpcheck.options import DEFAULT_DEVICES, DeviceChoice, Options, Output, StrPath
from sharpcheck.report.model import ProgramReport
from sharpcheck.running import reports_of


def compare(
    path: StrPath,
    *,
    arguments: Sequence[str] = (),
    devices: DeviceChoice = DEFAULT_DEVICES,
    ranks: int | None = None,
    torchsharp: StrPath | None = None,
    references: Sequence[StrPath] = (),
    timeout: float | None = None,
    max_memory: int | None = None,
    steps: int | None = None,
    output: Output = "capture",
    keep_values: bool = True,
    history: bool = False,
    strict: bool = False,
    baseline: StrPath | None = None,
    update_baseline: bool = False,
    trace: StrPath | None = None,
    against: StrPath | None = None,
    map: Sequence[str] = (),
) -> ProgramReport:
    """Run a C# program on TorchSharp, repeat each of its calls in PyTorch, and report where they part.

    Whatever is wrong with the program is in the report. Only a wrong option raises, with `UsageError`.

    Args:
        path: A file of code, a project, its folder, or a built .dll.
        arguments: Given to the program.
        devices: How many virtual GPUs it gets, or "real" for the machine's own.
        ranks: Run it in this many processes, which SharpCheck.Distributed joins.
        torchsharp: Another TorchSharp: a .dll, its folder, a built checkout or a NuGet version.
        references: Other assemblies that it uses. Those that are built on TorchSharp are traced like its own code.
        timeout: Seconds after which it is stopped.
        max_memory: Bytes of memory above which it is stopped. The twins count too.
        steps: It is stopped after this many optimizer steps, and judged on what it has done.
        output: Where its standard output goes. Captured output is the report's `output`.
        keep_values: Whether findings keep their tensors, for `Finding.arrays()`.
        history: Whether to follow modules, devices, losses and errors over the run, for `render_html`.
        strict: Whether warnings make the verdict `differs`, and any unchecked call `unchecked`.
        baseline: A file of accepted findings. They go to the report's `accepted`, like those that comments accept.
        update_baseline: Whether to record what this run finds in the baseline first. It is created if need be.
        trace: A file to save the run in, for `replay_trace`.
        against: The Python script that the program is a port of. The two are compared step by step.
        map: Pairs modules or parameters with the original's, each as "PORT=ORIGINAL".
    """
    options = Options(
        arguments=arguments,
        devices=devices,
        ranks=ranks,
        torchsharp=torchsharp,
        references=references,
        timeout=timeout,
        max_memory=max_memory,
        steps=steps,
        output=output,
        keep_values=keep_values,
        history=history,
        strict=strict,
        baseline=baseline,
        update_baseline=update_baseline,
        trace=trace,
        against=against,
        map=map,
    )
    return _only_report(path, options)


def run(
    path: StrPath,
    *,
    arguments: Sequence[str] = (),
    devices: DeviceChoice = DEFAULT_DEVICES,
    ranks: int | None = None,
    torchsharp: StrPath | None = None,
    references: Sequence[StrPath] = (),
    timeout: float | None = None,
    max_memory: int | None = None,
    output: Output = "capture",
) -> ProgramReport:
    """Run a C# program on virtual GPUs, with no oracle. The options are those of `compare`."""
    options = Options(
        oracle=False,
        arguments=arguments,
        devices=devices,
        ranks=ranks,
        torchsharp=torchsharp,
        references=references,
        timeout=timeout,
        max_memory=max_memory,
        output=output,
    )
    return _only_report(path, options)


def render_html(*reports: ProgramReport) -> str:
    """One self-contained page. It has the tree, the timeline and the plots of those that ran with `history=True`."""
    from sharpcheck.report.page import document

    return document.render(reports)


def _only_report(path: StrPath, options: Options) -> ProgramReport:
    [report] = reports_of(path, options, allow_suite=False)
    return report
