"""Runs many scripts as one program, since starting .NET costs far more than a small script does."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

from sharpcheck.features.repro.printing import csharp
from sharpcheck.features.repro.printing.layout import indented
from sharpcheck.features.repro.script import Script, all_steps
from sharpcheck.features.repro.sightings import Goal
from sharpcheck.features.repro.workshop import Workshop

MOST_RUNS = 24
_MOST_SCRIPTS = 48
_MOST_STEPS = 6000
_RESETS = {
    "set_default_dtype": "torch.set_default_dtype(torch.float32);",
    "set_default_device": "torch.set_default_device(torch.CPU);",
}


class _Trial(NamedTuple):
    key: str
    code: csharp.CSharpText
    resets: list[str]


class Trials:
    def __init__(self, workshop: Workshop, goal: Goal) -> None:
        self._workshop, self._goal = workshop, goal
        self._outcomes: dict[str, bool] = {}
        self._runs = 0
        self.complaint: str | None = None
        """The first error of a script that did not compile."""

    @property
    def has_runs_left(self) -> bool:
        return self._runs < MOST_RUNS

    def batch(self, scripts: Iterator[Script]) -> list[Script]:
        """As many as one run should take."""
        taken: list[Script] = []
        steps = 0
        while len(taken) < _MOST_SCRIPTS and steps < _MOST_STEPS and (script := next(scripts, None)):
            taken.append(script)
            steps += len(script)
        return taken

    def survivors(self, scripts: list[Script]) -> list[Script]:
        trials = [self._trial(script) for script in scripts]
        pending = {trial.key: trial for trial in trials if trial.key not in self._outcomes}
        while pending and self.has_runs_left:
            self._run(list(pending.values()))
            pending = {key: trial for key, trial in pending.items() if key not in self._outcomes}
        return [script for script, trial in zip(scripts, trials, strict=True) if self._outcomes.get(trial.key)]

    def _trial(self, script: Script) -> _Trial:
        resets = {_RESETS[step.name] for step in all_steps(script) if step.name in _RESETS}
        code = csharp.code(self._goal.arranged(script))
        return _Trial(code.program(), code, sorted(resets))

    def _run(self, trials: list[_Trial]) -> None:
        """It settles one trial at least."""
        lines, starts = [*csharp.USINGS, *(f"Trial{number}.Run();" for number in range(len(trials)))], []
        for number, trial in enumerate(trials):
            starts.append(len(lines) + 1)
            lines += [
                f"static class Trial{number} {{ public static void Run() {{ try {{",
                *indented(trial.code.statements),
            ]
            lines += ["} catch (Exception) { }", *trial.resets, "}", *trial.code.classes, "}"]

        def at(line: int | None) -> int:
            return max(bisect.bisect_right(starts, line or 0) - 1, 0)

        report, sightings = self._workshop.witness("\n".join(lines))
        if report.devices is None:
            self.complaint = self.complaint or report.problems[0].message
            self._outcomes |= {trials[at(problem.line)].key: False for problem in report.problems}
            return
        self._runs += 1
        # A crash or a timeout leaves the later ones untried.
        reached = at(report.problems[0].line) + 1 if report.problems else len(trials)
        for number, trial in enumerate(trials[:reached]):
            self._outcomes[trial.key] = (
                self._goal.find([each for each in sightings if at(each.line) == number]) is not None
            )
