"""Builds and runs the programs that a reproduction is made from, each in a folder of its own."""

import importlib
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sharpcheck import running, scratch
from sharpcheck.errors import InstallationError
from sharpcheck.options import Options
from sharpcheck.program import compiler, toolchain
from sharpcheck.program.built import Built
from sharpcheck.report.model import ProgramReport, Verdict
from sharpcheck.repro import sightings
from sharpcheck.repro.names import SourceNames
from sharpcheck.repro.sightings import Sighting
from sharpcheck.review import Review
from sharpcheck.worker.job import Job
from sharpcheck.worker.parent import run_job

CSHARP_FILE = "repro.cs"
_USUAL_TIMEOUT = 300

type Watch = Callable[[Built, Path], Callable[[], Any]]
"""Makes the observer that leaves its sightings in this file."""


def recorded(program: Built, options: Options) -> tuple[ProgramReport, list[Sighting]]:
    """The user's own program, in the user's folder."""
    return _watched(Job(program, options), partial(_recorder, False))


class Workshop:
    def __init__(self, program: Built, options: Options) -> None:
        self._torchsharp = str(program.torchsharp.assembly)
        self.is_own_build = options.torchsharp is not None and not toolchain.is_version(options.torchsharp)
        self.options = Options(
            devices=options.devices, torchsharp=self._torchsharp, timeout=options.timeout or _USUAL_TIMEOUT
        )

    def witness(self, source: str) -> tuple[ProgramReport, list[Sighting]]:
        return self._run(source, self.options, lambda _, path: partial(_in_worker, True, "symptoms", "Witness", path))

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
            with running.built(path, options) as program:
                if isinstance(program, ProgramReport):
                    return _sound(program), []
                job = Job(program, options, directory=folder)
                return _watched(job, watch) if watch else (_sound(run_job(job)), [])


def _watched(job: Job, watch: Watch) -> tuple[ProgramReport, list[Sighting]]:
    review = Review(job.options)
    with scratch.folder() as folder:
        path = folder / "sightings"
        report = run_job(replace(job, observers=[watch(job.built, path)]))
        return review(_sound(report)), sightings.read(path)


def _sound(report: ProgramReport) -> ProgramReport:
    if report.verdict is Verdict.BROKEN:
        raise InstallationError(report.message)
    return report


def _recorder(is_last: bool, program: Built, path: Path) -> Callable[[], Any]:
    return partial(_in_worker, is_last, "recorder", "Recorder", path, SourceNames(program.sources), is_last)


def _in_worker(is_trial: bool, module: str, observer: str, *arguments: object) -> Any:
    """The observers import torch, which this process must not."""
    if is_trial:
        # libtorch's warnings about a program that the user has never seen would only puzzle.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    return getattr(importlib.import_module(f"sharpcheck.repro.recording.{module}"), observer)(*arguments)
