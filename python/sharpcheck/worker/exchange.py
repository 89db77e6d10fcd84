"""The folder through which a worker and its parent talk. What is in it survives the worker's death."""

from __future__ import annotations

import json
import mmap
import struct
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from sharpcheck.findings import Finding
from sharpcheck.report import json_form
from sharpcheck.report.model import Calls, ProgramReport

_PROGRESS = struct.Struct("4q")
_SIDES = ("torchsharp", "pytorch")


@dataclass(frozen=True)
class Job:
    program: str
    source: str
    arguments: list[str]
    oracle: bool
    devices: int | Literal["real"]
    torchsharp: str | None
    references: list[str]
    keep_values: bool


@dataclass(frozen=True)
class Progress:
    line: int
    column: int
    calls: Calls


class Exchange:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._progress: mmap.mmap | None = None

    def write_job(self, job: Job) -> None:
        (self._folder / "job.json").write_text(json.dumps(asdict(job)))
        (self._folder / "progress").write_bytes(bytes(_PROGRESS.size))

    def read_job(self) -> Job:
        return Job(**json.loads((self._folder / "job.json").read_text()))

    def write_progress(self, line: int, column: int, seen: int, compared: int) -> None:
        if self._progress is None:
            with (self._folder / "progress").open("r+b") as file:
                self._progress = mmap.mmap(file.fileno(), 0)
        _PROGRESS.pack_into(self._progress, 0, line, column, seen, compared)

    def read_progress(self) -> Progress:
        line, column, seen, compared = _PROGRESS.unpack((self._folder / "progress").read_bytes())
        return Progress(line, column, Calls(seen, compared))

    def write_report(self, report: ProgramReport, *, final: bool) -> None:
        for index, finding in enumerate(report.findings):
            self._write_arrays(index, finding)
        draft = self._folder / "report.part"
        draft.write_text(json.dumps({"final": final, "report": json_form.to_json(report)}))
        draft.replace(self._folder / "report.json")

    def read_report(self) -> tuple[ProgramReport, bool] | None:
        """The last report that was written, and whether the worker meant it as its last."""
        path = self._folder / "report.json"
        if not path.exists():
            return None
        saved = json.loads(path.read_text())
        report = json_form.from_json(saved["report"])
        findings = tuple(self._with_arrays(index, finding) for index, finding in enumerate(report.findings))
        return replace(report, findings=findings), saved["final"]

    def _write_arrays(self, index: int, finding: Finding) -> None:
        path = self._folder / f"{index}.npz"
        arrays = {
            f"{at} {side}": array
            for at, item in enumerate(finding.items)
            for side, array in zip(_SIDES, item.values or (), strict=False)
            if array is not None
        }
        if arrays and not path.exists():
            import numpy

            numpy.savez(path, allow_pickle=False, **arrays)

    def _with_arrays(self, index: int, finding: Finding) -> Finding:
        path = self._folder / f"{index}.npz"
        if not path.exists():
            return finding
        import numpy

        items = []
        with numpy.load(path) as arrays:
            for at, item in enumerate(finding.items):
                csharp, pytorch = (arrays.get(f"{at} {side}") for side in _SIDES)
                items.append(item if csharp is None and pytorch is None else replace(item, values=(csharp, pytorch)))
        return replace(finding, items=tuple(items))
