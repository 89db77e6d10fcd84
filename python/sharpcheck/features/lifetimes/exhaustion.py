"""A GPU that has run out of memory. That is a difference only if PyTorch's tensors would have fitted."""

import re
from dataclasses import replace

from sharpcheck.features.lifetimes import wording
from sharpcheck.model import verdict
from sharpcheck.model.findings import Code, Finding, Item
from sharpcheck.model.lifetimes import Holding, Ledger, size_text
from sharpcheck.model.report import ProgramReport, Verdict

_SIGN = "CUDA out of memory"
_SIZE = r"(\d{1,15}(?:\.\d{1,15})?) (bytes|KiB|MiB|GiB)"
_MESSAGE = re.compile(
    rf"Tried to allocate {_SIZE}\. GPU (\d+) has a total capac\w+ of {_SIZE} of which {_SIZE} is free"
)
_UNITS = {"bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


def judge(report: ProgramReport, ledger: Ledger) -> tuple[ProgramReport, list[Finding]]:
    if (exhaustion := ledger.exhaustion) is None or (told := _MESSAGE.search(exhaustion.message)) is None:
        return report, []
    asked, capacity, free = (float(told[at]) * _UNITS[told[at + 1]] for at in (1, 4, 6))
    call, device = exhaustion.call, f"cuda:{told[3]}"
    holding = next((each for each in exhaustion.holdings if each.device == device), Holding(device, (), 0))
    lines = wording.largest_lines(holding.shares)
    places = [f"line {each.line}{'' if each.file == call.file else f' of {each.file}'}" for each in lines]
    held_by = ", ".join(f"{place} ({size_text(each.bytes)})" for place, each in zip(places, lines, strict=True))
    needed = capacity - free - holding.garbage + asked
    notes = [f"The memory was held by {held_by}."] if lines else []
    notes.append(f"PyTorch would need {size_text(needed)} of the {size_text(capacity)} here.")

    # The twins have no limit, so that they go on says nothing.
    others = (
        each for each in report.findings if each.code is not Code.ONLY_TORCHSHARP_THROWS or _SIGN not in each.torchsharp
    )
    report = replace(report, findings=tuple(others))
    problems = [replace(each, notes=tuple(notes)) if _SIGN in each.message else each for each in report.problems]
    report = (
        verdict.with_problems(report, Verdict.FAILED, problems) if problems else verdict.concluded(report, oracle=True)
    )
    if needed > capacity:
        return report, []
    message = (
        f"{wording.title(call)} runs out of memory on {device}, "
        f"where {size_text(holding.garbage)} is held by tensors that the program can no longer reach"
    )
    item = Item(f"memory on {device}", size_text(capacity - free + asked), size_text(needed))
    found = wording.finding(Code.OUT_OF_MEMORY, call, message, [item], notes, exhaustion.stack)
    if lines:
        found = replace(found, cause_line=lines[0].line, cause_file=lines[0].file)
    return report, [replace(found, step=exhaustion.steps_done + 1 if exhaustion.steps_done else None)]
