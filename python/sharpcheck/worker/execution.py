"""Compiles and runs the job's program in this process, with the oracle listening."""

import os
import threading
import traceback
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import torch

from sharpcheck import devices
from sharpcheck.bridge import files
from sharpcheck.bridge.decoding import EventDecoder
from sharpcheck.bridge.runtime import Ending, Runtime, Uncaught
from sharpcheck.checks.lockstep import Lockstep
from sharpcheck.checks.log import Log
from sharpcheck.checks.throws import without_native_stack
from sharpcheck.report.model import Calls, Devices, Problem, ProgramReport, Verdict
from sharpcheck.worker import verdict
from sharpcheck.worker.exchange import Exchange, Job

_FIRST_GPU_SEED = 0x5EED_0000


class Execution:
    def __init__(self, job: Job, exchange: Exchange) -> None:
        self._job, self._exchange = job, exchange
        self._log = Log(job.program, job.keep_values, changed=self._save)
        self._lockstep = Lockstep(self._log)
        self._report = ProgramReport(job.program, Verdict.FAILED)
        # One thread may end the program while another is in the middle of an event.
        self._busy = threading.RLock()

    def run(self) -> NoReturn:
        job = self._job
        if job.devices != "real":
            # TorchSharp's manual_seed leaves the GPUs unseeded. From fixed seeds, a program runs the same every time.
            for index, generator in enumerate(torch.cuda.default_generators):
                generator.manual_seed(_FIRST_GPU_SEED + index)
        runtime = Runtime()
        build = runtime.load(files.find_torchsharp(Path(job.torchsharp) if job.torchsharp else None), job.references)
        self._report = replace(
            self._report,
            devices=Devices("real" if job.devices == "real" else "virtual", torch.cuda.device_count()),
            versions={"torchsharp": build.version, "pytorch": str(torch.__version__), "dotnet": runtime.version},
        )
        errors, sites = runtime.prepare(job.source, job.program, tapped=job.oracle)
        if errors:
            problems = [Problem(error.message, error.line, error.column, error.code) for error in errors]
            self._leave(verdict.with_problems(self._report, Verdict.REFUSED, problems))
        self._decoder = EventDecoder(sites)
        self._save()
        runtime.run(job.arguments, self._listen, self._ended)
        raise AssertionError("the program's end was not reported")

    def _listen(self, text: str) -> bool:
        with self._busy:
            try:
                for event in self._decoder.decode(text):
                    self._lockstep.handle(event)
            except Exception:
                # A fault of ours must reach neither the program nor the findings.
                site = self._lockstep.last_site
                message = f"sharpcheck itself has failed. Please report this.\n{traceback.format_exc().rstrip()}"
                problem = Problem(message, site.line if site else None, site.column if site else None)
                self._leave(verdict.with_problems(self._so_far(), Verdict.BROKEN, [problem]))
            if site := self._lockstep.last_site:
                self._exchange.write_progress(site.line, site.column, self._log.seen, self._log.compared)
            return self._log.wants_stack

    def _ended(self, ending: Ending) -> NoReturn:
        with self._busy:
            problem = None
            if ending.exception is not None:
                problem = self._describe(ending.exception)
            elif ending.exit_code:
                problem = Problem(f"the program ended with exit code {ending.exit_code}.")
            self._leave(verdict.concluded(self._so_far(), oracle=self._job.oracle, problem=problem))

    def _describe(self, exception: Uncaught) -> Problem:
        message = f"the program threw {exception.type}: {without_native_stack(exception.message)}"
        if devices.is_unsupported(message):
            return Problem(message, exception.line, exception.column, notes=("Run it with --devices real.",))
        if throw := self._lockstep.throw_of(exception.id):
            return Problem(message, throw.site.line, throw.site.column, notes=(throw.in_pytorch, *throw.devices))
        notes = ("It did not come from a call that PyTorch repeats.",) if self._job.oracle else ()
        return Problem(message, exception.line, exception.column, notes=notes)

    def _so_far(self) -> ProgramReport:
        log = self._log
        calls = Calls(log.seen, log.compared)
        return replace(self._report, calls=calls, findings=tuple(log.findings), unchecked=tuple(log.unchecked))

    def _save(self) -> None:
        self._exchange.write_report(self._so_far(), final=False)

    def _leave(self, report: ProgramReport) -> NoReturn:
        """Without unloading .NET: its finalizers would wait for the GIL, while the unloading holds it."""
        self._exchange.write_report(report, final=True)
        os._exit(0)
