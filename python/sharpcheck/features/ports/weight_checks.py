"""Compares what the two programs train, how that starts, and what it holds between steps."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy

from sharpcheck.features.ports import closeness, distributions, remarks
from sharpcheck.features.ports.records import Gap, OtherStart, Place, Weight
from sharpcheck.features.ports.remarks import Obstacle, Remark
from sharpcheck.features.ports.trial import Pair, Trial, unpaired_obstacle
from sharpcheck.model.findings import Code, Item

_SAME_STATE = 1e-4
_NOISE_OF_A_MEAN = 1e-6
_COARSE_ULPS = 4
_GAPS = {
    Gap.SEED: "starts from other values than in the original",
    Gap.DISTRIBUTION: "is initialised from another distribution than in the original",
    Gap.SET: "does not start from the values that the original sets or loads",
    Gap.SET_IN_PORT: "is set or loaded, and in the original it starts from random values",
    Gap.COPY: "starts as a copy of another weight in only one of the two programs",
}


def starts(trial: Trial) -> Iterator[Remark]:
    """Of the weights for which the original has been given the port's, so that the comparison goes on."""
    for gap in (Gap.DISTRIBUTION, Gap.SET_IN_PORT, Gap.COPY, Gap.SEED):
        if found := [each for each in _other_starts(trial, gap) if gap is Gap.SEED or not _doubt_of(trial, each)]:
            yield _of_starts(trial, found, "The original was started from the port's weights.")


def set_starts(trial: Trial) -> Remark | None:
    """What the original sets or loads is never replaced. Raises Obstacle if a start cannot be judged."""
    if found := [each for each in _other_starts(trial, Gap.SET) if not _doubt_of(trial, each)]:
        return _of_starts(trial, found, "No seed explains that, and the model has not been judged on these weights.")
    for each in _other_starts(trial, *set(Gap) - {Gap.SEED}):
        if doubt := _doubt_of(trial, each):
            here = trial.weights_of(each.link)[0]
            reason = f"{trial.name_of(each.link)} starts from other values than in the original, and {doubt}"
            raise Obstacle(reason, here.initialised or here.made)
    return None


def _other_starts(trial: Trial, *gaps: Gap) -> list[OtherStart]:
    return [each for link in trial.links if (each := trial.account.starts.get(link)) and each.gap in gaps]


def _doubt_of(trial: Trial, start: OtherStart) -> str | None:
    """Why a right port could have this start too."""
    if start.gap is Gap.UNKNOWN:
        return "the two compute it from draws that cannot be shared. Initialise it alike, or load it from one file"
    if start.link.is_guess:
        return "it was paired by its order alone, among layers that get the same input. Pair those layers with --map"
    if start.gap is Gap.SET and start.is_changed_later:
        return "the original changes it between two uses. Initialise it before it is first used"
    if start.gap is Gap.SET and (doubt := trial.account.doubt_of_starts) and numpy.ptp(start.original):
        return remarks.of_doubt(doubt)
    return None


def _of_starts(trial: Trial, found: list[OtherStart], note: str) -> Remark:
    here, there = trial.weights_of(found[0].link)
    names, gap = [trial.name_of(each.link) for each in found], found[0].gap
    items = [
        remarks.item_of(name, each.port, each.original)
        if gap is Gap.SET
        else replace(
            remarks.sides(name, map(distributions.describe, (each.port, each.original))),
            values=(each.port, each.original),
        )
        for name, each in zip(names, found, strict=True)
    ]
    message = f"{names[0]} {_GAPS[gap]}" + (f", like {len(names) - 1} more" if len(names) > 1 else "")
    places = here.initialised or here.made, there.initialised or there.made
    code = Code.PORT_START if gap is Gap.SEED else Code.PORT_INITIALISATION
    return Remark(code, *places, message, items, None, here.layer, there.layer, [note])


