"""One line of progress at the foot of a terminal, which makes way for the program's output."""

import os
import threading
from contextlib import suppress

from sharpcheck.report.escaping import printable
from sharpcheck.system import pipes

_ERASE_LINE = b"\r\x1b[K"


class Terminal:
    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._is_shown = False
        self._is_mid_line = False

    def write(self, descriptor: int, data: bytes) -> None:
        if not data:
            return
        with self._turn:
            self._erase()
            _write_all(descriptor, data)
            if os.isatty(descriptor):
                self._is_mid_line = not data.endswith(b"\n")

    def show(self, status: str) -> None:
        # The output may be held up by its reader, and whoever shows progress also has the limits to watch.
        if self._turn.acquire(blocking=False):
            if not self._is_mid_line:
                with suppress(OSError):
                    width = os.get_terminal_size(2).columns or 80
                    _write_all(2, _ERASE_LINE + printable(status)[-(width - 1) :].encode(errors="replace"))
                    self._is_shown = True
            self._turn.release()

    def clear(self) -> None:
        with self._turn:
            self._erase()

    def _erase(self) -> None:
        if self._is_shown:
            self._is_shown = False
            _write_all(2, _ERASE_LINE)


def _write_all(descriptor: int, data: bytes) -> None:
    # A reader that has gone, such as `head`, is no reason to stop the check.
    with suppress(OSError):
        pipes.write_all(descriptor, data)
