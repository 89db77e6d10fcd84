"""Runs a clean program on one mutant, and judges what `compare` made of it."""

import enum
import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import sharpcheck
from sharpcheck.capture.bridge.files import HOST, find_torchsharp
from sharpcheck.capture.program.built import Built
from sharpcheck.model.findings import Code, Severity
from sharpcheck.model.options import Options
from sharpcheck.model.report import ProgramReport, Verdict
from sharpcheck.plugins import RUNNER
from sharpcheck.runner.worker.job import Job
from sharpcheck.system import scratch

from .witness import BY_PLACE, witness_for

HERE = Path(__file__).parent
_MOST_MEMORY = 4 << 30
_PATIENCE = 6


class Effect(enum.StrEnum):
    """What a mutant does to a program under plain `run`."""

    NONE = "no change"
    NO_START = "TorchSharp does not load"
    OUTPUT = "prints something else"
    THROW = "throws"
    CRASH = "crashes or hangs"


class Outcome(enum.StrEnum):
    """What `compare` says. The first three are at a call that ran the mutated instruction."""

    ERROR = "error"
    WARNING = "warning"
    STOPPED = "died there"
    LATE = "elsewhere"
    SILENT = "passed"

    @property
    def is_caught(self) -> bool:
        return self not in (Outcome.LATE, Outcome.SILENT)


@dataclass(frozen=True)
class Mutant:
    number: int
    method: str
    offset: int
    kind: str
    change: str

    def __str__(self) -> str:
        return f"{self.number}: in {self.method} at IL_{self.offset:04x}, {self.change}"


class Subject:
    """A clean program. Raises SystemExit unless it prints the same every time, and agrees, with no mutant active."""

    def __init__(self, released: Built, folder: Path) -> None:
        self.name = Path(released.program).name
        self._built = replace(released, torchsharp=find_torchsharp(folder))
        self._probed, self._witnessed = folder / "probed", folder / "witnessed"
        self._timeout = 600.0
        self._output = RUNNER.run_job(Job(released, options=Options(oracle=False))).output
        plain = self._run(None, oracle=False)
        self.covered = {int(line) for line in self._probed.read_text().split()}
        began = time.monotonic()
        compared = self._run(None, oracle=True)
        self._timeout = _PATIENCE * (1 + time.monotonic() - began)
        self._usual = {(code, place) for _, code, place in self._findings()}
        for report, verdict in ((plain, Verdict.RAN), (compared, Verdict.AGREES)):
            if (report.verdict, report.output) != (verdict, self._output):
                raise SystemExit(f"{self.name} is not clean, or its output is not repeatable:\n{report}")

    def effect_of(self, mutant: Mutant) -> Effect:
        report = self._run(mutant, oracle=False)
        if report.verdict is Verdict.RAN:
            return Effect.NONE if report.output == self._output else Effect.OUTPUT
        if report.verdict is not Verdict.FAILED:
            return Effect.NO_START
        return Effect.CRASH if _has_died(report) else Effect.THROW

    def outcome_of(self, mutant: Mutant) -> tuple[Outcome, ProgramReport]:
        report = self._run(mutant, oracle=True)
        rows = [tuple(map(int, row)) for row in _rows(self._probed)]
        calls, places = {call for call, _, _ in rows}, {(line, column) for _, line, column in rows}
        # These are told only when the process has gone, and the witness with it.
        last_words = [each for each in report.findings if each.code is Code.LAYER_SETTING]
        severities = {
            code.severity
            for call, code, place in self._findings()
            + [(BY_PLACE, each.code, (each.line, each.column)) for each in last_words]
            if (code, place) not in self._usual and (place in places if call == BY_PLACE else call in calls)
        }
        if severities:
            return Outcome.ERROR if Severity.ERROR in severities else Outcome.WARNING, report
        if _has_died(report) and (report.problems[0].line, report.problems[0].column) in places:
            return Outcome.STOPPED, report
        return Outcome.SILENT if report.verdict is Verdict.AGREES else Outcome.LATE, report

    def _findings(self) -> list[tuple[int, Code, tuple[int, int]]]:
        rows = _rows(self._witnessed)
        return [(int(call), Code(code), (int(line), int(column))) for call, code, line, column in rows]

    def _run(self, mutant: Mutant | None, oracle: bool) -> ProgramReport:
        for log in (self._probed, self._witnessed):
            log.write_text("")
        switch = {"MUTANT": str(mutant.number if mutant else -1), "MUTANT_LOG": str(self._probed)}
        options = Options(oracle=oracle, timeout=self._timeout, max_memory=_MOST_MEMORY)
        observers = [partial(witness_for, self._witnessed)] if oracle else []
        return RUNNER.run_job(Job(self._built, options=options, observers=observers, environment=os.environ | switch))


@contextmanager
def laboratory(programs: list[Path]) -> Iterator[tuple[list[Mutant], Iterator[Subject]]]:
    """Every mutant, and the programs, each of which is built and tried when it is taken."""
    # Workers import the witness.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(HERE.parent))))
    with scratch.folder() as folder, ExitStack() as stack:

        def build(path: Path, options: Options) -> Built:
            if isinstance(built := stack.enter_context(RUNNER.built(path, options)), ProgramReport):
                raise SystemExit(str(built))
            return built

        [probe] = build(HERE / "probe.cs", Options(oracle=False)).folder.rglob("*.dll")
        report = sharpcheck.run(
            HERE / "mutate.cs",
            arguments=[str(HOST / "TorchSharp.dll"), str(probe), str(folder)],
            references=[HOST / "Mono.Cecil.dll", HOST / "Mono.Cecil.Rocks.dll"],
        )
        if report.verdict is not Verdict.RAN:
            raise SystemExit(str(report))
        listed = json.loads((folder / "mutants.json").read_text())
        mutants = [Mutant(number, **fields) for number, fields in enumerate(listed)]
        yield mutants, (Subject(build(path, Options()), folder) for path in programs)


def _has_died(report: ProgramReport) -> bool:
    return report.verdict is Verdict.FAILED and not report.problems[0].message.startswith("the program threw")


def _rows(log: Path) -> list[list[str]]:
    return [line.split() for line in log.read_text().splitlines()]
