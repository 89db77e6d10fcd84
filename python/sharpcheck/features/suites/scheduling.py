"""Runs tests side by side where their framework would: those of different collections, or classes."""

import queue
import threading
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from sharpcheck.features.suites.suite import Case
from sharpcheck.system import interruption

Result = TypeVar("Result")


def as_finished(cases: Sequence[Case], run: Callable[[Case], Result], width: int) -> Generator[tuple[Case, Result]]:
    """No test is started once the generator has been closed."""
    collections: dict[str, list[Case]] = {}
    for case in cases:
        collections.setdefault(case.collection, []).append(case)
    waiting = iter(list(collections.values()))
    finished: queue.SimpleQueue[tuple[Case, Result] | BaseException] = queue.SimpleQueue()
    closed = threading.Event()

    def work() -> None:
        try:
            for case in (case for collection in waiting for case in collection):
                if closed.is_set():
                    return
                finished.put((case, run(case)))
        except BaseException as error:
            finished.put(error)

    # An executor's threads would hold up the exit after Ctrl+C until their tests had ended.
    for _ in range(min(width, len(collections))):
        threading.Thread(target=work, daemon=True).start()
    try:
        for _ in cases:
            if isinstance(outcome := interruption.next_of(finished), BaseException):
                raise outcome
            yield outcome
    finally:
        closed.set()
