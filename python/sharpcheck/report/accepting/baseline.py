"""A baseline file: the findings that a team has accepted, for each of its programs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sharpcheck.model.errors import UsageError
from sharpcheck.report.accepting import baseline_format
from sharpcheck.report.accepting.baseline_format import DamagedError, NewerError, Programs
from sharpcheck.report.accepting.marks import Mark, pair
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

    def marks_of(self, program: str, test: str | None = None) -> list[Mark]:
        return [mark for mark in self._all_marks_of(program) if mark.test == test]

    def tests_of(self, program: str) -> list[str]:
        return list(dict.fromkeys(mark.test for mark in self._all_marks_of(program) if mark.test is not None))

    def missing_programs(self) -> list[str]:
        return [name for name in self._programs if not os.path.exists(self._path.parent / name)]  # noqa: PTH110

    def update(
        self, program: str, current: Sequence[Mark], *, keep_unmatched: bool, test: str | None = None
    ) -> tuple[int, int]:
        """Records the marks of one program or test. Returns how many entries were added, and how many removed."""
        try:
            with processes.locked(self._path.parent):
                # Another run may have recorded its own program since this one began.
                self._programs = self._read()
                recorded = self.marks_of(program, test)
                pairs = pair(recorded, current)
                unmatched = [mark for index, mark in enumerate(recorded) if index not in pairs.values()]
                marks = [
                    recorded[pairs[at]] if at in pairs else _with_reason(mark, unmatched)
                    for at, mark in enumerate(current)
                ]
                marks += unmatched if keep_unmatched else []
                if marks != recorded or not self._path.exists():
                    marks += [mark for mark in self._all_marks_of(program) if mark.test != test]
                    # Tests end in no fixed order.
                    self._programs[self.key_of(program)] = sorted(marks, key=lambda mark: mark.test or "")
                    atomic.write(self._path, baseline_format.encode(self._programs))
        except OSError as error:
            raise UsageError(
                f"the baseline {self.name} cannot be written: {error.strerror}. It is as it was."
            ) from error
        return len(current) - len(pairs), 0 if keep_unmatched else len(unmatched)

    def key_of(self, path: str) -> str:
        """Relative to the baseline, so that the two can move together."""
        return Path(path).resolve().relative_to(self._path.parent, walk_up=True).as_posix()

    def _all_marks_of(self, program: str) -> list[Mark]:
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
                "If it is the right file, mend it, or delete it and write a new one with --update-baseline."
            ) from error


def _with_reason(mark: Mark, unmatched: Sequence[Mark]) -> Mark:
    """What someone wrote about a finding still holds when the finding gains a subject."""
    earlier = (old for old in unmatched if old.covers(replace(mark, subjects=())))
    return replace(mark, reason=next((old.reason for old in earlier), None))
