"""Runs a mutant without the checker, to learn whether it is wrong, and then against its original."""

import enum
import math
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from sharpcheck.model.options import Options
from sharpcheck.model.report import ProgramReport, Verdict
from sharpcheck.plugins import RUNNER
from sharpcheck.runner.review import Review
from sharpcheck.runner.worker.job import Job
from sharpcheck.system import scratch

from .mutations import Mutation, mutations_of

PROGRAMS, PREDICTIONS = (Path(__file__).parent / name for name in ("programs", "predictions"))
_SECONDS = 60
_ROUNDING = 1e-3


class Effect(enum.StrEnum):
    """What a mutation does to the port under plain `run`."""

    REFUSED = "does not compile"
    THROWS = "throws or hangs"
    NONE = "prints the same"
    OUTPUT = "prints other results"


@dataclass(frozen=True)
class Mutant:
    program: Path
    mutation: Mutation

    def __str__(self) -> str:
        return f"{self.program.name}, {self.mutation}"

    def is_named_by(self, report: ProgramReport) -> bool:
        """By the first error, as its line or as its cause."""
        return any(line in self.mutation.lines for each in report.errors[:1] for line in (each.line, each.cause_line))

    def trial(self) -> tuple[Effect, ProgramReport | None]:
        """It is compared only if it prints other results."""
        with scratch.folder() as folder:
            (path := folder / self.program.name).write_text(self.mutation.applied(self.program.read_text()))
            return _trial(path, self.program.with_suffix(".py"), printed_by(self.program))


def drawn(seed: int, folder: Path = PROGRAMS) -> Iterator[Mutant]:
    """Every mutant, in random order."""
    programs = sorted(folder.glob("*.cs"))
    mutants = [Mutant(path, each) for path in programs for each in mutations_of(path.read_text())]
    yield from random.Random(seed).sample(mutants, len(mutants))


@cache
def printed_by(program: Path) -> str:
    """Raises SystemExit unless the port agrees as it is, and prints the same each time."""
    options = Options(against=program.with_suffix(".py"), timeout=_SECONDS, output="capture")
    [report] = RUNNER.reports_of(program, options)
    [plain] = RUNNER.reports_of(program, replace(options, oracle=False, against=None))
    if report.verdict is not Verdict.AGREES or report.output != plain.output or not plain.output:
        raise SystemExit(f"{program.name} does not agree, or its output is not repeatable:\n{report}")
    return plain.output


def _trial(port: Path, original: Path, right: str) -> tuple[Effect, ProgramReport | None]:
    options = Options(against=original, timeout=_SECONDS, output="capture")
    with RUNNER.built(port, options) as built:
        if isinstance(built, ProgramReport) or built.repairs:
            return Effect.REFUSED, None
        plain = RUNNER.run_job(Job(built, options=replace(options, oracle=False, against=None, timeout=_SECONDS / 4)))
        if plain.verdict is not Verdict.RAN:
            return Effect.THROWS, None
        if _are_alike(plain.output or "", right):
            return Effect.NONE, None
        return Effect.OUTPUT, Review(options)(RUNNER.run_job(Job(built, options=options)))


def _are_alike(one: str, other: str) -> bool:
    numbers = [[float(each) for each in re.findall(r"-?\d+\.?\d*(?:E[-+]\d+)?|NaN", text)] for text in (one, other)]
    pairs = zip(*numbers, strict=False)
    return len(numbers[0]) == len(numbers[1]) and all(math.isclose(*pair, rel_tol=_ROUNDING) for pair in pairs)
