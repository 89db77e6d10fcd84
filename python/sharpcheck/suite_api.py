"""The Python API for test suites: a report for each test."""

from collections.abc import Sequence

from sharpcheck.options import DEFAULT_DEVICES, DeviceChoice, Options, StrPath
from sharpcheck.report.model import ProgramReport
from sharpcheck.running import reports_of


def compare_tests(
    path: StrPath,
    *,
    filter: str | None = None,
    devices: DeviceChoice = DEFAULT_DEVICES,
    torchsharp: StrPath | None = None,
    references: Sequence[StrPath] = (),
    timeout: float | None = None,
    steps: int | None = None,
    keep_values: bool = False,
    history: bool = False,
    strict: bool = False,
    baseline: StrPath | None = None,
    update_baseline: bool = False,
) -> list[ProgramReport]:
    """Run each test of an xunit project beside PyTorch. The other options are those of `compare`, for each test.

    There is a report for each test, with its name in `test`. One whose `test` is None is about the whole suite, and
    says why it was refused, for example. Only a wrong option raises, with `UsageError`.

    Args:
        path: The project, its folder or its built .dll.
        filter: The tests to run, written as for `dotnet test --filter`.
    """
    options = Options(
        filter=filter,
        devices=devices,
        torchsharp=torchsharp,
        references=references,
        timeout=timeout,
        steps=steps,
        keep_values=keep_values,
        history=history,
        strict=strict,
        baseline=baseline,
        update_baseline=update_baseline,
    )
    return list(reports_of(path, options))


def run_tests(
    path: StrPath,
    *,
    filter: str | None = None,
    devices: DeviceChoice = DEFAULT_DEVICES,
    torchsharp: StrPath | None = None,
    references: Sequence[StrPath] = (),
    timeout: float | None = None,
) -> list[ProgramReport]:
    """Run each test of an xunit project on virtual GPUs, with no oracle. See `compare_tests`."""
    options = Options(
        oracle=False, filter=filter, devices=devices, torchsharp=torchsharp, references=references, timeout=timeout
    )
    return list(reports_of(path, options))
