"""One step of the two programs, side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy

from sharpcheck.features.ports import remarks
from sharpcheck.features.ports.narrowing import Narrowing, Parting
from sharpcheck.features.ports.records import Account, Array, Kind, Link, Node, Place, Stretch, Values, Weight
from sharpcheck.features.ports.remarks import Obstacle, Remark
from sharpcheck.features.ports.tape import ancestors

_FLOAT32 = float(numpy.finfo(numpy.float32).eps)
_COARSEST = 200


@dataclass(frozen=True)
class Pair:
    """The two values of a link, laid out alike. A side that has none has zeros."""

    link: Link
    port: Array
    original: Array


@dataclass
class Trial:
    port: Stretch
    account: Account
    links: list[Link]
    port_weights: dict[int, Weight]
    original_weights: dict[int, Weight]
    fetch_nodes: Callable[[], list[Node]]

    @property
    def original(self) -> Stretch:
        return self.account.stretch

    @property
    def rounding(self) -> float:
        return max(self.port.rounding, self.original.rounding)

    @property
    def losses(self) -> tuple[list[int], list[int]]:
        port, original = ([each.node for each in side.backwards if each.node is not None] for side in self.sides)
        return port, original

    @property
    def sides(self) -> tuple[Stretch, Stretch]:
        return self.port, self.original

    @property
    def backwards(self) -> tuple[Place | None, Place | None]:
        port, original = (side.backwards[-1].place if side.backwards else None for side in self.sides)
        return port, original

    @property
    def steps(self) -> tuple[Place | None, Place | None]:
        port, original = (next((each.place for each in side.updates.values()), None) for side in self.sides)
        return port, original

    @cached_property
    def narrowing(self) -> Narrowing:
        coarseness = min(max(self.rounding / _FLOAT32, 1), _COARSEST)
        return Narrowing(self.port.nodes, self.fetch_nodes(), self.links, coarseness)

    def weights_of(self, link: Link) -> tuple[Weight, Weight]:
        return self.port_weights[link.port[0]], self.original_weights[link.original[0]]

    def name_of(self, link: Link) -> str:
        return "+".join(self.port_weights[key].name for key in link.port)

    def pair(self, link: Link, port: Values, original: Values) -> Pair | None:
        """None if neither side has a value."""
        if not (port.keys() & link.port or original.keys() & link.original):
            return None
        here = link.of_port(_filled(port, link.port, self.port_weights))
        assert here is not None
        there = link.of_original(_filled(original, link.original, self.original_weights), here.shape)
        assert there is not None
        return Pair(link, here, there)

    def pairs(self, port: Values, original: Values) -> Iterator[Pair]:
        """Of the links that both sides have in full."""
        for link in self.links:
            if port.keys() >= set(link.port) and original.keys() >= set(link.original):
                yield from filter(None, [self.pair(link, port, original)])

    def unpaired(self) -> tuple[list[Weight], list[Weight]]:
        port, original = (
            {key for link in self.links for key in link.port},
            {key for link in self.links for key in link.original},
        )
        return (
            [each for key, each in self.port_weights.items() if key not in port],
            [each for key, each in self.original_weights.items() if key not in original],
        )

    def remark_on(self, parting: Parting) -> Remark:
        """Raises Obstacle if the comparison itself may have made the two part."""
        here, there = parting.port, parting.original
        loose = [[each.name for each in side if each.first_op and not each.is_statistic] for side in self.unpaired()]
        if all(loose) and not parting.is_data:
            raise unpaired_obstacle(loose[0], loose[1], here.place if here else None)
        if self.port.has_lost_draws:
            raise Obstacle("the port makes too many random draws in one step for the original to be given them all")
        if (doubt := self.account.doubt) and (doubt.of_a_number or self._has_host_data_behind(there)):
            raise Obstacle(f"the two part here, and {remarks.of_doubt(doubt)}", here.place if here else None)
        if here is not None and there is not None:
            self._require_sound(here, there)
        remark = remarks.of_parting(parting, self.backwards[0])
        if parting.is_data and self.account.shuffles_alone:
            remark.notes.insert(0, f"Only the {self.account.shuffles_alone} has a DataLoader that shuffles.")
        return remark

    def _has_host_data_behind(self, there: Node | None) -> bool:
        """Whether the original made it from an array, an index or a draw that the port has nowhere."""
        side = self.narrowing.original
        above = (side.nodes[at] for at in ancestors(side.nodes, self.losses[1] if there is None else [there.index]))
        entries = (node for node in above if node.is_draw or node.op == "getitem" or not node.inputs)
        return any(node.kind is Kind.DATA and not side.counterpart(node) for node in entries)

    def _require_sound(self, here: Node, there: Node) -> None:
        narrowing = self.narrowing
        behind = narrowing.links_behind(here, there)
        guessed = [link for link in dict.fromkeys(behind[0] + behind[1]) if link and link.is_guess]
        if guessed and behind[0] != behind[1]:
            names = (self.weights_of(guessed[0])[side].name for side in (0, 1))
            raise Obstacle(
                f"the two part just after {' and '.join(names)}, which were paired by their order alone, among layers "
                "that get the same input. Pair those layers with --map",
                here.place,
            )
        given = narrowing.port.inputs(here, Kind.LEARNED, Kind.DATA)
        is_same_call = here.op == there.op and here.settings == there.settings
        if here.is_draw and there.is_draw and is_same_call and given and "dropout" in here.op:
            raise Obstacle(
                "the two apply the same dropout to tensors that are laid out differently, so they cannot share "
                "its mask. Set its rate to 0 in both",
                here.place,
            )


def unpaired_obstacle(port: list[str], original: list[str], place: Place | None) -> Obstacle:
    names = remarks.and_others(port), remarks.and_others(original)
    return Obstacle(
        f"the port's {names[0]} could not be paired with the original's {names[1]}. Pair them with --map", place
    )


def _filled(values: Values, keys: tuple[int, ...], weights: dict[int, Weight]) -> Values:
    return {key: values[key] if key in values else numpy.zeros(weights[key].shape, numpy.float32) for key in keys}
