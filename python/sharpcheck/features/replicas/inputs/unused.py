"""Every sample of a batch that is split should reach some device."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy
from numpy.typing import NDArray

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.features.replicas.inputs.records import Cut
from sharpcheck.features.replicas.inputs.samples import Step, lead_of
from sharpcheck.model.events import Site
from sharpcheck.model.findings import Code

_MOST_FOLLOWED = 1000
_ADVICE = (
    "Split with tensor_split(n), which keeps the remainder, and weigh each part by its size, "
    "as SharpCheck.Training.DataParallel.Step() does."
)


@dataclass
class _Split:
    """A tensor from which the devices have taken their parts."""

    cut: Cut
    step: int
    devices: int
    last_step: int = 0
    spans: dict[tuple[int, int], int] = field(default_factory=dict)
    """The first and the last row that a step has taken, and how many in all."""


class UnusedSamples:
    """What is left at the end of a data set may be held out, or dropped on purpose. What is left of a batch is not."""

    def __init__(self) -> None:
        self._used: dict[int, NDArray[numpy.bool_] | None] = {}
        """None once all rows are."""
        self._splits: dict[int, _Split] = {}
        self._last_step = 0

    def note_used(self, cuts: Iterable[Cut]) -> None:
        for cut in cuts:
            if cut.whole not in self._used and len(self._used) < _MOST_FOLLOWED:
                self._used[cut.whole] = numpy.zeros(cut.size, dtype=bool)
            if (used := self._used.get(cut.whole)) is not None:
                used[numpy.asarray(cut.rows)] = True
                self._used[cut.whole] = None if used.all() else used

    def add(self, step: int, passes: Step) -> None:
        self._last_step = step
        leads = [[lead for each in own if (lead := lead_of(each.batches))] for own in passes.values()]
        if not (leads and all(leads)):
            return
        cuts = leads[0][0].cuts
        for cut in (each for each in reversed(cuts) if each.whole in self._used):
            parts = [
                frozenset(row for lead in own for each in lead.cuts if each.whole == cut.whole for row in each.rows)
                for own in leads
            ]
            if all(parts) and (len(set(parts)) > 1 or (len(parts) == 1 and cut is cuts[-1] and cut.is_shared_out)):
                self._note_split(cut, frozenset[int]().union(*parts), step, len(leads))
                break
        # A device with fewer micro-batches than another may have left out some of its own part.
        for own in (each for each in leads if len(each) < max(map(len, leads))):
            last = [lead.cuts[-1] for lead in own if lead.cuts]
            if last and last[0].is_shared_out and last[0].whole not in self._splits:
                self._note_split(last[0], frozenset(row for each in last for row in each.rows), step, 1)

    def _note_split(self, cut: Cut, rows: frozenset[int], step: int, devices: int) -> None:
        split = self._splits.setdefault(cut.whole, _Split(cut, step, devices))
        split.spans[min(rows), max(rows)], split.last_step = len(rows), step

    def drafts(self, is_complete: bool) -> Iterator[Draft]:
        by_site: dict[tuple[Site, bool], list[_Split]] = {}
        for split in self._splits.values():
            by_site.setdefault((split.cut.site, split.devices > 1), []).append(split)
        for (site, _), splits in by_site.items():
            are_batches = all(len(each.spans) == 1 for each in splits)
            # A run that is stopped may have been about to go on with the rest.
            ended = [each for each in splits if is_complete or each.last_step < self._last_step]
            counts = [self._left_of_batch(each, len(splits)) if are_batches else self._skipped(each) for each in ended]
            if (first := next((each for each, (left, _) in zip(ended, counts, strict=True) if left), None)) is None:
                continue
            left, size = (sum(each) for each in zip(*counts, strict=True))
            yield Draft(
                Code.UNUSED_SAMPLES,
                "the samples that reach a device",
                str(size - left),
                str(size),
                at=site,
                message=f"{left} of the {size} samples that {site.title} splits reach no device ({left / size:.0%})",
                notes=(_ADVICE,),
                step=first.step,
            )

    def _left_of_batch(self, split: _Split, batches: int) -> tuple[int, int]:
        size, used = split.cut.size, self._used.get(split.cut.whole)
        left = 0 if used is None else size - int(used.sum())
        # The first rows of a shuffle are a random batch, and a run of one step may use little of its data.
        most = split.devices - 1 if split.cut.is_shuffled else size // 2 if batches == 1 else size
        return left * (left <= most), size

    def _skipped(self, split: _Split) -> tuple[int, int]:
        """Between the batches of a data set, where those follow one another evenly."""
        spans, used = sorted(split.spans), self._used.get(split.cut.whole)
        size = spans[-1][1] + 1 - spans[0][0]
        strides = {later[0] - earlier[0] for earlier, later in pairwise(spans)}
        if used is None or len(strides) != 1 or any(later[0] <= earlier[1] for earlier, later in pairwise(spans)):
            return 0, size
        left = size - int(used[spans[0][0] : spans[-1][1] + 1].sum())
        return left * (len(spans) > 2 or left < split.devices), size
