"""Builds and runs the programs that a reproduction is made from, each in a folder of its own."""

import importlib
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from sharpcheck.capture.program import compiler, toolchain
from sharpcheck.capture.program.built import Built
from sharpcheck.features.repro import sightings
from sharpcheck.features.repro.names import SourceNames
from sharpcheck.features.repro.sightings import Sighting
from sharpcheck.model.errors import InstallationError
from sharpcheck.model.options import Options
from sharpcheck.model.report import ProgramReport, Verdict
from sharpcheck.runner.review import Review
from sharpcheck.runner.running import Runner
from sharpcheck.runner.worker.job import Job
from sharpcheck.runner.worker.task import MakeObserver
from sharpcheck.system import scratch

CSHARP_FILE = "repro.cs"
_USUAL_TIMEOUT = 300

Watch: TypeAlias = Callable[[Built, Path], MakeObserver]
"""Makes the observer that leaves its sightings in this file."""


def recorded(runner: Runner, program: Built, options: Options) -> tuple[ProgramReport, list[Sighting]]:
    """The user's own program, in the user's folder."""
    return _watched(runner, Job(program, options=options), partial(_recorder, False))


class Workshop:
    def __init__(self, runner: Runner, program: Built, options: Options) -> None:
        self._runner, self._program = runner, program
        self._torchsharp = str(program.torchsharp.assembly)
        self.is_own_build = options.torchsharp is not None and toolchain.version_in(options.torchsharp) is None
        self.options = Options(
            devices=options.devices, torchsharp=self._torchsharp, timeout=options.timeout or _USUAL_TIMEOUT
        )

    def witness(self, source: str) -> tuple[ProgramReport, list[Sighting]]:
        return self._run(
            source, self.options, lambda _, path: partial(_in_worker, True, "symptoms", "SightingWriter", (path,))
        )

    def record(self, source: str) -> tuple[ProgramReport, list[Sighting]]:
        return self._run(source, self.options, partial(_recorder, True))

    def run(self, source: str) -> ProgramReport:
        """With no oracle."""
        return self._run(source, replace(self.options, oracle=False), None)[0]

    def polished(self, source: str) -> str:
        answer: str = compiler.ask("Shrinking.Polisher", {"source": source, "torchsharp": self._torchsharp})
        return answer

    def _run(self, source: str, options: Options, watch: Watch | None) -> tuple[ProgramReport, list[Sighting]]:
        with scratch.folder() as folder:
            path = folder / CSHARP_FILE
            path.write_text(source, encoding="utf-8")
            with self._runner.built(path, options, like=self._program) as program:
                if isinstance(program, ProgramReport):
                    return _sound(program), []
                job = Job(program, options=options, directory=folder)
                return _watched(self._runner, job, watch) if watch else (_sound(self._runner.run_job(job)), [])


def _watched(runner: Runner, job: Job, watch: Watch) -> tuple[ProgramReport, list[Sighting]]:
    review = Review(job.options)
    with scratch.folder() as folder:
        path = folder / "sightings"
        report = runner.run_job(job.observed_by(watch(job.built, path)))
        return review(_sound(report)), sightings.read(path)


def _sound(report: ProgramReport) -> ProgramReport:
    if report.verdict is Verdict.BROKEN:
        raise InstallationError(report.message)
    return report


def _recorder(is_last: bool, program: Built, path: Path) -> MakeObserver:
    return partial(_in_worker, is_last, "recorder", "ScriptRecorder", (path, SourceNames(program.sources), is_last))


def _in_worker(is_trial: bool, module: str, observer: str, arguments: tuple[object, ...], _: object) -> Any:
    """The observers import torch, which this process must not."""
    if is_trial:
        # libtorch's warnings about a program that the user has never seen would only puzzle.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    return getattr(importlib.import_module(f"sharpcheck.features.repro.recording.{module}"), observer)(*arguments)
