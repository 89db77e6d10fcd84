"""One step of the two programs, side by side."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.features.ports.closeness import FLOAT32_EPS
from sharpcheck.features.ports.comparing import wording
from sharpcheck.features.ports.comparing.divergence import SAME, Divergence, DivergenceSearch
from sharpcheck.features.ports.messages import StepReply
from sharpcheck.features.ports.recording.tape import ancestors
from sharpcheck.features.ports.records import (
    Array,
    Layer,
    Link,
    Location,
    Node,
    NodeKind,
    RecordedStep,
    Values,
    Weight,
    WeightUpdate,
)

_COARSEST = 200
_ULPS_OF_A_PASS = 12


class CannotCompare(Exception):
    """The two programs cannot be compared any further."""

    def __init__(self, reason: str, place: Location | None = None) -> None:
        super().__init__(reason)
        self.reason, self.place = reason, place


@dataclass(frozen=True)
class LinkedValues:
    """The two values of a link, laid out alike. A side that has none has zeros."""

    link: Link
    port: Array
    original: Array


@dataclass
class BothSteps:
    number: int
    """Of the latest step that the port has taken, from 1."""
    port: RecordedStep
    reply: StepReply
    links: list[Link]
    port_weights: dict[int, Weight]
    original_weights: dict[int, Weight]
    fetch_nodes: Callable[[], list[Node]]

    @property
    def original(self) -> RecordedStep:
        return self.reply.step

    @property
    def rounding(self) -> float:
        return max(self.port.rounding, self.original.rounding)

    @property
    def losses(self) -> tuple[list[int], list[int]]:
        port, original = ([each.node for each in side.backwards if each.node is not None] for side in self.sides)
        return port, original

    @property
    def sides(self) -> tuple[RecordedStep, RecordedStep]:
        return self.port, self.original

    @property
    def backwards(self) -> tuple[Location | None, Location | None]:
        port, original = (side.backwards[-1].place if side.backwards else None for side in self.sides)
        return port, original

    @property
    def steps(self) -> tuple[Location | None, Location | None]:
        port, original = (next((each.place for each in side.updates.values()), None) for side in self.sides)
        return port, original

    @property
    def coarseness(self) -> float:
        return min(max(self.rounding / FLOAT32_EPS, 1), _COARSEST)

    @cached_property
    def search(self) -> DivergenceSearch:
        return DivergenceSearch(self.port.nodes, self.fetch_nodes(), self.links, self.coarseness)

    @cached_property
    def search_by_rows(self) -> DivergenceSearch:
        """For whole passes, which the two need not batch alike, and through which rounding grows."""
        coarseness = max(self.coarseness, _ULPS_OF_A_PASS * self.rounding / SAME)
        return DivergenceSearch(self.port.nodes, self.search.original.nodes, self.links, coarseness, by_rows=True)

    def weights_of(self, link: Link) -> tuple[Weight, Weight]:
        return self.port_weights[link.port[0]], self.original_weights[link.original[0]]

    def layers_of(self, link: Link) -> list[Layer | None]:
        return [each.layer for each in self.weights_of(link)]

    def updates_of(self, link: Link) -> tuple[WeightUpdate | None, WeightUpdate | None]:
        return self.port.updates.get(link.port[0]), self.original.updates.get(link.original[0])

    def name_of(self, link: Link) -> str:
        return "+".join(self.port_weights[key].name for key in link.port)

    def pair(self, link: Link, port: Values, original: Values) -> LinkedValues | None:
        """None if neither side has a value."""
        if not (port.keys() & link.port or original.keys() & link.original):
            return None
        here = link.of_port(_filled(port, link.port, self.port_weights))
        assert here is not None
        there = link.of_original(_filled(original, link.original, self.original_weights), here.shape)
        return LinkedValues(link, here, there)

    def pairs(self, port: Values, original: Values) -> Iterator[LinkedValues]:
        """Of the links that both sides have in full."""
        return filter(None, (self.pair(link, port, original) for link in self.links if link.is_in(port, original)))

    def unpaired(self) -> tuple[list[Weight], list[Weight]]:
        port = {key for link in self.links for key in link.port}
        original = {key for link in self.links for key in link.original}
        return (
            [each for key, each in self.port_weights.items() if key not in port],
            [each for key, each in self.original_weights.items() if key not in original],
        )

    def finding_at(self, divergence: Divergence) -> list[Draft]:
        """Raises CannotCompare if the comparison itself may have caused the difference."""
        here, there = divergence.port, divergence.original
        loose = [[each.name for each in side if each.first_op and not each.is_statistic] for side in self.unpaired()]
        if all(loose) and self.port.backwards and not divergence.is_data:
            raise unpaired_obstacle(loose[0], loose[1], here.place if here else None)
        if self.port.has_lost_draws:
            raise CannotCompare(
                "the port makes too many random draws in one step for the original to be given them all"
            )
        if (uncertain := self.reply.uncertain) and (uncertain.of_a_number or self._has_host_data_behind(there)):
            raise CannotCompare(
                f"the two programs differ here, and {wording.of_uncertain_draw(uncertain)}",
                here.place if here else None,
            )
        if here is not None and there is not None:
            self._require_sound(here, there)
        found = wording.of_divergence(divergence, self.backwards[0])
        if divergence.is_data and self.reply.shuffles_alone:
            found[0].notes = (f"Only the {self.reply.shuffles_alone} has a DataLoader that shuffles.", *found[0].notes)
        return found

    def _has_host_data_behind(self, there: Node | None) -> bool:
        """Whether the original made it from an array, an index or a draw that the port does not have."""
        side = self.search.original
        ends = (self.losses[1] or [each.node for each in self.original.readouts]) if there is None else [there.index]
        above = (side.nodes[at] for at in ancestors(side.nodes, ends))
        entries = (node for node in above if node.is_draw or node.op == "getitem" or not node.inputs)
        return any(node.kind is NodeKind.DATA and not side.counterpart(node) for node in entries)

    def _require_sound(self, here: Node, there: Node) -> None:
        search = self.search
        behind = search.links_behind(here, there)
        guessed = [link for link in dict.fromkeys(behind[0] + behind[1]) if link and link.is_guess]
        if guessed and behind[0] != behind[1]:
            names = (self.weights_of(guessed[0])[side].name for side in (0, 1))
            raise CannotCompare(
                f"the two programs first differ after {' and '.join(names)}, which were paired by their order alone, "
                "among layers that get the same input. Pair those layers with --map",
                here.place,
            )
        given = search.port.inputs(here, NodeKind.ACTIVATION, NodeKind.DATA)
        is_same_call = here.op == there.op and here.settings == there.settings
        if here.is_draw and there.is_draw and is_same_call and given and "dropout" in here.op:
            raise CannotCompare(
                "the two apply the same dropout to tensors that are laid out differently, so they cannot share "
                "its mask. Set its rate to 0 in both",
                here.place,
            )


def unpaired_obstacle(port: list[str], original: list[str], place: Location | None) -> CannotCompare:
    names = wording.and_others(port), wording.and_others(original)
    return CannotCompare(
        f"the port's {names[0]} could not be paired with the original's {names[1]}. Pair them with --map", place
    )


def _filled(values: Values, keys: tuple[int, ...], weights: dict[int, Weight]) -> Values:
    return {key: values[key] if key in values else numpy.zeros(weights[key].shape, numpy.float32) for key in keys}
