"""Tells, from inside the worker, during which call each finding was made."""

from pathlib import Path

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.model import events

BY_PLACE = -1
"""Stands for a call of which only the place is known: an earlier one that a finding is reported at, or plumbing."""


class Witness(Observer):
    def __init__(self, log: Path) -> None:
        self._log = log.open("w", buffering=1)
        self._call = 0

    def start(self, run_state: RunState) -> None:
        run_state.log.watchers.append(self._note)

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        # The shortcuts are among what is measured.
        return True

    def before(self, event: events.Event) -> None:
        if isinstance(event, events.Call):
            self._call = event.id
        elif isinstance(event, events.Return | events.Enter | events.Exit):
            self._call = event.call
        elif isinstance(event, events.Plumbing):
            self._call = BY_PLACE

    def _note(self, site: events.Site, drafts: list[Draft], cause: events.Site | None) -> None:
        # A loader collates within its step, which is the program's call.
        call = self._call if drafts[0].at is None and site.name not in ("collate", "fetch") else BY_PLACE
        self._log.write(f"{call} {drafts[0].code} {site.line} {site.column}\n")


def witness_for(log: Path, _: object) -> Witness:
    return Witness(log)
