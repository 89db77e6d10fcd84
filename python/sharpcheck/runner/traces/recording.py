"""Appends each event of a live run to the spool, before it is checked, and chooses what is stored in full."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from sharpcheck.capture.trace import fields
from sharpcheck.capture.trace.encoding import Encoder
from sharpcheck.capture.trace.format import Malformed
from sharpcheck.capture.trace.shared_state import Watcher
from sharpcheck.capture.trace.spool import SpoolWriter
from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.mapping import ResultKind
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.placement.relocation import Relocation
from sharpcheck.model import events
from sharpcheck.model.findings import Code, Severity
from sharpcheck.runner.traces.pairing import pairs_in

# A replay that rounds otherwise checks exactly until the first tensor that is left out. So the start is kept whole.
_WHOLE_BYTES = 2 << 20
_FIRST_STEP_BYTES, _FIRST_STEP_PASSES = 32 << 20, 16
# After that, rounding adds up for no more than this many passes through a call.
_PASSES_BETWEEN_FULL = 50


class TraceRecorder(Observer):
    """A trace that cannot be written is given up, and the run goes on, so that its findings are not lost."""

    def __init__(self, folder: Path) -> None:
        self._spool = SpoolWriter(folder)
        self._encoder = Encoder(self._spool)
        self._passes: Counter[events.Site] = Counter()
        self._line: fields.Json = {}
        self._has_failed = self._has_differed = False

    def start(self, run_state: RunState) -> None:
        self._run_state, twin_globals = run_state, run_state.twin_globals
        # The twins are then on stand-ins for the program's GPUs, and do not share their generators.
        self._relocation = twin_globals if isinstance(twin_globals, Relocation) else None
        self._watcher = Watcher(self._spool.store, with_gpus=self._relocation is None)
        run_state.log.watchers.append(self._note_difference)

    def before(self, event: events.Event | events.Ending) -> None:
        if self._has_failed:
            return
        self._has_differed = False
        with self._writing():
            relocation = None if isinstance(event, events.Ending) else self._relocation
            changes = self._watcher.changes(relocation.record.generators if relocation else {})
            # Other devices draw other numbers.
            is_new_whole = "generators" in changes or self._keeps_what_it_made(event)
            self._line = self._encoder.encode(event, self._twins_for(event), is_new_whole) | changes
            self._spool.begin_event(fields.dump(self._line))

    def after(self, event: events.Event | events.Ending) -> None:
        if self._has_failed:
            return
        with self._writing():
            if self._has_differed:
                self._encoder.store_omitted()
                self._spool.replace_event(fields.dump(self._line | {"differed": True}))
            self._encoder.release()
            self._spool.finish_event()

    def finish(self, ending: events.Ending) -> None:
        self.before(ending)
        self.after(ending)

    def _twins_for(self, event: events.Event | events.Ending) -> dict[int, torch.Tensor]:
        """Those that a replay can be relied on to compute."""
        if not isinstance(event, events.Call | events.Return | events.Enter | events.Exit):
            return {}
        run_state = self._run_state
        check = None if isinstance(event, events.Call) else run_state.open.get(event.call)
        site = event.site if isinstance(event, events.Call) else check.site if check else None
        if site is None or run_state.twins.has_scripts:
            return {}
        self._passes[site] += isinstance(event, events.Call)
        is_first_step = (run_state.log.step or 1) == 1 and self._passes[site] <= _FIRST_STEP_PASSES
        if self._spool.blob_bytes < (_FIRST_STEP_BYTES if is_first_step else _WHOLE_BYTES):
            return {}
        if isinstance(event, events.Return) and event.content is not None:
            return {}
        pairs = pairs_in(event, run_state).items()
        return {key: twin for key, (view, twin) in pairs if view.storage not in run_state.twins.exposed}

    def _keeps_what_it_made(self, event: events.Event | events.Ending) -> bool:
        check = self._run_state.open.get(event.call) if isinstance(event, events.Return) else None
        if check is None or (made := check.twin_call) is None:
            return False
        is_due = self._passes[check.site] % _PASSES_BETWEEN_FULL == 0
        is_drawn = bool(made.generators) or made.is_drawn_otherwise
        return is_due or is_drawn or made.rule.outcome is ResultKind.UNINITIALISED

    def _note_difference(self, _site: events.Site, drafts: list[Draft], _cause: events.Site | None) -> None:
        # Most training loops leave zeros for None in every step.
        self._has_differed |= any(
            each.code.severity is Severity.ERROR or (each.values is not None and each.code is not Code.ZEROS_FOR_NONE)
            for each in drafts
        )

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, Malformed) as error:
            self._has_failed = True
            self._spool.discard(getattr(error, "strerror", None) or str(error))
