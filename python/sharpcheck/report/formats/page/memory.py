"""Each device's memory over the run, and the lines that held it at the peak."""

from sharpcheck.model.lifetimes import DeviceMemory, size_text
from sharpcheck.report.formats.memory import name_of
from sharpcheck.report.formats.page import chart
from sharpcheck.report.formats.page.chart import Curve
from sharpcheck.report.formats.page.links import Links
from sharpcheck.report.formats.page.markup import Html, separated, tag

_MOST_DEVICES = 9
_LEAST_BYTES = 1 << 20
_HOW = (
    "TorchSharp's side is as if the garbage collector ran only when the program calls it. "
    "PyTorch's frees each tensor after its last use."
)


def render(links: Links) -> Html | None:
    report = links.report
    if not any(each.code.is_about_memory for each in report.findings) and all(
        each.peak < _LEAST_BYTES for each in report.memory
    ):
        return None
    largest = sorted(report.memory, key=lambda each: -each.peak)[:_MOST_DEVICES]
    figures = [_figure(each, links) for each in report.memory if each in largest]
    return tag("div.panels", tag("div.plots", figures, tag("p.quiet", _HOW)))


def _figure(memory: DeviceMemory, links: Links) -> Html:
    unit, name = (1 << 20, "MiB") if memory.peak >= _LEAST_BYTES else (1 << 10, "KiB")
    has_steps = memory.course[-1].step is not None
    places = [each.step or round(100 * at / len(memory.course)) for at, each in enumerate(memory.course, 1)]
    points = list(zip(places, memory.course, strict=True))
    curves = [
        Curve("TorchSharp", [(place, each.torchsharp / unit) for place, each in points]),
        Curve("PyTorch", [(place, each.pytorch / unit) for place, each in points]),
    ]
    caption = f"The peak is {size_text(memory.peak)}. PyTorch would need {size_text(memory.pytorch_peak)}."
    title, across = f"Memory on {name_of(memory)}, in {name}", "step" if has_steps else "% of the run"
    figure = chart.figure(title, curves, caption, first_difference=None, of_errors=False, across=across)
    holders = ((links.to_line(each.file, each.line), f" ({size_text(each.bytes)})") for each in memory.lines)
    return tag("div", figure, tag("p.quiet", "Most is from ", separated(holders, ", "), ".") if memory.lines else None)
