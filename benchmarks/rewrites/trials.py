"""Makes sure that a rewrite has changed nothing, and judges what `compare` makes of it."""

import contextlib
import enum
import functools
import math
import re
from collections.abc import Callable

import sharpcheck
from sharpcheck import Verdict
from sharpcheck.model.report import ProgramReport
from sharpcheck.system import scratch

from .programs import Rewritten

_STEPS = 40
_TIMEOUT = 300
_MOST_MEMORY = 4 << 30
_NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)")
_GPU = re.compile(r"cuda:\d")
_ADDRESS = re.compile(r"\d{14,}")
_ROUNDING = {"float64": (1e-4, 2e-6), "bfloat16": (0.1, 0.05)}
"""How far a printed number may move in another dtype: relatively, and absolutely."""


class Outcome(enum.StrEnum):
    RIGHT = "right verdict"
    MISSED = "agrees for a wrong program"
    FALSE_ALARM = "differs for a right program"
    UNCHECKED = "unchecked"
    OTHER = "failed, refused or broken"
    UNTOUCHED = "discarded: no place to rewrite"
    CHANGED = "discarded: prints or ends otherwise"

    @property
    def is_kept(self) -> bool:
        return self not in (Outcome.UNTOUCHED, Outcome.CHANGED)


def trial(program: Rewritten) -> tuple[Outcome, ProgramReport | None]:
    if not program.kinds:
        return Outcome.UNTOUCHED, None
    plain = _report(sharpcheck.run, program.source)
    if not behaves_alike(_plain_original(program.recipe.original.source), plain, program.kinds):
        return Outcome.CHANGED, plain
    report = _report(functools.partial(sharpcheck.compare, steps=_STEPS, keep_values=False), program.source)
    if report.verdict is program.recipe.original.truth:
        return Outcome.RIGHT, report
    wrong = {Verdict.AGREES: Outcome.MISSED, Verdict.DIFFERS: Outcome.FALSE_ALARM, Verdict.UNCHECKED: Outcome.UNCHECKED}
    return wrong.get(report.verdict, Outcome.OTHER), report


def behaves_alike(original: ProgramReport, rewritten: ProgramReport, kinds: tuple[str, ...]) -> bool:
    """Under `run`, where no check takes part. A wrong program prints what is wrong with it, or throws."""
    before, after = _behaviour(original), _behaviour(rewritten)
    if "device" in kinds:
        before, after = _GPU.sub("cuda", before), _GPU.sub("cuda", after)
    rounding = next((_ROUNDING[kind] for kind in kinds if kind in _ROUNDING), None)
    if rounding is None:
        return before == after
    ours, theirs = _NUMBER.split(before), _NUMBER.split(after)
    return ours[::2] == theirs[::2] and all(
        math.isclose(float(one), float(other), rel_tol=rounding[0], abs_tol=rounding[1])
        for one, other in zip(ours[1::2], theirs[1::2], strict=True)
    )


def _behaviour(report: ProgramReport) -> str:
    endings = [_ADDRESS.sub("", problem.message.partition("\n")[0]) for problem in report.problems]
    return "\n".join((report.output or "", report.verdict, *endings))


@functools.cache
def _plain_original(source: str) -> ProgramReport:
    return _report(sharpcheck.run, source)


def _report(command: Callable[..., ProgramReport], source: str) -> ProgramReport:
    # Some programs save files.
    with scratch.folder() as folder, contextlib.chdir(folder):
        (folder / "Program.cs").write_text(source)
        return command("Program.cs", timeout=_TIMEOUT, max_memory=_MOST_MEMORY)
