"""Each replica must get samples of its own, and the labels of those samples."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.mapping.dataflow import dataflow_of
from sharpcheck.features.replicas.drafts import listed
from sharpcheck.features.replicas.inputs.records import Batch, Cut, Numbers, Pass
from sharpcheck.model.events import Site
from sharpcheck.model.findings import Code

Step = Mapping[str, Sequence[Pass]]

# Devices that draw their samples at random share this many only by a rare chance, if they do so in every step.
_LEAST_SHARED = 3
_HELPERS = {"replica": "SharpCheck.Training.DataParallel.Step()", "rank": "SharpCheck.DistributedSampler"}
_SPLIT = (
    "Give each {noun} its own part of the batch, as {helper} does. If the same batch is intended, as with other "
    "dropout or augmentation, declare the replicas with `sameBatch: true`."
)


@dataclass
class _Overlap:
    one: Batch
    other: Batch
    count: int
    step: int
    total: int = 0


class SharedSamples:
    """Devices that draw at random may share a sample by chance. So only what recurs in every step is reported."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._pairs: dict[tuple[str, int, str, int], _Overlap | None] = {}

    def add(self, step: int, passes: Step) -> None:
        for first, second in combinations(passes, 2):
            for (at, one), (other_at, other) in product(enumerate(passes[first]), enumerate(passes[second])):
                key = first, at, second, other_at
                known = self._pairs.get(key)
                if known is None and key in self._pairs:
                    continue
                found = _overlap(one, other, step)
                if found is not None:
                    self._pairs[key] = known = known or found
                    known.total += found.count
                elif known is None or _sizes(one, other) >= {len(known.one.values), len(known.other.values)}:
                    # A last, short batch may be split in another way.
                    self._pairs[key] = None

    def drafts(self) -> list[Draft]:
        found = {
            key: each
            for key, each in self._pairs.items()
            if each is not None and (each.total >= _LEAST_SHARED or not each.other.is_looked_up)
        }
        if not found:
            return []
        first = next(iter(found.values()))
        names = list(dict.fromkeys(name for key in found for name in (key[0], key[2])))
        size = len(first.other.values)
        what = "the same samples" if first.count == size else f"parts that overlap, in {first.count} of {size} samples"
        return [
            Draft(
                Code.SAME_SAMPLES,
                f"the batches of {listed(names)}",
                what,
                "each sample once",
                at=first.other.site,
                message=f"{listed(names)} train on {what}",
                cause=picked_at(first.other, first.one, len({name for key in self._pairs for name in key[::2]})),
                notes=(_SPLIT.format(noun=self._noun, helper=_HELPERS[self._noun]),),
                step=first.step,
            )
        ]


def lead_of(batches: Iterable[Batch]) -> Batch | None:
    """The samples, rather than noise, a mask or positions."""
    varied = (each for each in batches if not each.source.is_constant)
    return min(varied, key=lambda each: (each.source.kind == "generated", each.is_label, each.is_whole), default=None)


def picked_at(batch: Batch, other: Batch, devices: int) -> Site | None:
    """The call that chose this device's part, going by where its way leaves another device's."""
    common = {each.call for each in other.history}
    own = [each for each in batch.history if each.call not in common]
    picks = [each for each in reversed(own) if each.share < 1]
    if picks:
        return min(picks, key=lambda each: abs(math.log(each.share * devices))).site
    if batch.cuts and len(own) == len(batch.history):
        return batch.cuts[-1].site
    return own[0].site if own else None


def split_at(passes: Step) -> Site | None:
    """The call that has given the devices their parts."""
    leads = [lead for own in passes.values() for each in own[:1] if (lead := lead_of(each.batches))]
    for cuts in zip(*(reversed(each.cuts) for each in leads), strict=False):
        first: Cut = cuts[0]
        if any(len(each.rows) != len(first.rows) for each in cuts):
            return first.site
    return picked_at(leads[-1], leads[0], len(leads)) if len(leads) > 1 else None


def _sizes(*passes: Pass) -> set[int]:
    return {len(lead.values) for each in passes if (lead := lead_of(each.batches))}


def _overlap(one: Pass, other: Pass, step: int) -> _Overlap | None:
    """All that goes into both losses must be the same, except for noise."""
    pairs = [
        pair
        for pair in zip(one.batches, other.batches, strict=False)
        if pair[0].call != pair[1].call and not all(each.source.is_constant for each in pair)
    ]
    first = lead_of(pair[0] for pair in pairs)
    lead = next((pair for pair in pairs if pair[0] is first), None)
    if lead is None or not (count := _shared(*lead)):
        return None
    for pair in pairs:
        is_drawn = all(each.source.kind == "drawn" and each.is_whole for each in pair)
        is_noise = is_drawn and (
            not lead[0].is_whole or (pair[0].is_float and pair[0].is_label and not lead[0].is_label)
        )
        if not (is_noise or _shared(*pair) or numpy.array_equal(pair[0].values, pair[1].values)):
            return None
    return _Overlap(*lead, count, step)


