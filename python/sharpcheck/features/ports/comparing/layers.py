"""Measures the error after each layer of a pass, for the page."""

import math
from collections.abc import Sequence

from sharpcheck.features.ports.comparing.both_steps import BothSteps
from sharpcheck.features.ports.comparing.divergence import ROUNDING
from sharpcheck.features.ports.recording.calls import LAYERS
from sharpcheck.features.ports.records import Location, Node
from sharpcheck.model.port import LayerError

_MOST_LAYERS = 600


def errors(both: BothSteps, ends: Sequence[int], since: int | None) -> tuple[LayerError, ...]:
    """A layer that runs many times, as in generation, is measured at its last run before these ends.

    `since` is the first node that may be wrong. What the original lacks before it is only written in another way.
    """
    side = both.search_by_rows.port
    above = [each for each in side.upstream(ends) if each.value is not None and each.inputs and each.place]
    layers = list({each.weights: each for each in above if each.is_use}.values())
    layers = layers or [each for each in above if LAYERS.fullmatch(each.op)]
    nodes = (
        {*layers[-_MOST_LAYERS:], *(side.source_of(side.nodes[at]) for at in (*ends, since or ends[0]))} if ends else ()
    )
    lost = {each for each in side.region(ends, ROUNDING) if since is not None and each.index >= since}
    found = []
    for node in sorted(nodes, key=lambda each: each.index):
        gap, place = side.others.nearest(node)[0], node.place or Location("", 0)
        differs = node in lost and gap > side.same / 10
        error = gap if math.isfinite(gap) and (differs or gap <= side.same) else None
        found.append(LayerError(_name(node), place.file, place.line, error, differs))
    return tuple(found)


def _name(node: Node) -> str:
    if node.layer is None:
        return f"{node.op}()"
    return node.layer.path if node.layer.is_library else f"{node.op}() in {node.layer.path}"
