"""The plots of the losses and of the error."""

import math
from collections.abc import Iterator

from sharpcheck.model.history import History, Measure
from sharpcheck.model.report import ProgramReport
from sharpcheck.report.formats.page import chart
from sharpcheck.report.formats.page.chart import Curve
from sharpcheck.report.formats.page.markup import Html, tag

_HOW = (
    "A step's loss is the sum of those that go into backward(). Its error is the largest difference, as a share of the "
    "largest value. PyTorch continues from TorchSharp's values after each check, so errors do not add up."
)


def render(report: ProgramReport, history: History | None, *, with_port: bool) -> Html | None:
    figures = [*(_of_port(report) if with_port else ()), *(_of_history(history, report) if history else ())]
    return tag("div.plots", figures, tag("p.quiet", _HOW)) if figures else None


def _of_port(report: ProgramReport) -> Iterator[Html]:
    records = report.port.history if report.port else ()
    first = next((each.step or 1 for each in report.errors if each.original), None)
    losses = [
        Curve("port", [(each.step, each.loss) for each in records if each.loss is not None]),
        Curve("original", [(each.step, each.original_loss) for each in records if each.original_loss is not None]),
    ]
    if any(line.points for line in losses):
        yield chart.figure("Loss, port and original", losses, _ends(losses), first_difference=first, of_errors=False)
    errors = [Curve("gradients", [(each.step, each.error) for each in records if each.error is not None])]
    if errors[0].points:
        yield chart.figure("Error against the original", errors, _worst(errors), first_difference=first, of_errors=True)


def _of_history(history: History, report: ProgramReport) -> Iterator[Html]:
    first = next((each.step for each in report.errors if not each.original), None)
    for call, points in history.losses.items():
        losses = [
            Curve("TorchSharp", [(each.step, each.value) for each in points]),
            Curve("PyTorch", [(each.step, each.other) for each in points if each.other is not None]),
        ]
        elsewhere = "" if call.file in ("", report.program) else f" of {call.file.rpartition('/')[2]}"
        title = f"Loss at line {call.line}{elsewhere}" if len(history.losses) > 1 else "Loss"
        yield chart.figure(title, losses, _ends(losses), first_difference=first, of_errors=False)
    # Without these, the program has no steps.
    if history.losses or history.errors.keys() - {Measure.RESULTS}:
        errors = [Curve(each, [point[:2] for point in history.errors.get(each, ())]) for each in Measure]
        if any(error for line in errors for _, error in line.points):
            yield chart.figure("Error against PyTorch", errors, _worst(errors), first_difference=first, of_errors=True)


def _ends(lines: list[Curve]) -> str:
    last = max(line.points[-1][0] for line in lines if line.points)
    values = (f"{line.name} {line.points[-1][1]:.7g}" for line in lines if line.points and line.points[-1][0] == last)
    return f"In step {last:,}: {', '.join(values)}."


def _worst(lines: list[Curve]) -> str:
    error, step, name = max((error, -step, line.name) for line in lines for step, error in line.points)
    if not error:
        return "All values that were compared are exactly equal."
    size = f"is {error:.2g}" if math.isfinite(error) else "is a NaN or an infinity on one side only"
    return f"The worst {size}, in the {name} of step {-step:,}."
