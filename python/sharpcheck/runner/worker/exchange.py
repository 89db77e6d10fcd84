"""The folder through which a worker and its parent talk. What is in it survives the worker's death."""

from __future__ import annotations

import ctypes
import hashlib
import json
import mmap
import pickle
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sharpcheck.model.findings import Finding, LogChange, Unchecked
from sharpcheck.model.report import Calls, ProgramReport, Verdict
from sharpcheck.report.formats import json_form

_PLACE = struct.Struct("2q")
_PROGRESS = struct.Struct("4q")
_TEXT = struct.Struct("1024s")
_FILE_AT, _WAITING_AT, _SIZE = (_PROGRESS.size + count * _TEXT.size for count in range(3))
_CHANGES = "changes.jsonl"
_SIDES = ("torchsharp", "pytorch")


@dataclass(frozen=True)
class WorkerProgress:
    file: str
    line: int
    column: int
    calls: Calls
    waiting: str
    """The collective in which a rank waits for the others."""


class Exchange:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._progress: mmap.mmap | None = None

    def write_task(self, task: object) -> None:
        # Only this process writes the file, in a folder that is closed to other users.
        (self.folder / "task").write_bytes(pickle.dumps(task))
        (self.folder / "progress").write_bytes(bytes(_SIZE))

    def take_task(self) -> Any:
        task = pickle.loads((self.folder / "task").read_bytes())
        (self.folder / "begun").touch()
        return task

    def has_begun(self) -> bool:
        return (self.folder / "begun").exists()

    def counts(self) -> memoryview:
        """The calls seen and the calls compared, to be written in place."""
        return memoryview(self._mapped())[_PLACE.size : _PROGRESS.size].cast("q")

    def write_place(self, source: str, line: int, column: int) -> None:
        _PLACE.pack_into(self._mapped(), 0, line, column)
        _TEXT.pack_into(self._mapped(), _FILE_AT, source.encode(errors="replace"))

    def write_waiting(self, purpose: str, position: tuple[str, int, int]) -> None:
        self.write_place(*position)
        _TEXT.pack_into(self._mapped(), _WAITING_AT, purpose.encode())

    def place_addresses(self) -> tuple[int, int, int]:
        """Where the host can write the line and the column, where the file's name, and how long that may be."""
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._mapped()))
        return start, start + _FILE_AT, _TEXT.size

    def place_layout(self) -> dict[str, object]:
        """The same, for a host in another process."""
        return {"path": str(self.folder / "progress"), "file_at": _FILE_AT, "file_bytes": _TEXT.size}

    def read_progress(self) -> WorkerProgress:
        saved = (self.folder / "progress").read_bytes()
        line, column, seen, compared = _PROGRESS.unpack_from(saved)
        file, waiting = (
            saved[at : at + _TEXT.size].rstrip(b"\0").decode(errors="replace") for at in (_FILE_AT, _WAITING_AT)
        )
        return WorkerProgress(file, line, column, Calls(seen, compared), waiting)

    def _mapped(self) -> mmap.mmap:
        if self._progress is None:
            with (self.folder / "progress").open("r+b") as file:
                self._progress = mmap.mmap(file.fileno(), 0)
        return self._progress

    def write_report(self, report: ProgramReport, *, final: bool) -> None:
        for finding in report.findings:
            self._write_arrays(finding)
        draft = self.folder / "report.part"
        draft.write_text(json.dumps({"final": final, "report": json_form.to_json(report)}))
        draft.replace(self.folder / "report.json")

    def add_changes(self, changes: list[LogChange]) -> None:
        """To a report that is not final. The parent reads them only if no other follows."""
        with (self.folder / _CHANGES).open("a", encoding="utf-8") as file:
            for place, entry in changes:
                part = ProgramReport("", Verdict.FAILED, unchecked=(entry,) if isinstance(entry, Unchecked) else ())
                if isinstance(entry, Finding):
                    self._write_arrays(entry)
                    part = replace(part, findings=(entry,))
                file.write(json.dumps([place, json_form.to_json(part)]) + "\n")

    def read_report(self) -> tuple[ProgramReport, bool] | None:
        """The last report that was written, and whether the worker meant it as its last."""
        path = self.folder / "report.json"
        if not path.exists():
            return None
        saved = json.loads(path.read_text())
        report = json_form.from_json(saved["report"])
        report = report if saved["final"] else self._with_changes(report)
        findings = tuple(map(self._with_arrays, report.findings))
        return replace(report, findings=findings), saved["final"]

    def _with_changes(self, report: ProgramReport) -> ProgramReport:
        path = self.folder / _CHANGES
        # The worker may have died in the middle of the last line.
        lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
        latest = {tuple(place): part for place, part in map(json.loads, lines)}
        parts = [json_form.from_json(latest[place]) for place in sorted(latest)]
        findings = tuple(each for part in parts for each in part.findings)
        return replace(report, findings=findings, unchecked=tuple(each for part in parts for each in part.unchecked))

    def _arrays_of(self, finding: Finding) -> Path:
        """Not by its place in the list, which changes from one report to the next."""
        subjects = [item.subject for item in finding.items]
        key = [finding.code, finding.file, finding.line, finding.column, finding.call, finding.cause_line, subjects]
        return self.folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()}.npz"

    def _write_arrays(self, finding: Finding) -> None:
        path = self._arrays_of(finding)
        arrays = {
            f"{at} {side}": array
            for at, item in enumerate(finding.items)
            for side, array in zip(_SIDES, item.values or (), strict=False)
            if array is not None
        }
        if arrays and not path.exists():
            import numpy

            numpy.savez(path, allow_pickle=False, **arrays)

    def _with_arrays(self, finding: Finding) -> Finding:
        path = self._arrays_of(finding)
        if not path.exists():
            return finding
        import numpy

        items = []
        with numpy.load(path) as arrays:
            for at, item in enumerate(finding.items):
                csharp, pytorch = (arrays.get(f"{at} {side}") for side in _SIDES)
                items.append(item if csharp is None and pytorch is None else replace(item, values=(csharp, pytorch)))
        return replace(finding, items=tuple(items))
