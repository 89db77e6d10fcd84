"""Each device's memory, as text."""

from collections.abc import Iterator
from pathlib import PureWindowsPath

from sharpcheck.model.lifetimes import DeviceMemory, LineMemory, size_text
from sharpcheck.model.report import ProgramReport

_LEAST_BYTES = 16 << 20
_POINTS = 5
_MOST_LINES = 3


def lines(report: ProgramReport) -> Iterator[str]:
    is_asked_about = any(each.code.is_about_memory for each in report.findings)
    most = max((each.peak for each in report.memory), default=0)
    for each in report.memory:
        if each.peak >= _LEAST_BYTES or (is_asked_about and each.peak == most):
            peaks = f"{size_text(each.peak)} at the peak; PyTorch would need {size_text(each.pytorch_peak)}"
            yield f"Memory on {name_of(each)}: {peaks}."
            yield f"   {_course(each)}"
            holders = (f"{_place(line, report.program)} ({size_text(line.bytes)})" for line in each.lines[:_MOST_LINES])
            yield from [f"   Most is from {', '.join(holders)}."] if each.lines else []


def _place(line: LineMemory, program: str) -> str:
    return f"line {line.line}" + ("" if line.file == program else f" of {PureWindowsPath(line.file).name}")


def name_of(memory: DeviceMemory) -> str:
    return memory.device + ("" if memory.rank is None else f" in rank {memory.rank}")


def _course(memory: DeviceMemory) -> str:
    course, count = memory.course, min(_POINTS, len(memory.course))
    parts = [course[at * len(course) // count : (at + 1) * len(course) // count] for at in range(count)]
    sizes = ", ".join(size_text(max(point.torchsharp for point in part)) for part in parts)
    return f"Over {f'{course[-1].step} steps' if course[-1].step else 'the run'}: {sizes}."