def parameters(trial: Trial) -> Remark | None:
    """Raises Obstacle if what is left unpaired could be the same weights in other pieces."""
    left = [
        [each for each in found if each.key in side.grads]
        for found, side in zip(trial.unpaired(), trial.sides, strict=True)
    ]
    if not any(left):
        return None
    sizes = [sum(math.prod(each.shape) for each in side) for side in left]
    if sizes[0] == sizes[1]:
        raise unpaired_obstacle([each.name for each in left[0]], [each.name for each in left[1]], left[0][0].made)
    here, there = (side[0] if side else None for side in left)
    items = [Item(each.name, _shape(each), "none") for each in left[0]]
    items += [Item(each.name, "none", _shape(each)) for each in left[1]]
    if here and there:
        message = (
            f"the port trains {here.name} of {_shape(here)}, where the original trains {there.name} of {_shape(there)}"
        )
    else:
        side, other = ("port", "original") if here else ("original", "port")
        message = (
            f"the {side} trains {remarks.and_others([each.subject for each in items])}, which the {other} does not have"
        )
    here, there = here or _beside(trial, there, 1), there or _beside(trial, here, 0)
    places = here.made if here else trial.steps[0] or trial.backwards[0], there.made if there else None
    return Remark(
        Code.PORT_PARAMETERS,
        *places,
        message,
        items,
        _first_use(trial, here),
        here.layer if here else None,
        there.layer if there else None,
    )


def _beside(trial: Trial, weight: Weight | None, side: int) -> Weight | None:
    """The other program's weight in the same layer, or else in the layer that is used before it."""
    if weight is None:
        return None
    pairs = [trial.weights_of(link) for link in trial.links]
    mates = [pair for pair in pairs if pair[side].owner == weight.owner]
    earlier = sorted(
        (pair for pair in pairs if pair[side].first_use < weight.first_use), key=lambda pair: -pair[side].first_use
    )
    return next((pair[1 - side] for pair in (*mates, *earlier)), None)


def _first_use(trial: Trial, weight: Weight | None) -> Place | None:
    return next(
        (node.place for node in trial.port.nodes if weight and node.is_use and weight.key in node.weights), None
    )


def state(trial: Trial, *, of_statistics: bool) -> Remark | None:
    """As it is when the step begins. The last step left it equal."""
    share = max(_SAME_STATE, _COARSE_ULPS * trial.rounding)
    pairs = list(trial.pairs(trial.port.before, trial.original.before))
    pairs = [each for each in pairs if trial.weights_of(each.link)[0].is_statistic == of_statistics]
    found = [each for each in pairs if _differs(each, share, _NOISE_OF_A_MEAN if of_statistics else 0.0)]
    if not found:
        found = [each for each in pairs if not of_statistics and _is_written_by_one(trial, each)]
    if not found:
        return None
    here, there = trial.weights_of(found[0].link)
    names = [trial.name_of(each.link) for each in found]
    items = [remarks.item_of(name, each.port, each.original) for name, each in zip(names, found, strict=True)]
    remark = Remark(Code.PORT_STATE, None, None, "", items, None, here.layer, there.layer)
    remark.message = f"{remarks.and_others(names)} {'differ' if names[1:] else 'differs'} from the original's"
    if of_statistics:
        return _in_statistics(trial, remark, here, there)
    written = trial.port.writes.get(here.key), trial.original.writes.get(there.key)
    if bool(written[0]) != bool(written[1]):
        remark.message += (
            f", since only the {'port' if written[0] else 'original'} has written to it since the last step"
        )
    remark.place, remark.original = (
        written[0] or _first_use(trial, here) or trial.steps[0],
        written[1] or trial.steps[1],
    )
    return remark


def _is_written_by_one(trial: Trial, pair: Pair) -> bool:
    """Then rounding explains nothing, however coarse it is."""
    written = pair.link.port[0] in trial.port.writes, pair.link.original[0] in trial.original.writes
    return written[0] != written[1] and _differs(pair, _SAME_STATE) and pair.link.port[0] not in trial.port.starts


def _in_statistics(trial: Trial, remark: Remark, here: Weight, there: Weight) -> Remark:
    """A norm hides the scale and the offset of its input from all but its statistics."""
    narrowing = trial.narrowing
    sides = (narrowing.port, here), (narrowing.original, there)
    uses = [
        [node for node in side.nodes if node.op.endswith("norm") and node.layer == weight.layer]
        for side, weight in sides
    ]
    partings = map(narrowing.in_inputs, *uses) if len(uses[0]) == len(uses[1]) else ()
    if parting := next(filter(None, partings), None):
        upstream = trial.remark_on(parting)
        return replace(upstream, items=upstream.items + remark.items)
    message = f"{remark.message}, as after another number of passes in training mode, or with another momentum"
    place = uses[0][0].place if uses[0] else here.made
    return replace(remark, message=message, place=place, cause=here.made, original=there.made)


def _differs(pair: Pair, share: float, floor: float = 0.0) -> bool:
    return closeness.error_of(pair.port, pair.original) > share * closeness.largest(pair.original) + floor


def _shape(weight: Weight) -> str:
    return f"shape {list(weight.shape)}"
