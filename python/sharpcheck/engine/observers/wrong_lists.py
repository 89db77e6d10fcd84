"""Judges what a program does with a list of parameters that is not PyTorch's.

`parameters()` leaves out a layer that is not registered, and can give a tied weight twice. The program may pass that
list through any code of its own, and the twins then repeat the same wrong calls. So the outcome is judged: what changes
all the listed parameters would, in PyTorch, also change the one that is left out, and the tied one only once.
"""

import enum
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field, replace

import torch

from sharpcheck.engine.checks import wording
from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.checks.log import Log
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.model.events import Site
from sharpcheck.model.findings import Code


class Source(enum.IntEnum):
    """Where the program has a parameter from."""

    ELSEWHERE = enum.auto()
    EITHER = enum.auto()
    WRONG_LIST = enum.auto()


@dataclass(eq=False)
class StepRecord:
    """What has happened to a parameter in one step."""

    is_used: bool = False
    changes: Counter[Site] = field(default_factory=Counter)
    written_at: Site | None = None
    """The latest call that was meant to change it. One with no grad stays as it is."""
    written_from: Source = Source.ELSEWHERE
    step: int | None = None


class WatchedParameter:
    def __init__(self, twin: torch.Tensor) -> None:
        self.twin, self.source, self.record = twin, Source.EITHER, StepRecord(is_used=twin.grad is not None)
        self._remember()

    def has_changed(self) -> bool:
        """Since it was last asked."""
        version, requires_grad, values = self._version, self._requires_grad, self._values
        if (version, requires_grad) == (self.twin._version, self.twin.requires_grad):
            return False
        self._remember()
        return requires_grad != self._requires_grad or not torch.equal(values.to(self._values), self._values)

    def _remember(self) -> None:
        self._version, self._requires_grad = self.twin._version, self.twin.requires_grad
        self._values = self.twin.detach().clone()


@dataclass
class WrongList:
    site: Site
    times_listed: dict[WatchedParameter, int]
    own_record: StepRecord
    """What tells of the list itself, for one that holds nothing to train: a loop over that leaves no trace."""

    @property
    def odd(self) -> list[WatchedParameter]:
        return [each for each, times in self.times_listed.items() if times != 1]

    def judge(self, log: Log, in_optimizers: Container[int]) -> None:
        """At the end of a step."""
        found: dict[tuple[Site, Site | None, int | None], list[Draft]] = {}
        doubtful = []
        for odd in self.odd:
            notes, times = notes_of(odd.twin), self.times_listed[odd]
            code = Code.UPDATE if odd.record.is_used else Code.STATE_VALUE
            if notes.mislisted is None or code in notes.reported or (not times and id(odd.twin) in in_optimizers):
                continue
            evidence = self._repeated(odd) if times else self._passed_over(odd)
            if evidence.written_from is Source.WRONG_LIST and (site := evidence.written_at):
                notes.reported |= {code}
                sides = (f"changed {times} times", "changed once") if times else ("not changed", "changed")
                draft = Draft(code, notes.name, *sides, at=site, notes=notes.mislisted.notes)
                found.setdefault((site, notes.mislisted.site, evidence.step), []).append(draft)
            elif evidence.written_from is Source.EITHER and odd.record.is_used:
                doubtful.append(notes.name)
        for (site, cause, step), drafts in found.items():
            log.report([replace(drafts[0], message=self._message(site, drafts), cause=cause, step=step), *drafts[1:]])
        if doubtful:
            reason = f"it does not list {wording.names(doubtful)} as PyTorch does, and training may depend on this list"
            log.list_unchecked(self.site, reason)

    def judge_clipping(self, log: Log, site: Site, given: Container[int], in_optimizers: Container[int]) -> None:
        """For a parameter that does train, but whose grad is not clipped with the others."""
        listed = [each for each, times in self.times_listed.items() if times and each.twin.grad is not None]
        if any(id(each.twin) not in given for each in listed) or all(
            each.source < Source.WRONG_LIST for each in listed
        ):
            return
        missed = [each.twin for each in self.odd if id(each.twin) in in_optimizers and id(each.twin) not in given]
        missed = [each for each in missed if each.grad is not None]
        if missed and (cause := notes_of(missed[0]).mislisted):
            subjects = (f"{notes_of(each).name}.grad" for each in missed)
            drafts = [
                Draft(Code.GRAD_VALUE, each, "not been clipped", "clipped", at=site, of_grad=True) for each in subjects
            ]
            first = replace(drafts[0], message=self._message(site, drafts), cause=cause.site, notes=cause.notes)
            log.report([first, *drafts[1:]])

    def _message(self, site: Site, drafts: list[Draft]) -> str:
        names, fault = wording.names([each.subject for each in drafts]), drafts[0].torchsharp
        return (
            f"after {site.title}, {names} {'has' if len(drafts) == 1 else 'have'} {fault}, "
            f"because {self.site.title} at {self.site.line_from(site)} does not list what PyTorch's does"
        )

    def _peers(self, odd: WatchedParameter) -> list[StepRecord]:
        """Those that a loop would treat like this one. It may pass over what has no grad, or over vectors."""
        others = [each for each, times in self.times_listed.items() if times == 1]
        if not odd.record.is_used:
            return [each.record for each in others if not each.record.is_used and each.twin.dim() == odd.twin.dim()]
        used = [each.record for each in others if each.record.is_used]
        return used or [each.record for each in others if each.twin.requires_grad]

    def _repeated(self, odd: WatchedParameter) -> StepRecord:
        record, peers = odd.record, self._peers(odd)
        for site, count in record.changes.items() if record.is_used else ():
            if count % self.times_listed[odd] == 0 and all(each.changes[site] != count for each in peers):
                return StepRecord(written_at=site, written_from=record.written_from, step=record.step)
        return StepRecord()

    def _passed_over(self, odd: WatchedParameter) -> StepRecord:
        peers = self._peers(odd) or ([self.own_record] if odd.record.is_used else [])
        written = [each for each in peers if (each.written_at if odd.record.is_used else each.changes)]
        if odd.record.written_at or not written:
            return StepRecord()
        surest = max(written, key=lambda each: each.written_from)
        # A program that picks among the listed parameters might not have picked this one.
        most = Source.WRONG_LIST if len(written) == len(peers) else Source.EITHER
        return StepRecord(written_at=surest.written_at, written_from=min(surest.written_from, most), step=surest.step)
