"""A ledger on disk, and the entries since it was saved. What has been written survives the worker's death.

The file is in a folder that is closed to other users, so its pickles are our own.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVarTuple

from sharpcheck.features.history.ledger import Ledger
from sharpcheck.model.history import History

_MOST_ENTRY_BYTES = 1 << 20


Given = TypeVarTuple("Given")


class LedgerFile:
    def __init__(self, path: Path) -> None:
        self._path, self._ledger = path, Ledger()
        self._start_anew()

    def write(self, method: Callable[[Ledger, *Given], None], *arguments: *Given) -> None:
        """Calls a method of the ledger's. The entry is that call."""
        method(self._ledger, *arguments)
        self._written += self._file.write(pickle.dumps((method, arguments)))
        self._file.flush()
        if self._written > _MOST_ENTRY_BYTES:
            self._file.close()
            self._start_anew()

    def _start_anew(self) -> None:
        draft = self._path.with_suffix(".part")
        self._file, self._written = draft.open("wb"), 0
        pickle.dump(self._ledger, self._file)
        self._file.flush()
        draft.replace(self._path)


def read(path: Path) -> tuple[History, ...]:
    """Nothing, if no journal was kept."""
    if not path.exists():
        return ()
    with path.open("rb") as file:
        ledger: Ledger = pickle.load(file)
        # The worker may have died in the middle of the last entry.
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                method, arguments = pickle.load(file)
                method(ledger, *arguments)
    return (ledger.closed(),)
