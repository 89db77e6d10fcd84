"""Reports a program that was stopped because it used a virtual GPU's memory from the CPU."""

from collections.abc import Sequence

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.checks.log import Log, Place
from sharpcheck.model.events import Site
from sharpcheck.model.findings import Code
from sharpcheck.model.report import Problem
from sharpcheck.model.verdict import LAST_CALL
from sharpcheck.runner.worker.exchange import WorkerProgress

_FAULT = "the CPU read or wrote a GPU's memory through a pointer"
_MESSAGE = f"the program crashed: {_FAULT}, which ends the process on a real GPU too."
_ADVICE = "To read a GPU's tensor, take its cpu() first. To write one, fill a tensor on the CPU and copy_ from that."


def problem_at(place: WorkerProgress) -> Problem:
    if not place.line:
        return Problem(_MESSAGE, notes=(_ADVICE, "`sharpcheck compare` gives the line."))
    return Problem(_MESSAGE, place.line, place.column, notes=(LAST_CALL, _ADVICE), file=place.file or None)


def record_finding(log: Log, last_call: Site | None, problems: Sequence[Problem]) -> None:
    """PyTorch's counterparts of these calls copy between the devices. After any other, the culprit is not known."""
    if last_call is None or not any(each.message == _MESSAGE for each in problems):
        return
    if (
        last_call.name in ("set_bytes", "storage")
        or last_call.name.startswith("ReadCpu")
        or "Storage" in last_call.type
    ):
        draft = Draft(Code.ONLY_TORCHSHARP_THROWS, "exception", f"a crash: {_FAULT}", "none")
        log.record(Place(last_call), [draft], None, notes=(_ADVICE,))
