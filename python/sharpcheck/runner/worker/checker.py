"""Turns a run's events and its ending into its report. It needs no .NET, so a saved run is checked by the same code."""

import os
import threading
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import torch

from sharpcheck.engine.checks.log import Log
from sharpcheck.engine.checks.throws import without_native_stack
from sharpcheck.engine.lockstep import Lockstep
from sharpcheck.engine.observers.observer import Observer
from sharpcheck.engine.repeats import Repeats
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.engine.twins.twin_globals import TwinGlobals
from sharpcheck.model import events, verdict
from sharpcheck.model.errors import OWN_FAULT
from sharpcheck.model.options import Options
from sharpcheck.model.report import Calls, Devices, Problem, ProgramReport, Verdict
from sharpcheck.runner.worker import device_pointers
from sharpcheck.runner.worker.exchange import Exchange
from sharpcheck.system import devices

_NO_GPU = (
    "It asks for a GPU, and has neither a virtual nor a real one. Virtual GPUs need sharpcheck's Linux wheel, which "
    "also runs in WSL. A real one needs a project that references TorchSharp's CUDA package."
)


class RunChecker:
    """It ends the process when the run ends, and leaves the report in the exchange."""

    def __init__(
        self,
        heading: ProgramReport,
        options: Options,
        exchange: Exchange,
        observers: Sequence[Observer] = (),
        twins: Twins | None = None,
        twin_globals: TwinGlobals | None = None,
    ) -> None:
        """`heading` has what is known before the run: the program's name, the devices and the versions."""
        self._report, self._options, self._exchange = heading, options, exchange
        exchange.write_report(heading, final=False)
        self._log = Log(heading.program, options.keep_values, exchange.add_changes, exchange.counts())
        self._lockstep = Lockstep(self._log, observers, twins, twin_globals)
        # One thread may end the program while another is in the middle of an event.
        self._busy = threading.RLock()

    def handle(self, happened: Iterable[events.Event]) -> bool:
        """Returns whether it wants the call stack of these events."""
        return self._handle_events(lambda *_: happened, 0, 0)

    @property
    def awaits_reading_call(self) -> bool:
        return self._lockstep.awaits_reading_call

    def note_place(self) -> None:
        """In a replay, where no host does so."""
        if site := self._lockstep.state.last_site:
            self._exchange.write_place(site.file, site.line, site.column)

    def give_up(self, reason: str) -> None:
        """For a run none of whose calls can be followed."""
        self._log.list_unchecked(events.Site(1, 1, "", "Main", "static", (), ""), reason)

    def listen(self, native: Any, decode: Callable[[int, int], tuple[events.Event, ...]]) -> int:
        """The address of a C function that takes live events. The host itself notes the program's place."""
        Repeats(native, decode, self._lockstep, self._busy)
        # A real GPU does not wait for a call anyway, and a sized one tells whose memory is whose by when it is taken.
        if self._options.devices != "real" and self._options.gpu_memory is None and _has_spare_cores():
            self._lockstep.overlap_with(native.defer)
        return int(native.listen_with(partial(self._handle_events, decode), self.report_own_fault))

    def _handle_events(self, decode: Callable[[int, int], Iterable[events.Event]], address: int, modes: int) -> bool:
        lockstep, log = self._lockstep, self._log
        with self._busy:
            try:
                for event in decode(address, modes):
                    if self._options.steps is not None and self._is_past_last_step(event):
                        self.end(events.Ending(0, None, stopped_after=lockstep.steps.done))
                    lockstep.handle(event)
            except Exception as error:
                self.report_own_fault(error)
            return bool(log.without_stack)

    def end(self, ending: events.Ending) -> NoReturn:
        with self._busy:
            try:
                self._exit_with(self._concluded(ending))
            except Exception as error:
                self.report_own_fault(error)

    def abort(self, *problems: Problem) -> NoReturn:
        """For a run that cannot go on, and for a saved one that crashed or was stopped."""
        with self._busy:
            device_pointers.record_finding(self._log, self._lockstep.state.last_site, problems)
            self._exit_with(verdict.cut_short(self._report_so_far(has_died=True), list(problems)))

    def _is_past_last_step(self, event: events.Event) -> bool:
        """When the next step begins, so that all which belongs to the last one has been done."""
        most, steps = self._options.steps, self._lockstep.steps
        return (
            most is not None and steps.done >= most and isinstance(event, events.Call) and steps.begins_another(event)
        )

    def _concluded(self, ending: events.Ending) -> ProgramReport:
        problem = None
        if ending.exception is not None:
            self._lockstep.unwind(ending.exception)
            problem = self._describe(ending.exception)
        elif ending.exit_code:
            problem = Problem(f"the program ended with exit code {ending.exit_code}.")
        self._log.save()
        self._lockstep.finish(ending)
        report = replace(self._report_so_far(), stopped_after=ending.stopped_after)
        return verdict.concluded(report, oracle=self._options.oracle, problem=problem)

    def report_own_fault(self, error: Exception) -> NoReturn:
        """A fault of ours must reach neither the program nor the findings."""
        trace = "".join(traceback.format_exception(error)).rstrip()
        message = f"{OWN_FAULT}\n{trace}"
        site = self._lockstep.state.last_site
        problem = Problem(message, site.line, site.column, file=site.file) if site else Problem(message)
        self._exit_with(verdict.with_problems(self._report_so_far(), Verdict.BROKEN, [problem]))

    def _describe(self, exception: events.Uncaught) -> Problem:
        message = f"the program threw {exception.type}: {without_native_stack(exception.message)}"
        problem = Problem(message, exception.line, exception.column, file=exception.file)
        if devices.is_unsupported(message):
            return replace(problem, notes=("Run it with --devices real.",))
        if "CUDA did not initialise" in message and self._report.devices == Devices("real", 0):
            return replace(problem, notes=(_NO_GPU,))
        if throw := self._lockstep.throw_of(exception.id):
            site = throw.site
            return Problem(message, site.line, site.column, notes=(throw.in_pytorch, *throw.devices), file=site.file)
        notes = ("It did not come from a call that PyTorch repeats.",) if self._options.oracle else ()
        return replace(problem, notes=notes)

    def _report_so_far(self, has_died: bool = False) -> ProgramReport:
        log = self._log
        calls, findings = Calls(log.seen, log.compared), log.last_words if has_died else log.findings
        return replace(self._report, calls=calls, findings=tuple(findings), unchecked=tuple(log.unchecked))

    def _exit_with(self, report: ProgramReport) -> NoReturn:
        """Without unloading .NET: its finalizers would wait for the GIL, while the unloading holds it."""
        self._exchange.write_report(report, final=True)
        os._exit(0)


def _has_spare_cores() -> bool:
    """Where one side's threads fill the machine, to run both at once gains nothing."""
    return 2 * torch.get_num_threads() <= len(os.sched_getaffinity(0))
