"""The findings and the unchecked calls of a run, with repeats merged."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from sharpcheck.checks import wording
from sharpcheck.checks.comparison import Mismatch
from sharpcheck.events import Site
from sharpcheck.findings import Arrays, Code, Finding, Item, Severity, Unchecked
from sharpcheck.replay.notes import notes_of


class Log:
    def __init__(self, file: str, keep_values: bool, changed: Callable[[], None]) -> None:
        """`changed` is called for each new entry, so that it can be saved before the program crashes."""
        self._file, self._keep_values, self._changed = file, keep_values, changed
        self._findings: dict[tuple[Code, int], Finding] = {}
        self._unchecked: dict[tuple[Site, str], Unchecked] = {}
        self.seen = 0
        self.compared = 0
        self.step: int | None = None

    @property
    def findings(self) -> list[Finding]:
        return list(self._findings.values())

    @property
    def unchecked(self) -> list[Unchecked]:
        return list(self._unchecked.values())

    def count_compared(self) -> None:
        self.seen += 1
        self.compared += 1

    def count_unchecked(self, site: Site, reason: str, essential: bool) -> None:
        self.seen += 1
        known = self._unchecked.get((site, reason))
        if known is not None:
            self._unchecked[site, reason] = replace(known, count=known.count + 1)
            return
        self._unchecked[site, reason] = Unchecked(site.line, site.column, site.title, reason, essential)
        self._changed()

    def record(
        self, site: Site, mismatches: list[Mismatch], cause: Site | None, is_move: bool, notes: Sequence[str] = ()
    ) -> None:
        """A call gives one finding for each kind of warning, and one for all its errors."""
        errors = [each for each in mismatches if each.code.severity is Severity.ERROR]
        notes = list(notes)
        for code in dict.fromkeys(each.code for each in mismatches if each.code.severity is Severity.WARNING):
            alike = [each for each in mismatches if each.code is code]
            where = alike[0].at or site
            if errors and where is site:
                notes.append(f"Also, {wording.message(site, alike, is_move)}.")
            else:
                self._add(where, alike, alike[0].cause if code is Code.RANDOM_STREAM else None, is_move, ())
        if errors:
            cause = next((each.cause for each in errors if each.cause), cause)
            self._add(site, errors, cause if cause is not site else None, is_move, notes)

    def _add(
        self, site: Site, mismatches: list[Mismatch], cause: Site | None, is_move: bool, notes: Sequence[str]
    ) -> None:
        first = mismatches[0]
        # Once the streams have parted, every later draw would say so again.
        key = (first.code, 0 if first.code is Code.RANDOM_STREAM else site.line)
        if (known := self._findings.get(key)) is not None:
            self._findings[key] = replace(known, occurrences=known.occurrences + 1)
            return
        notes = list(notes)
        if first.code is Code.GRAD_DEVICE and (made := notes_of(first.twin).grad_made):
            notes.append(f"Made by {made[0].title} at line {made[0].line}, in step {made[1]}.")
        if cause is not None:
            notes.append(f"This follows from {cause.title} at line {cause.line}.")
        self._findings[key] = Finding(
            first.code,
            self._file,
            site.line,
            site.column,
            wording.message(site, mismatches, is_move),
            tuple(
                Item(each.subject, each.torchsharp, each.pytorch, each.rule, self._arrays(each)) for each in mismatches
            ),
            cause.line if cause else None,
            self.step,
            notes=tuple(notes),
            call=site.member,
            cause_call=cause.member if cause else None,
        )
        self._changed()

    def _arrays(self, mismatch: Mismatch) -> Arrays | None:
        if not self._keep_values or mismatch.values is None:
            return None
        csharp, pytorch = (None if side is None else _for_numpy(side).numpy() for side in mismatch.values)
        return csharp, pytorch


def _for_numpy(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense().resolve_conj().resolve_neg()
    lacking = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
    return tensor.to(lacking.get(tensor.dtype, tensor.dtype))
