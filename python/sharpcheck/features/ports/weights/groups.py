"""Groups a program's weights into what can be paired: single ones, and those that the other program has fused."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import accumulate, chain
from typing import TypeAlias

from sharpcheck.features.ports.records import Weight

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ATTENTION = {"query": "q", "queries": "q", "key": "k", "keys": "k", "value": "v", "values": "v", "val": "v"}
_ATTENTION |= {spelling: letter for letter in "qkv" for spelling in (letter, f"w{letter}", f"{letter}proj")}

Names: TypeAlias = Sequence[tuple[str, ...]]
"""One side of each entry of `--map`."""


@dataclass(frozen=True, eq=False)
class WeightGroup:
    parts: tuple[Weight, ...]
    entries: frozenset[int]
    """Those of `--map` that name it."""

    @property
    def first(self) -> Weight:
        return self.parts[0]

    @property
    def keys(self) -> tuple[int, ...]:
        return tuple(part.key for part in self.parts)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        shape = self.first.shape
        return shape if len(self.parts) == 1 else (sum(part.shape[0] for part in self.parts), *shape[1:])

    @property
    def first_use(self) -> float:
        return min(part.first_use for part in self.parts)

    @cached_property
    def name(self) -> str:
        """Alike in camelCase and in snake_case."""
        return plain_name(self.first.path) if len(self.parts) == 1 else ""

    @cached_property
    def stem(self) -> str:
        return stem_of(self.name)

    @cached_property
    def words(self) -> frozenset[str]:
        return _words(self.first) if len(self.parts) == 1 else frozenset()


def plain_name(path: str) -> str:
    return re.sub(r"[^\w.]|_", "", re.sub(r"<(\w+)>k__BackingField", r"\1", path)).lower()


def stem_of(name: str) -> str:
    """Without the numbers, which shift when one side has a layer more, or counts from 1."""
    return ".".join(part for part in re.sub(r"\d", "", name).split(".") if part)


def parent_of(weight: Weight) -> tuple[str, str]:
    """The module that holds its layer, or that holds the weight itself if it is in no layer."""
    return weight.root, ".".join(weight.path.split(".")[: -2 if weight.in_library else -1])


def is_bias(weight: Weight) -> bool:
    return "bias" in weight.role.lower()


def mentions(weight: Weight, name: str) -> str | None:
    """What comes before the name in the weight's path, if the name is part of it."""
    path, wanted = [weight.root, *weight.path.split(".")] if weight.path else [weight.name], name.split(".")
    for start in range(len(path) - len(wanted) + 1):
        if all(fnmatchcase(part, pattern) for part, pattern in zip(path[start:], wanted, strict=False)):
            return ".".join(path[:start])
    return None


def units_of(weights: Sequence[Weight], names: Names, others: Sequence[Weight]) -> list[WeightGroup]:
    """`others` are the other program's weights."""
    groups = list(_mapped_groups(weights, names)) or list(_fused_groups(weights, others))
    taken = {weight.key for group in groups for weight in group}
    groups += [(weight,) for weight in weights if weight.key not in taken]
    return [WeightGroup(group, _entries_of(group[0], names)) for group in groups]


def _entries_of(weight: Weight, names: Names) -> frozenset[int]:
    return frozenset(at for at, side in enumerate(names) if any(mentions(weight, name) is not None for name in side))


def _mapped_groups(weights: Sequence[Weight], names: Names) -> Iterator[tuple[Weight, ...]]:
    for side in names:
        groups: dict[object, list[Weight]] = defaultdict(list)
        for name in side if len(side) > 1 else ():
            for weight in weights:
                if (prefix := mentions(weight, name)) is not None and weight.shape:
                    groups[prefix, is_bias(weight), weight.shape[1:]].append(weight)
        yield from map(tuple, groups.values())


def _fused_groups(weights: Sequence[Weight], others: Sequence[Weight]) -> Iterator[tuple[Weight, ...]]:
    """Sibling layers of a shape that this side has too many of, which add up to one that the other has too many of."""
    own, theirs = (Counter(each.shape for each in side if len(each.shape) > 1) for side in (weights, others))
    spare, wanted = own - theirs, theirs - own
    siblings: dict[object, list[Weight]] = defaultdict(list)
    for weight in weights if wanted else ():
        if weight.shape in spare:
            siblings[parent_of(weight), weight.shape[1:]].append(weight)
    known = {plain_name(each.path) for each in others}
    biases_of: dict[int, list[Weight]] = defaultdict(list)
    for weight in filter(is_bias, weights):
        biases_of[weight.owner].append(weight)
    for family in siblings.values():
        while group := _group_in(family, spare, wanted, known):
            spare.subtract(each.shape for each in group)
            wanted[sum(each.shape[0] for each in group), *group[0].shape[1:]] -= 1
            family = [each for each in family if each not in group]
            yield group
            owners = [part.owner for part in group if part.in_library]
            biases = [each for owner in owners for each in biases_of[owner]]
            if len(biases) == len(group):
                yield tuple(biases)


def _group_in(
    family: list[Weight], spare: Counter[tuple[int, ...]], wanted: Counter[tuple[int, ...]], known: set[str]
) -> tuple[Weight, ...]:
    by_letter = [[each for each in family if letter in _words(each)][:1] for letter in "qkv"]
    named = [each for found in by_letter for each in found]
    rest = [each for each in family if plain_name(each.path) not in known]
    ends = list(accumulate((each.shape[0] for each in rest), initial=0))
    stops = {end: at for at, end in enumerate(ends)}
    lengths = sorted({shape[0] for shape in +wanted})
    runs = (rest[at : stops.get(start + length, at)] for at, start in enumerate(ends) for length in lengths)
    for group in chain((named, named[1:]), runs):
        shapes = Counter(each.shape for each in group)
        if len(group) > 1 and shapes <= spare and wanted[sum(each.shape[0] for each in group), *group[0].shape[1:]] > 0:
            return tuple(group)
    return ()


def _words(weight: Weight) -> frozenset[str]:
    """Of its layer's name."""
    name = weight.path.split(".")[-2:][0] if weight.in_library else weight.role
    return frozenset(_ATTENTION.get(word.lower(), word.lower()) for word in _WORD.findall(name))
