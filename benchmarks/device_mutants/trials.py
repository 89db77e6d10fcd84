"""Runs programs without the checker, to learn whether they train as one device does, and then with it."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from sharpcheck.model.options import Options
from sharpcheck.model.report import ProgramReport, Verdict
from sharpcheck.plugins import RUNNER
from sharpcheck.runner.worker.job import Job
from sharpcheck.system import scratch

HERE = Path(__file__).parent
_ONE_DEVICE = "one_device.cs"
_SECONDS = 300
_ROUNDING = 1e-4
# The barriers keep one program's collectives and output from meeting the next one's.
_RUN_EACH = """Action[] programs = [{}];
foreach (var program in programs.Skip(int.Parse(args[0])))
{{
    try {{ program(); }} catch (Exception) {{ Console.Write("throws\\n"); }}
    Distributed.Barrier();
    if (Distributed.Rank == 0) Console.Write("done\\n");
    Distributed.Barrier();
}}"""


class Effect(enum.StrEnum):
    """What a program does under plain `run`."""

    REFUSED = "does not compile"
    THROWS = "throws or stalls"
    LIKE = "ends like one device"
    UNLIKE = "ends unlike one device"


@dataclass(frozen=True)
class Style:
    """A right way to share the training that `one_device.cs`, beside it, does alone."""

    path: Path

    @property
    def source(self) -> str:
        return self.path.read_text()

    @property
    def options(self) -> Options:
        return Options(timeout=_SECONDS, output="capture", ranks=2 if "Distributed" in self.source else None)

    def report_on(self, whole: str, oracle: bool = True) -> ProgramReport:
        with scratch.folder() as folder:
            (path := folder / self.path.name).write_text(whole)
            [report] = RUNNER.reports_of(path, replace(self.options, oracle=oracle))
        return report

    def effect_of(self, output: str) -> Effect:
        right = _weights_of_one_device(self.path.with_name(_ONE_DEVICE))
        pairs = [pair for weights in _weights_in(output) for pair in zip(weights, right, strict=True)]
        if not pairs or "throws" in output:
            return Effect.THROWS
        return Effect.LIKE if all(math.isclose(*pair, abs_tol=_ROUNDING) for pair in pairs) else Effect.UNLIKE

    def effects_of(self, variants: Sequence[str]) -> list[Effect]:
        """They run one after another in one program, since starting one costs far more than its training."""
        effects = [Effect.REFUSED] * len(variants)
        chosen, options = list(range(len(variants))), replace(self.options, oracle=False)
        with scratch.folder() as folder:
            while chosen:
                source, owners = _in_one([variants[at] for at in chosen])
                (path := folder / self.path.name).write_text(source)
                with RUNNER.built(path, options) as built:
                    if not (faults := built.problems if isinstance(built, ProgramReport) else built.repairs):
                        for at, effect in zip(
                            chosen, self._run_each(Job(built, options=options), len(chosen)), strict=True
                        ):
                            effects[at] = effect
                        break
                if not (refused := {owners[each.line] for each in faults if each.line in owners}):
                    raise SystemExit(f"{self.path.name} does not compile: {faults[0]}")
                chosen = [at for place, at in enumerate(chosen) if place not in refused]
        return effects

    def _run_each(self, job: Job, count: int) -> list[Effect]:
        effects: list[Effect] = []
        while len(effects) < count:
            report = RUNNER.run_job(replace(job, options=replace(job.options, arguments=(str(len(effects)),))))
            effects += map(self.effect_of, (report.output or "").split("done\n")[:-1])
            effects += [Effect.THROWS] * (len(effects) < count)
        return effects


def styles() -> list[Style]:
    return [Style(path) for path in sorted(HERE.glob("programs/*/*.cs")) if path.name != _ONE_DEVICE]


def completed(source: str) -> str:
    return source + (HERE / "common.cs").read_text()


def _in_one(variants: Sequence[str]) -> tuple[str, dict[int, int]]:
    """Also gives the variant that each line is from. A blank line ends their usings."""
    usings = variants[0].partition("\n\n")[0]
    lines = f"{usings}\n{_RUN_EACH.format(', '.join(f'Variant{at}' for at in range(len(variants))))}".splitlines()
    owners: dict[int, int] = {}
    for at, variant in enumerate(variants):
        own = [f"static void Variant{at}() {{", *variant.removeprefix(usings).splitlines(), "}"]
        owners |= dict.fromkeys(range(len(lines) + 1, len(lines) + len(own) + 1), at)
        lines += own
    return completed("\n".join(lines) + "\n"), owners


@cache
def _weights_of_one_device(program: Path) -> list[float]:
    report = Style(program).report_on(completed(program.read_text()), oracle=False)
    if report.verdict is not Verdict.RAN:
        raise SystemExit(str(report))
    return _weights_in(report.output or "")[0]


def _weights_in(output: str) -> list[list[float]]:
    lines = (each.split()[1:] for each in output.splitlines() if each.startswith("weights"))
    return [[float(each.replace("∞", "inf")) for each in line] for line in lines]
