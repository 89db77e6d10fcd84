"""Holds the samples, the modes and the buffers of the ranks to the rules for replicas."""

import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import torch

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.observers.observer import RunState
from sharpcheck.features.ranks.parameters import RankParameter
from sharpcheck.features.ranks.reports import InputsReport, Key, SentPass
from sharpcheck.features.ranks.roster import Roster
from sharpcheck.features.replicas.backward import BackwardPass
from sharpcheck.features.replicas.inputs.audit import Audit
from sharpcheck.features.replicas.inputs.passes import PassTracker
from sharpcheck.features.replicas.inputs.records import Pass
from sharpcheck.features.replicas.inputs.samples import lead_of, split_at
from sharpcheck.features.replicas.operations import Operation
from sharpcheck.model import events

# Ranks that have not met for this many backwards train apart.
_MOST_UNSENT = 1000
_TABLE = "a table"


@dataclass
class TrainedPart:
    """The parameters that one kind of backward reaches, such as a GAN's generator."""

    audit: Audit
    parameters: set[RankParameter] = field(default_factory=set)
    steps: dict[int, dict[int, list[Pass]]] = field(default_factory=dict)
    drafts: list[Draft] = field(default_factory=list)
    """Each is a finding, if the ranks turn out to train these parameters together."""
    is_table: bool = False
    split_at: events.Site | None = None
    has_split: bool | None = None
    """In every step, the ranks have taken their parts from one tensor."""


class RankInputs:
    def __init__(self, run: RunState, roster: Roster) -> None:
        self._twins, self._roster = run.twins, roster
        self._tracker = PassTracker(run, lambda: [roster.rank])
        self._unsent: list[SentPass] = []
        self._syncs: Counter[str] = Counter()
        self.parts: dict[Key, TrainedPart] = {}
        self.is_following = True

    def follow(self, call: events.Call, operation: Operation) -> None:
        if self.is_following:
            self._tracker.follow(call, operation)

    def note_received(self, views: list[events.TensorView], is_direct: bool) -> None:
        """These have been written with what other ranks have sent."""
        for twin in (self._twins.tensors.get(each.id) for each in views):
            if twin is not None and twin.layout is torch.strided:
                buffers = self._roster.rank.buffers
                self._syncs.update(name for name, each in buffers.items() if each.is_set_to(twin))
                if is_direct:
                    self._tracker.origins.forget(twin)

    def add(self, backward: BackwardPass, reached: list[RankParameter], was_cleared: bool) -> None:
        self.is_following &= len(self._unsent) < _MOST_UNSENT
        if not self.is_following or reached[0].round is None:
            return
        rank = self._roster.rank
        rank.parameters = {str(each.key): each.local for each in reached}
        own = self._tracker.passes(backward, [rank])[rank]
        # Positions would shift on a rank that has a spare model.
        modes = {_number(each.name, each.site): each for each in own.modes.values()}
        buffers = {_number(each.name): replace(each, syncs=self._syncs[each.name]) for each in own.buffers.values()}
        key = reached[0].key
        self._part(key).parameters.update(reached)
        self._unsent.append(
            SentPass(key, reached[0].round.step, replace(own, modes=modes, buffers=buffers), was_cleared)
        )

    def add_rows(self, backward: BackwardPass, rows: torch.Tensor, table: int, step: int) -> None:
        """A loss has been computed from a table's rows alone. Where all ranks take all the rows, they mean to."""
        if not (self.is_following and rows.is_leaf):
            return
        own = self._tracker.passes_by(backward, lambda node: getattr(node, "variable", None) is rows or None, [True])
        lead = self._tracker.origins.batch(rows, backward.site)
        batches = tuple(replace(each, is_label=each.source != lead.source) for each in own[True].batches)
        key = _TABLE, (), table
        self.parts.setdefault(key, TrainedPart(Audit(lead.is_whole, "rank"), is_table=True))
        self._unsent.append(SentPass(key, step, Pass(batches, {}, {}), was_cleared=False))

    def take_news(self) -> InputsReport:
        unsent, self._unsent = self._unsent, []
        return InputsReport(unsent, self._tracker.take_used(), self.is_following)

    def take(self, everyone: list[InputsReport]) -> None:
        self.is_following &= all(each.is_following for each in everyone)
        for rank, report in enumerate(everyone):
            for sent in report.passes:
                passes = self._part(sent.key).steps.setdefault(sent.step, {})
                passes[rank] = [*([] if sent.was_cleared else passes.get(rank, [])), sent.inputs]
        for part in self.parts.values():
            part.audit.note_used(cut for each in everyone for cut in each.used)
            _close(part, [each for each in part.steps if each < max(part.steps)])
            if part.steps and part.split_at is None:
                part.split_at = split_at(_named(part.steps[max(part.steps)]))

    def finish(self, is_complete: bool) -> None:
        for part in self.parts.values():
            if part.is_table or any(each.round and (each.round.updates or each.previous) for each in part.parameters):
                _close(part, list(part.steps))
            part.drafts += part.audit.finish(is_complete and self.is_following)

    def _part(self, key: Key) -> TrainedPart:
        if key not in self.parts:
            self.parts[key] = TrainedPart(Audit(self._roster.same_batch, "rank"))
        return self.parts[key]


def _close(part: TrainedPart, steps: Iterable[int]) -> None:
    for step in sorted(steps):
        passes = part.steps.pop(step)
        part.drafts += part.audit.add_step(step, _named(passes))
        leads = [lead_of(own[0].batches) for own in passes.values()]
        wholes = [each.cuts[-1].whole if each and each.cuts else None for each in leads]
        rows = [row for each in leads if each and each.cuts for row in each.cuts[-1].rows]
        is_split = len(leads) > 1 and None not in wholes and len(set(wholes)) == 1 and len(set(rows)) == len(rows)
        part.has_split = is_split and part.has_split is not False


def _named(passes: dict[int, list[Pass]]) -> dict[str, list[Pass]]:
    return {f"rank {rank}": passes[rank] for rank in sorted(passes)}


def _number(name: str, site: events.Site | None = None) -> int:
    return zlib.crc32(f"{name} {site and site.line}".encode())
