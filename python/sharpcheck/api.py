"""The Python API. `Options` defines the keyword arguments, and `OPTIONS_OF` says which each function takes.

Whatever is wrong with a program or a trace is in its report. Only a wrong option raises, with `UsageError`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, ParamSpec, Protocol, TypeVar

from sharpcheck.features.fixes import checking
from sharpcheck.features.repro.model import Reproduction
from sharpcheck.features.suites import solutions
from sharpcheck.model.options import Options, StrPath, Target, options_for
from sharpcheck.model.report import ProgramReport
from sharpcheck.plugins import RUNNER
from sharpcheck.runner.traces import replaying

Keywords = ParamSpec("Keywords")
Result_co = TypeVar("Result_co", covariant=True)


class _TakesOptions(Protocol[Keywords, Result_co]):
    def __call__(self, path: StrPath, *args: Keywords.args, **options: Keywords.kwargs) -> Result_co: ...


def _keywords_of(
    _: Callable[Keywords, Options],
) -> Callable[[Callable[..., Result_co]], _TakesOptions[Keywords, Result_co]]:
    """Lets editors and type checkers see the options."""
    return lambda function: function


@_keywords_of(Options)
def compare(path: StrPath, **options: Any) -> ProgramReport:
    """Run a C# program on TorchSharp, repeat each of its calls in PyTorch, and report where they differ.

    `path` is a file of code, a project, its folder, or a built .dll.
    """
    return _only_report(path, options_for("compare", options, keep_values=True))


@_keywords_of(Options)
def run(path: StrPath, **options: Any) -> ProgramReport:
    """Run a C# program on virtual GPUs, and compare nothing."""
    return _only_report(path, options_for("run", options))


def _only_report(path: StrPath, options: Options) -> ProgramReport:
    [report] = solutions.reports_of(partial(RUNNER.reports_of, allow_suite=False), path, options, allow_many=False)
    return report


@_keywords_of(Options)
def compare_tests(path: StrPath, **options: Any) -> list[ProgramReport]:
    """Compare each test of a suite, or each test and program of a solution. The options hold for each test.

    There is a report for each test, with its name in `test`. One whose `test` is None is about the whole suite, and
    says why it was refused, for example.
    """
    return list(solutions.reports_of(RUNNER.reports_of, path, options_for("compare", options)))


@_keywords_of(Options)
def run_tests(path: StrPath, **options: Any) -> list[ProgramReport]:
    """Run each test of a suite on virtual GPUs, and compare nothing. See `compare_tests`."""
    return list(solutions.reports_of(RUNNER.reports_of, path, options_for("run", options)))


def check_fix(path: StrPath, before: StrPath, after: StrPath, **options: Any) -> ProgramReport:
    """Compare a program on two builds of TorchSharp. The report is the second's, and its `fix` says what has changed.

    `before` and `after` are what `compare` takes as `torchsharp`. If the program cannot be run on the first build, the
    report says why, and has no `fix`.
    """
    chosen = options_for("compare", dict(torchsharp=after, **options), keep_values=True)
    [report] = checking.reports_of(RUNNER, path, chosen, before, allow_suite=False)
    return report


def replay_trace(
    path: StrPath, *, on: Target | None = None, devices: Literal["real"] | None = None, **options: Any
) -> ProgramReport:
    """Check again, with no .NET, a run that `compare(trace=...)` has saved.

    Args:
        on: Where its GPU tensors go. By default "cuda", or "labels" where there are no virtual GPUs.
        devices: "real" for the machine's own GPUs, in place of virtual ones.
    """
    return replaying.report_of(RUNNER.run_task, path, options_for("replay", options, keep_values=True), on, devices)


def reproduce(
    path: StrPath, folder: StrPath | None = None, *, code: str | None = None, line: int | None = None, **options: Any
) -> Reproduction:
    """Make a minimal C# program that shows a finding, the same in PyTorch, and the text of an issue.

    Both programs have been run on their own, and seen to differ as the finding says. If no such pair can be made, it
    raises `ReproductionError`. It raises `UsageError` if the program is refused or has no such finding.

    Args:
        folder: Where to write repro.cs, repro.py and issue.md. It must not exist. With None, nothing is written.
        code: Take the first finding with this code, such as "SC2001". By default it is the first error, or else the
            first warning.
        line: Take the first finding on this line.
    """
    # It is slow to import, and no other command needs it.
    from sharpcheck.features.repro import choosing, reproducing

    return reproducing.reproduce(RUNNER, path, options_for("repro", options), choosing.Choice(code, line), folder)


def render_html(*reports: ProgramReport) -> str:
    """One self-contained page. It has the tree, the timeline and the plots of those that ran with `history=True`."""
    from sharpcheck.report.formats.page import document

    return document.render(reports)
