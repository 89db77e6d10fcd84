"""Appends each event of a live run to the spool, before it is checked."""

from pathlib import Path

from sharpcheck.capture.trace import fields
from sharpcheck.capture.trace.encoding import Encoder
from sharpcheck.capture.trace.format import Malformed
from sharpcheck.capture.trace.shared_state import Watcher
from sharpcheck.capture.trace.spool import SpoolWriter
from sharpcheck.engine.observers.observer import Observer
from sharpcheck.model import events


class TraceRecorder(Observer):
    """A trace that cannot be written is given up, and the run goes on, so that its findings are not lost."""

    def __init__(self, folder: Path) -> None:
        self._spool = SpoolWriter(folder)
        self._encoder, self._watcher = Encoder(self._spool.store), Watcher(self._spool.store)
        self._has_failed = False

    def before(self, event: events.Event | events.Ending) -> None:
        if self._has_failed:
            return
        try:
            self._spool.begin_event(fields.dump(self._encoder.encode(event) | self._watcher.changes()))
        except (OSError, Malformed) as error:
            self._give_up(error)

    def after(self, event: events.Event | events.Ending) -> None:
        if self._has_failed:
            return
        try:
            self._spool.finish_event()
        except OSError as error:
            self._give_up(error)

    def finish(self, ending: events.Ending) -> None:
        self.before(ending)
        self.after(ending)

    def _give_up(self, error: Exception) -> None:
        self._has_failed = True
        self._spool.discard(getattr(error, "strerror", None) or str(error))
