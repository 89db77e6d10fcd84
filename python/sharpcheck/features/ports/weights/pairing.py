"""Pairs the original's weights with the port's: by `--map`, else by name, else by shape and order of first use."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

from sharpcheck.features.ports.records import Link, Weight
from sharpcheck.features.ports.request import MapEntry
from sharpcheck.features.ports.weights import groups
from sharpcheck.features.ports.weights.candidates import Candidates, order_of
from sharpcheck.features.ports.weights.groups import WeightGroup
from sharpcheck.model.port import Basis

_PRODUCTS = ("matmul", "mm", "addmm")
_PLAIN_ROLES = ("weight", "bias", "running_mean", "running_var")


class Pairing:
    """A weight is paired when the original first uses it. The port's step is over by then, so its order is known."""

    def __init__(self, map_entries: Sequence[MapEntry]) -> None:
        self.links: dict[int, Link] = {}
        """By each of the original's keys."""
        self.has_changed = False
        self._map_entries = map_entries
        self._unmatched = {(at, side) for at in range(len(map_entries)) for side in (0, 1)}
        self._misfit: str | None = None
        self._port = Candidates((), id)
        self._own: dict[int, WeightGroup] = {}
        self._owners: dict[int, int] = {}
        self._taken_owners: Counter[int] = Counter()
        self._claimed: Counter[tuple[str, tuple[int, ...]]] = Counter()
        """The stems and shapes of the original's weights that have no pair."""
        self._roots: dict[str, str] = {}
        self._numberings: tuple[dict[tuple[str, str], int], ...] = ({}, {})

    @property
    def map_error(self) -> str | None:
        for at, side in sorted(self._unmatched):
            entry = self._map_entries[at]
            names, program = (entry.original, "original") if side else (entry.port, "port")
            return f"--map {entry.text}: the {program} has no module or parameter {' or '.join(names)}."
        return self._misfit

    def update_weights(self, port: dict[int, Weight], own: dict[int, Weight]) -> None:
        """When either program has new weights, or has lost some."""
        links = {key: link for key, link in self.links.items() if link.is_in(port, own)}
        self.has_changed |= len(links) < len(self.links)
        self.links = links
        paired = {key for link in links.values() for key in link.port}
        free = [each for each in port.values() if each.key not in paired]
        free_own = [each for each in own.values() if each.key not in links]
        port_units = groups.units_of(free, [each.port for each in self._map_entries], free_own)
        own_units = groups.units_of(free_own, [each.original for each in self._map_entries], free)
        self._own = {key: unit for unit in own_units for key in unit.keys}
        self._claimed = Counter((unit.stem, unit.shape) for unit in own_units)
        self._numberings = _numberings(port.values(), own.values())
        self._port = Candidates(port_units, lambda unit: self._numbering_of(unit, 0))
        self._unmatched -= {
            (at, side) for side, found in enumerate((port_units, own_units)) for unit in found for at in unit.entries
        }

    def pair(self, key: int, *, is_used: bool = True) -> Link | None:
        """A weight that neither program has used yet has no order to go by, and waits unless its name tells."""
        if key in self.links or (own := self._own.get(key)) is None:
            return self.links.get(key)
        if not (candidates := self._candidates_for(own)):
            self._note_misfit(own)
            return None
        first = max(candidates, key=lambda each: self._rank(own, each))
        parallel = (each for each in self._port.given_the_input_of(first) if each.first.owner != first.first.owner)
        top = self._rank(own, first)
        rivals = [first, *(each for each in parallel if self._fits(own, each) and self._rank(own, each) == top)]
        shared = {each: len(each.words & own.words) for each in rivals}
        best = max(rivals, key=shared.__getitem__)
        is_mate = self._is_mate(own, best)
        is_named = bool(own.stem) and own.stem == best.stem and (own.name == best.name or "." in own.stem)
        if not (is_used or is_mate or is_named or own.entries or best.first_use < math.inf):
            return None
        basis: Basis = "map" if own.entries else "name" if is_named else "order"
        is_guess = list(shared.values()).count(shared[best]) > 1
        link = Link(best.keys, own.keys, basis, _is_transposed(own, best), is_guess)
        self._link(own, best, link)
        return link

    def _candidates_for(self, own: WeightGroup) -> list[WeightGroup]:
        """Those that fit, in the order of their first use. Of those that must rank the same, the first is enough."""
        found = self._port.related(self._owners.get(own.first.owner), self._roots.get(own.first.root), own.name)
        for alike in self._port.alike(own.name):
            sample = next(iter(alike))
            needs_mate = _are_plain_layers(own, sample) and own.first.owner in self._owners
            if _are_compatible(own, sample) and not needs_mate:
                found += islice((each for each in alike if self._fits(own, each)), 1)
        return sorted({each for each in found if self._fits(own, each)}, key=order_of)

    def _link(self, own: WeightGroup, port: WeightGroup, link: Link) -> None:
        self._port.remove(port)
        for key in own.keys:
            self.links[key] = link
            del self._own[key]
        self._claimed[own.stem, own.shape] -= 1
        if own.first.owner in self._owners:
            self._taken_owners[self._owners[own.first.owner]] -= 1
        self._owners[own.first.owner] = port.first.owner
        self._taken_owners[port.first.owner] += 1
        self._roots.setdefault(own.first.root, port.first.root)
        self.has_changed = True

    def _fits(self, own: WeightGroup, port: WeightGroup) -> bool:
        is_taken = own.first.owner in self._owners or self._taken_owners[port.first.owner] > 0
        is_anothers = is_taken and _are_plain_layers(own, port) and not self._is_mate(own, port)
        return not is_anothers and _are_compatible(own, port)

    def _numbering_of(self, unit: WeightGroup, side: int) -> int | None:
        return self._numberings[side].get((unit.first.root, unit.stem))

    def _is_mate(self, own: WeightGroup, port: WeightGroup) -> bool:
        return own.first.in_library and self._owners.get(own.first.owner) == port.first.owner

    def _rank(self, own: WeightGroup, port: WeightGroup) -> tuple[bool, ...]:
        one, other = own.first, port.first
        same_stem = bool(own.stem) and own.stem == port.stem
        # Numbers can be trusted only where both programs have the same ones.
        same_numbers = self._numbering_of(port, 0) == self._numbering_of(own, 1)
        # `2.weight` has no name of its own, and its stem tells only its role.
        has_name = "." in port.stem or not other.in_library
        is_claimed = self._claimed[port.stem, port.shape] > ((own.stem, own.shape) == (port.stem, port.shape))
        return (
            self._is_mate(own, port) and one.role == other.role,
            one.is_held == other.is_held,
            same_stem and same_numbers and own.name == port.name,
            same_stem and has_name,
            not (has_name and port.stem and is_claimed),
            not (one.in_library and other.in_library) or groups.is_bias(one) == groups.is_bias(other),
            own.name == port.name and self._roots.get(one.root) == other.root and same_numbers,
        )

    def _note_misfit(self, own: WeightGroup) -> None:
        for other in self._port if own.entries else ():
            if other.entries == own.entries and groups.is_bias(own.first) == groups.is_bias(other.first):
                entry = self._map_entries[min(own.entries)]
                self._misfit = self._misfit or (
                    f"--map {entry.text}: the port's {other.first.name} has the shape {list(other.shape)}, "
                    f"and the original's {own.first.name} has {list(own.shape)}."
                )