def _shared(one: Batch, other: Batch) -> int:
    """How many samples both have. Equal values at other places of one source are other samples."""
    if one.source.digest != other.source.digest:
        if one.is_distinctive and other.is_distinctive:
            return _common_run(one.values, other.values)
        return len(one.values) * numpy.array_equal(one.values, other.values)
    if "generated" in (one.source.kind, other.source.kind) and not numpy.intersect1d(one.values, other.values).size:
        return 0
    # Crops of the same images start at other elements.
    are_crops = all(a[0] <= b[-1] and b[0] <= a[-1] for a, b in zip(one.axes[1:], other.axes[1:], strict=False))
    if are_crops and all(len(set(each.first_rows.tolist())) == len(each.starts) for each in (one, other)):
        count = _common_run(one.first_rows, other.first_rows)
    else:
        count = _common_run(one.starts, other.starts)
    if "generated" in (one.source.kind, other.source.kind):
        return min(count, _common_run(one.values, other.values))
    return count


def _common_run(one: Numbers, other: Numbers) -> int:
    """All of them in any order, or one stretch, as where two slices overlap."""
    if numpy.array_equal(numpy.sort(one), numpy.sort(other)):
        return len(one)
    for first, second in ((one, other), (other, one)):
        for start in numpy.flatnonzero(first == second[0])[:1]:
            count = min(len(first) - int(start), len(second))
            if numpy.array_equal(first[start : start + count], second[:count]):
                return count
    return 0


@dataclass(frozen=True)
class _Pairing:
    """A replica's labels, and the inputs that come from a source with as many samples."""

    name: str
    inputs: Batch
    labels: Batch
    input_rows: Numbers
    label_rows: Numbers

    @property
    def shift(self) -> int | None:
        shifts = numpy.unique(self.label_rows - self.input_rows)
        return int(shifts[0]) if len(shifts) == 1 else None


class Labels:
    """Labels may be a fixed number of rows ahead of the inputs, as in forecasting."""

    def __init__(self) -> None:
        self._first: dict[Site, _Pairing] = {}

    def drafts(self, step: int, passes: Step) -> list[Draft]:
        pairings = [each for name, own in passes.items() for one in own for each in _pairings(name, one)]
        for pairing in pairings:
            first = self._first.setdefault(pairing.labels.site, pairing)
            others = [each for each in pairings if each.name != pairing.name and each.labels.site is first.labels.site]
            holder = next((each for each in others if numpy.array_equal(each.input_rows, pairing.label_rows)), None)
            is_own = pairing.inputs.source.digest == pairing.labels.source.digest
            is_anothers = holder is not None and pairing.shift and len(pairing.label_rows) > 1 and not is_own
            if pairing.shift is None or pairing.shift != first.shift or is_anothers:
                wrong = pairing if pairing.shift != 0 else first
                return [_mismatch(wrong, next(iter(others), first), len(passes), step)]
        return []


def _pairings(name: str, one: Pass) -> Iterator[_Pairing]:
    """For each source of labels, the pairing that fits best. Others of its rows may be negatives, or mixed in."""
    varied = [each for each in one.batches if not each.source.is_constant]
    best: dict[int, _Pairing] = {}
    for labels, inputs in product(varied, varied):
        if labels.is_label and not inputs.is_label and (rows := _rows(inputs, labels)) is not None:
            pairing, known = _Pairing(name, inputs, labels, *rows), best.get(labels.source.digest)
            if known is None or (pairing.shift is not None and known.shift != 0):
                best[labels.source.digest] = pairing
    yield from best.values()


def _rows(inputs: Batch, labels: Batch) -> tuple[Numbers, Numbers] | None:
    """The samples that each has, if their sources have equally many."""
    shape = inputs.source.shape
    if len(shape) == 1 and inputs.source.digest == labels.source.digest:
        # Windows of one series.
        if len(inputs.starts) == len(labels.starts):
            return numpy.sort(inputs.starts), numpy.sort(labels.starts)
        if inputs.size != labels.size:
            return None
    for dim, (size, label_rows) in enumerate(zip(labels.source.shape, labels.axes, strict=True)):
        if size in shape:
            input_rows = inputs.axes[dim if shape[dim : dim + 1] == (size,) else shape.index(size)]
        elif len(shape) == 1 and shape[0] % size == 0 and not labels.is_whole:
            input_rows = numpy.unique(inputs.axes[0] // (shape[0] // size))
        else:
            continue
        # One label for a whole part is broadcast, and raises no error.
        are_split = all(each.cuts and dataflow_of(each.cuts[-1].site).splits for each in (inputs, labels))
        if len(input_rows) < size and len(label_rows) in (len(input_rows), int(are_split and dim == 0)):
            return input_rows, label_rows
    return None


def _mismatch(wrong: _Pairing, other: _Pairing, devices: int, step: int) -> Draft:
    inputs, labels = _shown(wrong.input_rows), _shown(wrong.label_rows)
    places = [picked_at(wrong.labels, other.labels, devices), picked_at(wrong.inputs, other.inputs, devices)]
    at = places[0] or wrong.labels.site
    return Draft(
        Code.OTHER_LABELS,
        f"the labels of {wrong.name}",
        f"those of {labels}",
        f"those of {inputs}",
        at=at,
        message=f"{wrong.name} trains on the inputs of {inputs}, with the labels of {labels}",
        cause=places[1] if len(wrong.label_rows) == len(wrong.input_rows) else wrong.labels.cuts[-1].site,
        notes=("Shuffle and split the inputs and the labels alike, and give each device the same part of both.",),
        step=step,
    )


def _shown(rows: Numbers) -> str:
    if len(rows) > 2 and rows[-1] - rows[0] == len(rows) - 1:
        return f"samples {rows[0]} to {rows[-1]}"
    return f"sample{'s' * (len(rows) > 1)} {listed(rows)}"
