"""Compares what the two programs train, how that starts, and what it holds between steps."""

import math
from collections.abc import Iterator, Sequence

import numpy

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.features.ports import closeness
from sharpcheck.features.ports.comparing import wording
from sharpcheck.features.ports.comparing.both_steps import BothSteps, CannotCompare, LinkedValues, unpaired_obstacle
from sharpcheck.features.ports.messages import DifferentStart, StartCause
from sharpcheck.features.ports.records import Location, Node, Weight
from sharpcheck.features.ports.weights import distributions, mistakes
from sharpcheck.model.findings import Code

_SAME_STATE = 1e-4
_NOISE_OF_A_MEAN = 1e-6
_COARSE_ULPS = 4
_DTYPES = {2.0**-7: "bfloat16", 2.0**-10: "float16", 2.0**-23: "float32", 2.0**-52: "float64"}
_CAUSES = {
    StartCause.SEED: "starts from different values than in the original",
    StartCause.DISTRIBUTION: "is initialised from a different distribution than in the original",
    StartCause.SET: "does not start from the values that the original sets or loads",
    StartCause.SET_IN_PORT: "is set or loaded, and in the original it starts from random values",
    StartCause.COPY: "starts as a copy of another weight in only one of the two programs",
}


def starts(both: BothSteps) -> Iterator[list[Draft]]:
    """Of the weights for which the original has been given the port's, so that the comparison goes on."""
    for gap in (StartCause.DISTRIBUTION, StartCause.SET_IN_PORT, StartCause.COPY, StartCause.SEED):
        if found := [
            each for each in _other_starts(both, gap) if gap is StartCause.SEED or not _why_uncertain(both, each)
        ]:
            yield _of_starts(both, found, "The original was started from the port's weights.")


def set_starts(both: BothSteps, among: Sequence[Node] | None = None) -> list[Draft] | None:
    """What the original sets or loads is never replaced. Raises CannotCompare if a start cannot be checked.

    `among` are calls of the port's, one of whose weights must be such.
    """
    keys, layers = {key for each in among or () for key in each.weights}, {each.layer for each in among or ()}

    def is_suspect(start: DifferentStart) -> bool:
        weight = both.weights_of(start.link)[0]
        return among is None or not keys.isdisjoint(start.link.port) or (weight.is_statistic and weight.layer in layers)

    found = [each for each in _other_starts(both, StartCause.SET) if not _why_uncertain(both, each)]
    found.sort(key=lambda each: not is_suspect(each))
    if found and is_suspect(found[0]):
        drafts = _of_starts(
            both, found, "No seed explains that, and the model has not been checked with these weights."
        )
        values = {both.name_of(each.link): (each.port, each.original) for each in found}
        name, rounding = both.name_of(found[0].link), max(each.rounding for each in both.weights_of(found[0].link))
        if mistake := mistakes.describe(*values.pop(name), values, rounding):
            drafts[0].message = f"{name} {mistake}" + (f"; {len(found)} weights differ" if values else "")
        return drafts
    for each in filter(is_suspect, _other_starts(both, *set(StartCause) - {StartCause.SEED})):
        if uncertain := _why_uncertain(both, each):
            here = both.weights_of(each.link)[0]
            reason = f"{both.name_of(each.link)} starts from different values than in the original, and {uncertain}"
            raise CannotCompare(reason, here.initialised or here.made)
    return None


def precision(both: BothSteps) -> list[Draft] | None:
    for link in both.links:
        here, there = both.weights_of(link)
        if here.rounding != there.rounding and max(here.rounding, there.rounding) > closeness.FLOAT32_EPS:
            draft = Draft(
                Code.PORT_PRECISION, "dtype", *(_DTYPES.get(each.rounding, "other") for each in (here, there))
            )
            message = f"{both.name_of(link)} is {draft.torchsharp}, and in the original {draft.pytorch}"
            return wording.finding([draft], message, (here.made, there.made), layers=(here.layer, there.layer))
    return None


