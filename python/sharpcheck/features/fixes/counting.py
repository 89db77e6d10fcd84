"""Counts, in the worker, how often each call is completed."""

import json
import os
from collections import Counter
from pathlib import Path

from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.model import events
from sharpcheck.model.report import Position
from sharpcheck.system import atomic


class PassCounter(Observer):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: dict[int, Position] = {}
        self._begun: Counter[Position] = Counter()
        self._passes: Counter[Position] = Counter()
        self._first_found: dict[Position, int] = {}

    def start(self, run_state: RunState) -> None:
        run_state.log.watchers.append(self._found)

    def before(self, event: events.Event) -> None:
        if isinstance(event, events.Call):
            self._open[event.id] = _place(event.site)
            self._begun[self._open[event.id]] += 1

    def after(self, event: events.Event) -> None:
        if isinstance(event, events.Return) and event.call in self._open:
            self._passes[self._open.pop(event.call)] += 1

    def finish(self, ending: events.Ending) -> None:
        rows = [(*place, count, self._first_found.get(place, 1)) for place, count in self._passes.items()]
        atomic.write(self._folder / f"{os.getpid()}.json", json.dumps(rows).encode())

    def _found(self, site: events.Site, *_: object) -> None:
        self._first_found.setdefault(_place(site), self._begun[_place(site)])


def _place(site: events.Site) -> Position:
    return site.file, site.line, site.column
