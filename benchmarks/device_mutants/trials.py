"""Runs a program without the checker, to learn whether it trains as one device does, and then with it."""

import enum
import math
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from sharpcheck.model.options import Options
from sharpcheck.model.report import ProgramReport, Verdict
from sharpcheck.plugins import RUNNER
from sharpcheck.runner.review import Review
from sharpcheck.runner.worker.job import Job
from sharpcheck.system import scratch

HERE = Path(__file__).parent
_ONE_DEVICE = "one_device.cs"
_SECONDS = 60
_ROUNDING = 1e-4


class Effect(enum.StrEnum):
    """What a program does under plain `run`."""

    REFUSED = "does not compile"
    THROWS = "throws or hangs"
    LIKE = "ends like one device"
    UNLIKE = "ends unlike one device"


@dataclass(frozen=True)
class Style:
    """A right way to share the training that `one_device.cs`, beside it, does alone."""

    path: Path

    @property
    def source(self) -> str:
        return self.path.read_text()

    def trial(self, whole: str, wanted: Effect) -> tuple[Effect, ProgramReport | None]:
        """The program is compared only if it has the wanted effect."""
        options = Options(timeout=_SECONDS, output="capture", ranks=2 if "Distributed" in self.source else None)
        with scratch.folder() as folder:
            (path := folder / self.path.name).write_text(whole)
            with RUNNER.built(path, options) as built:
                if isinstance(built, ProgramReport) or built.repairs:
                    return Effect.REFUSED, None
                plain = RUNNER.run_job(Job(built, options=replace(options, oracle=False)))
                effect = _effect_of(plain, _weights_of_one_device(self.path.with_name(_ONE_DEVICE)))
                return effect, Review(options)(
                    RUNNER.run_job(Job(built, options=options))
                ) if effect is wanted else None


def styles() -> list[Style]:
    return [Style(path) for path in sorted(HERE.glob("programs/*/*.cs")) if path.name != _ONE_DEVICE]


def completed(source: str) -> str:
    return source + (HERE / "common.cs").read_text()


def _effect_of(plain: ProgramReport, right: list[float]) -> Effect:
    if plain.verdict is not Verdict.RAN or not (copies := _weights_in(plain)):
        return Effect.THROWS
    pairs = (pair for weights in copies for pair in zip(weights, right, strict=True))
    return Effect.LIKE if all(math.isclose(*pair, abs_tol=_ROUNDING) for pair in pairs) else Effect.UNLIKE


@cache
def _weights_of_one_device(program: Path) -> list[float]:
    with scratch.folder() as folder:
        (path := folder / program.name).write_text(completed(program.read_text()))
        [report] = RUNNER.reports_of(path, Options(oracle=False, timeout=_SECONDS, output="capture"))
    if report.verdict is not Verdict.RAN:
        raise SystemExit(str(report))
    return _weights_in(report)[0]


def _weights_in(report: ProgramReport) -> list[list[float]]:
    lines = (each.split()[1:] for each in (report.output or "").splitlines() if each.startswith("weights"))
    return [[float(each.replace("∞", "inf")) for each in line] for line in lines]