def _other_starts(both: BothSteps, *gaps: StartCause) -> list[DifferentStart]:
    return [each for link in both.links if (each := both.reply.starts.get(link)) and each.gap in gaps]


def _why_uncertain(both: BothSteps, start: DifferentStart) -> str | None:
    """Why a right port could have this start too."""
    if start.gap is StartCause.UNKNOWN:
        return "the two compute it from draws that cannot be shared. Use the same initialiser, or load one file"
    if start.link.is_guess:
        return "it was paired by its order alone, among layers that get the same input. Pair those layers with --map"
    if start.gap is StartCause.SET and start.is_changed_later:
        return "the original changes it between two uses. Initialise it before it is first used"
    if start.gap is StartCause.SET and (uncertain := both.reply.uncertain_start) and numpy.ptp(start.original):
        return wording.of_uncertain_draw(uncertain)
    return None


def _of_starts(both: BothSteps, found: list[DifferentStart], note: str) -> list[Draft]:
    here, there = both.weights_of(found[0].link)
    names, gap = [both.name_of(each.link) for each in found], found[0].gap
    code = Code.PORT_START if gap is StartCause.SEED else Code.PORT_INITIALISATION
    drafts = [wording.of_values(code, name, each.port, each.original) for name, each in zip(names, found, strict=True)]
    for draft, each in zip(drafts, found, strict=True) if gap is not StartCause.SET else ():
        draft.torchsharp, draft.pytorch = map(distributions.describe, (each.port, each.original))
        draft.rule = Draft.rule
    message = f"{names[0]} {_CAUSES[gap]}" + (f", like {len(names) - 1} more" if len(names) > 1 else "")
    places = here.initialised or here.made, there.initialised or there.made
    return wording.finding(drafts, message, places, layers=(here.layer, there.layer), notes=[note])


def parameters(both: BothSteps) -> list[Draft] | None:
    """Raises CannotCompare if what is left unpaired could be the same weights in other pieces."""
    trained = [
        [each for each in found if each.key in side.grads]
        for found, side in zip(both.unpaired(), both.sides, strict=True)
    ]
    return _of_unpaired(both, trained, "trains") if any(trained) else None


def unpaired_at(both: BothSteps, here: Node | None, there: Node | None) -> list[Draft] | None:
    """For two calls of a prediction that differ. Random weights that have no pair could not be made equal."""
    left = [[each for each in side if each.is_fed] for side in both.unpaired()]
    used = [
        [each for each in side if node and each.key in node.weights]
        for side, node in zip(left, (here, there), strict=True)
    ]
    if not any(each.is_random for side in used for each in side):
        return None
    if not (both.port_weights and both.original_weights):
        name = (used[0] or used[1])[0].name
        reason = f"{name} is random, and the other program has no parameters to pair it with. Load one file in both"
        raise CannotCompare(reason, here.place if here else None)
    if all(left):
        return _of_unpaired(
            both, [sorted(side, key=lambda it: it not in used[at]) for at, side in enumerate(left)], "uses"
        )
    return _of_unpaired(both, used, "uses") if here and there and here.op == there.op else None


def _of_unpaired(both: BothSteps, left: list[list[Weight]], verb: str) -> list[Draft]:
    sizes = [sum(math.prod(each.shape) for each in side) for side in left]
    if sizes[0] == sizes[1]:
        raise unpaired_obstacle([each.name for each in left[0]], [each.name for each in left[1]], left[0][0].made)
    here, there = (side[0] if side else None for side in left)
    drafts = [Draft(Code.PORT_PARAMETERS, each.name, _shape(each), "none") for each in left[0]]
    drafts += [Draft(Code.PORT_PARAMETERS, each.name, "none", _shape(each)) for each in left[1]]
    if here and there:
        message = (
            f"the port {verb} {here.name} of {_shape(here)}, where the original {verb} {there.name} of {_shape(there)}"
        )
    else:
        side, other = ("port", "original") if here else ("original", "port")
        names = wording.and_others([each.subject for each in drafts])
        message = f"the {side} {verb} {names}, which the {other} does not have"
    here, there = here or _beside(both, there, 1), there or _beside(both, here, 0)
    places = here.made if here else both.steps[0] or both.backwards[0], there.made if there else None
    layers = here.layer if here else None, there.layer if there else None
    return wording.finding(drafts, message, places, layers=layers, cause=_first_use(both, here))


