"""Checks an event that comes from another process, live or from a trace, in the state that libtorch had there."""

from sharpcheck.capture.trace import shared_state
from sharpcheck.capture.trace.decoding import Record
from sharpcheck.engine.placement.relocation import Recorded, Relocation
from sharpcheck.model import events
from sharpcheck.model.report import Problem
from sharpcheck.runner.worker.checker import RunChecker


def feed(checker: RunChecker, record: Record, relocation: Relocation | None) -> bool:
    """Returns whether the event's call stack is wanted. With no relocation, the devices are like the program's."""
    event = record.event
    if relocation:
        relocation.expect(Recorded(event, record.homes, record.state.generators))
    with shared_state.restored(record.state, with_gpus=relocation is None):
        if isinstance(event, events.Ending):
            checker.end(event)
        if isinstance(event, Problem):
            checker.abort(event)
        return checker.handle([event])
