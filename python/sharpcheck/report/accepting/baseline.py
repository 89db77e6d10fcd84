"""A baseline file: the findings that a team has accepted, for each of its programs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sharpcheck.model.errors import UsageError
from sharpcheck.report.accepting import baseline_format
from sharpcheck.report.accepting.baseline_format import DamagedError, NewerError, Programs
from sharpcheck.report.accepting.entries import BaselineEntry, pair
from sharpcheck.system import atomic, processes


class Baseline:
    def __init__(self, path: str, *, updating: bool) -> None:
        """Reads and checks the file now, so that a long run is not wasted on one that cannot be used."""
        if not path:
            raise UsageError("the baseline's path is empty. Name a file, such as sharpcheck-baseline.json.")
        self.name, self.updating = path, updating
        self._path = Path(os.path.realpath(path))
        if updating and not os.access(self._path.parent, os.W_OK | os.X_OK):
            raise UsageError(f"the baseline {path} cannot be written: its folder is missing or read-only.")
        self._programs = self._read()

    def entries_of(self, program: str, test: str | None = None) -> list[BaselineEntry]:
        return [entry for entry in self._all_entries_of(program) if entry.test == test]

    def tests_of(self, program: str) -> list[str]:
        return list(dict.fromkeys(entry.test for entry in self._all_entries_of(program) if entry.test is not None))

    def missing_programs(self) -> list[str]:
        return [name for name in self._programs if not os.path.exists(self._path.parent / name)]  # noqa: PTH110

    def update(
        self, program: str, current: Sequence[BaselineEntry], *, keep_unmatched: bool, test: str | None = None
    ) -> tuple[int, int]:
        """Records the entries of one program or test. Returns how many entries were added, and how many removed."""
        try:
            with processes.locked(self._path.parent):
                # Another run may have recorded its own program since this one began.
                self._programs = self._read()
                recorded = self.entries_of(program, test)
                pairs = pair(recorded, current)
                unmatched = [entry for index, entry in enumerate(recorded) if index not in pairs.values()]
                entries = [
                    recorded[pairs[at]] if at in pairs else _with_reason(entry, unmatched)
                    for at, entry in enumerate(current)
                ]
                entries += unmatched if keep_unmatched else []
                if entries != recorded or not self._path.exists():
                    entries += [entry for entry in self._all_entries_of(program) if entry.test != test]
                    # Tests end in no fixed order.
                    self._programs[self.key_of(program)] = sorted(entries, key=lambda entry: entry.test or "")
                    atomic.write(self._path, baseline_format.encode(self._programs))
        except OSError as error:
            raise UsageError(
                f"the baseline {self.name} cannot be written: {error.strerror}. The file is unchanged."
            ) from error
        return len(current) - len(pairs), 0 if keep_unmatched else len(unmatched)

    def key_of(self, path: str) -> str:
        """Relative to the baseline, so that the two can move together."""
        whole = Path(path).resolve()
        return (
            Path(os.path.relpath(whole, self._path.parent)) if whole.drive == self._path.drive else whole
        ).as_posix()

    def _all_entries_of(self, program: str) -> list[BaselineEntry]:
        return self._programs.get(self.key_of(program), [])

    def _read(self) -> Programs:
        try:
            return baseline_format.decode(self._path.read_bytes())
        except FileNotFoundError as error:
            if self.updating:
                return {}
            raise UsageError(f"the baseline {self.name} does not exist. Write it with --update-baseline.") from error
        except OSError as error:
            raise UsageError(f"the baseline {self.name} cannot be read: {error.strerror}. Check the path.") from error
        except NewerError as error:
            raise UsageError(
                f"the baseline {self.name} has format {error}, and this sharpcheck reads format "
                f"{baseline_format.VERSION}. Upgrade sharpcheck. The file was left as it is."
            ) from error
        except DamagedError as error:
            raise UsageError(
                f"the baseline {self.name} cannot be used: {error}. The file was left as it is. "
                "If it is the right file, fix it, or delete it and write a new one with --update-baseline."
            ) from error


def _with_reason(entry: BaselineEntry, unmatched: Sequence[BaselineEntry]) -> BaselineEntry:
    """What someone wrote about a finding still holds when the finding gains a subject."""
    earlier = (old for old in unmatched if old.covers(replace(entry, subjects=())))
    return replace(entry, reason=next((old.reason for old in earlier), None))
