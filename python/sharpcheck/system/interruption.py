"""Asks the runs in progress to stop, so that each still gives the report of what it has done."""

import math
import queue
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

BY_USER = "the program was interrupted."
BY_EDIT = "the program was stopped, because a file has changed."

_NAP_SECONDS = 0.1

_requests: set[str] = set()
_runs: list[object] = []


def reason() -> str | None:
    return next((why for why in (BY_USER, BY_EDIT) if why in _requests), None)


def request(why: str) -> None:
    _requests.add(why)


def withdraw(*reasons: str) -> None:
    _requests.difference_update(reasons)


Item = TypeVar("Item")


def next_of(items: queue.SimpleQueue[Item], seconds: float = math.inf) -> Item:
    """The way for the main thread to wait for another, for however long. Raises TimeoutError after `seconds`.

    A Ctrl-C that comes just before it blocks does not wake it, so it naps. An Event would not do: KeyboardInterrupt
    can come between its lock's release and the wait, which ends in a RuntimeError.
    """
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(queue.Empty):
            return items.get(timeout=_NAP_SECONDS)
    raise TimeoutError


@contextmanager
def heeded() -> Iterator[None]:
    """Around a wait that looks at `reason`."""
    _runs.append(None)
    try:
        yield
    finally:
        _runs.pop()


@contextmanager
def on_ctrl_c() -> Iterator[None]:
    """The first Ctrl-C during a run is a request. Any other raises KeyboardInterrupt, as usual."""

    def handle(*_: object) -> None:
        is_repeat = BY_USER in _requests
        request(BY_USER)
        if is_repeat or not _runs:
            raise KeyboardInterrupt

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