def _numberings(*sides: Iterable[Weight]) -> tuple[dict[tuple[str, str], int], ...]:
    """By model and stem, a number for the set of names that differ only in their digits. Equal sets have one number."""
    numbers: dict[frozenset[str], int] = {}
    families: list[dict[tuple[str, str], set[str]]] = [defaultdict(set) for _ in sides]
    for weights, found in zip(sides, families, strict=True):
        for weight in weights:
            name = groups.plain_name(weight.path)
            found[weight.root, groups.stem_of(name)].add(name)
    return tuple(
        {key: numbers.setdefault(frozenset(names), len(numbers)) for key, names in found.items()} for found in families
    )


def _are_plain_layers(*units: WeightGroup) -> bool:
    return all(each.first.in_library and each.first.role in _PLAIN_ROLES for each in units)


def _are_compatible(own: WeightGroup, port: WeightGroup) -> bool:
    one, other = own.first, port.first
    if own.entries != port.entries or one.is_statistic != other.is_statistic:
        return False
    if (one.is_statistic or _are_plain_layers(own, port)) and one.role != other.role:
        return False
    is_flipped = len(own.shape) == 2 and own.shape == port.shape[::-1] and not (one.in_library and other.in_library)
    return is_flipped or _squeezed(own.shape) == _squeezed(port.shape)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def _is_transposed(own: WeightGroup, port: WeightGroup) -> bool:
    if len(own.shape) != 2 or own.shape != port.shape[::-1]:
        return False
    if own.shape != port.shape:
        return True
    # `x @ w` is a Linear with its weight transposed. Between two bare matrices, that would hide a mistake.
    bare, layer = sorted((own.first, port.first), key=lambda weight: weight.in_library)
    return not bare.in_library and layer.in_library and layer.first_op == "linear" and bare.first_op in _PRODUCTS