def _beside(both: BothSteps, weight: Weight | None, side: int) -> Weight | None:
    """The other program's weight in the same layer, or else in the layer that is used before it."""
    if weight is None:
        return None
    pairs = [both.weights_of(link) for link in both.links]
    mates = [pair for pair in pairs if pair[side].owner == weight.owner]
    earlier = sorted(
        (pair for pair in pairs if pair[side].first_use < weight.first_use), key=lambda pair: -pair[side].first_use
    )
    return next((pair[1 - side] for pair in (*mates, *earlier)), None)


def _first_use(both: BothSteps, weight: Weight | None) -> Location | None:
    return next((node.place for node in both.port.nodes if weight and node.is_use and weight.key in node.weights), None)


def state(both: BothSteps, *, of_statistics: bool) -> list[Draft] | None:
    """As it is when the step begins. The last step left it equal."""
    share = max(_SAME_STATE, _COARSE_ULPS * both.rounding)
    pairs = list(both.pairs(both.port.before, both.original.before))
    pairs = [each for each in pairs if both.weights_of(each.link)[0].is_statistic == of_statistics]
    found = [each for each in pairs if _differs(each, share, _NOISE_OF_A_MEAN if of_statistics else 0.0)]
    if not found:
        found = [each for each in pairs if not of_statistics and _is_written_by_one(both, each)]
    if not found:
        return None
    here, there = both.weights_of(found[0].link)
    names = [both.name_of(each.link) for each in found]
    drafts = [
        wording.of_values(Code.PORT_STATE, name, each.port, each.original)
        for name, each in zip(names, found, strict=True)
    ]
    message = f"{wording.and_others(names)} {'differ' if names[1:] else 'differs'} from the original's"
    if of_statistics:
        return _in_statistics(both, drafts, message, here, there)
    written = both.port.writes.get(here.key), both.original.writes.get(there.key)
    if bool(written[0]) != bool(written[1]):
        message += f", because only the {'port' if written[0] else 'original'} has written to it since the last step"
    places = written[0] or _first_use(both, here) or both.steps[0], written[1] or both.steps[1]
    return wording.finding(drafts, message, places, layers=(here.layer, there.layer))


def _is_written_by_one(both: BothSteps, pair: LinkedValues) -> bool:
    """Then rounding explains nothing, however coarse it is."""
    written = pair.link.port[0] in both.port.writes, pair.link.original[0] in both.original.writes
    return written[0] != written[1] and _differs(pair, _SAME_STATE) and pair.link.port[0] not in both.port.starts


def _in_statistics(both: BothSteps, drafts: list[Draft], message: str, here: Weight, there: Weight) -> list[Draft]:
    """A norm hides the scale and the offset of its input from all but its statistics."""
    search = both.search
    sides = (search.port, here), (search.original, there)
    uses = [
        [node for node in side.nodes if node.op.endswith("norm") and node.layer == weight.layer]
        for side, weight in sides
    ]
    divergences = map(search.in_inputs, *uses) if len(uses[0]) == len(uses[1]) else ()
    if divergence := next(filter(None, divergences), None):
        return both.finding_at(divergence) + drafts
    message += ". A different momentum, or a different number of passes in training mode, would cause that"
    places = uses[0][0].place if uses[0] else here.made, there.made
    return wording.finding(drafts, message, places, layers=(here.layer, there.layer), cause=here.made)


def _differs(pair: LinkedValues, share: float, floor: float = 0.0) -> bool:
    return closeness.error_of(pair.port, pair.original) > share * closeness.largest(pair.original) + floor


def _shape(weight: Weight) -> str:
    return f"shape {list(weight.shape)}"
