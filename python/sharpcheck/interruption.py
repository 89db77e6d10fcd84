"""Asks the runs in progress to stop, so that each still gives the report of what it has done."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

BY_USER = "the program was interrupted."
BY_EDIT = "the program was stopped, because a file has changed."

_reason: str | None = None
_runs: list[object] = []


def reason() -> str | None:
    return _reason


def request(why: str | None) -> None:
    """None withdraws the request."""
    global _reason
    _reason = why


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
        is_repeat = _reason == BY_USER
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
