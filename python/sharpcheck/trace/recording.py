"""Appends each event of a live run to the spool, before it is checked."""

from pathlib import Path

from sharpcheck import events
from sharpcheck.checks.observer import Observer
from sharpcheck.serving.nesting import Outer
from sharpcheck.trace import fields
from sharpcheck.trace.encoding import Encoder
from sharpcheck.trace.format import Malformed
from sharpcheck.trace.shared_state import Watcher
from sharpcheck.trace.spool import SpoolWriter


class Recorder(Observer):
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
        if (outer := Outer.find()) and outer.has_inner_runs():
            self._give_up(Malformed("it would lack the runs of Oracle.Compare, which have processes of their own"))
        self.before(ending)
        self.after(ending)

    def _give_up(self, error: Exception) -> None:
        self._has_failed = True
        self._spool.discard(getattr(error, "strerror", None) or str(error))
