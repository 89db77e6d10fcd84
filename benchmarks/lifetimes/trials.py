"""Compares one generated program, and holds its report against the known answers and the allocator's counts."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import sharpcheck
from sharpcheck import Code, Finding, ProgramReport
from sharpcheck.system.devices import library_for
from sharpcheck.system.installation import LIBTORCH

from .programs import Disposal, Program

TOLERANCE = 0.05
_UNITS = {"bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20}
# Below this, the allocator's rounding to blocks of 512 bytes would be all that is measured.
_LEAST_PEAK = 256 << 10


@dataclass(frozen=True)
class Trial:
    report: ProgramReport
    faults: list[str]
    errors: list[float]
    """Of each count of bytes, as a share of the allocator's."""


def try_out(program: Program) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "generated.cs").write_text(program.source)
        # With a size, the allocator leaves out the twins.
        report = sharpcheck.compare(
            path, arguments=[str(library_for(LIBTORCH))], capture=program.capture, gpu_memory=1 << 40, timeout=300
        )
    if report.problems:
        return Trial(report, ["it did not end well"], [])
    faults, errors = [], []
    if {_disposal(each) for each in report.errors} != set(program.disposals):
        faults.append(f"the errors should be {program.disposals}")
    leaks = {frozenset(sizes): sizes for sizes in map(_sizes, report.warnings)}
    if len(leaks) < len(report.warnings) or leaks.keys() != {
        frozenset(each.leaks) for each in program.loops if each.leaks
    }:
        faults.append(f"the warnings should be {[each.leaks for each in program.loops if each.leaks]}")
    counted = {name: int(size) for name, size in re.findall(r"^(.+) (\d+)$", report.output or "", re.MULTILINE)}
    for loop in program.loops:
        if sizes := leaks.get(frozenset(loop.leaks)):
            left = counted[f"loop {loop.number}"] - loop.kept if loop.is_on_gpu else sum(loop.leaks.values())
            errors.append(abs(sum(sizes.values()) / left - 1))
    if program.has_one_peak and counted["peak"] >= _LEAST_PEAK:
        errors.append(abs(next(each.peak for each in report.memory if each.device == "cuda:0") / counted["peak"] - 1))
    if max(errors, default=0) > TOLERANCE:
        faults.append(f"the bytes are {max(errors):.1%} off the allocator's")
    return Trial(report, faults, errors)


def _disposal(finding: Finding) -> Disposal | None:
    made = re.search(r"at line (\d+), disposed", " ".join(finding.notes))
    is_one = made and finding.code is Code.DISPOSED_TOO_SOON and finding.known
    return Disposal(int(made[1]), finding.cause_line or 0, finding.line) if made and is_one else None


def _sizes(finding: Finding) -> dict[int, float]:
    if finding.code is not Code.KEPT_TOO_LONG:
        return {}
    rows = ((item.subject.split()[1], *item.torchsharp.split()) for item in finding.items)
    return {int(line): float(size) * _UNITS[unit] for line, size, unit in rows}
