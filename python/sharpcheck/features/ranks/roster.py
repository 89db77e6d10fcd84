"""Pairs a rank's parameters with those of the other ranks, and knows which make up one model."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import permutations

from sharpcheck.features.ranks.parameters import Rank, RankParameter
from sharpcheck.features.ranks.reports import Key
from sharpcheck.features.replicas.members import DeclaredMember, MemberParameter
from sharpcheck.features.replicas.operations import Operation, parameters_in
from sharpcheck.features.replicas.rounds import ReplicatedParameter
from sharpcheck.features.replicas.weights import TrackedWeight, WeightTracker
from sharpcheck.model import events


class Roster:
    """A parameter is counted from when it is first declared, sent or trained. So a rank may have spare models."""

    def __init__(self, weights: WeightTracker, rank: int, size: int) -> None:
        self._weights = weights
        self.ranks = [Rank(each) for each in range(size)]
        self.rank = self.ranks[rank]
        self._homes: dict[TrackedWeight, tuple[int, int, str]] = {}
        """The size and the id of the largest module that has held it, and its name there."""
        self._counts: Counter[tuple[str, tuple[int, ...]]] = Counter()
        self.by_weight: dict[TrackedWeight, RankParameter] = {}
        self.by_key: dict[Key, RankParameter] = {}
        self.left_out: set[TrackedWeight] = set()
        """Those that other rules cover."""
        self._sizes: dict[int, int] = {}
        """Of the largest tree that has held each module."""
        self.input_shape: tuple[int, ...] = ()
        self.same_batch = False

    def __iter__(self) -> Iterator[RankParameter]:
        return iter(self.by_key.values())

    def follow(self, operation: Operation) -> None:
        module = operation.result if isinstance(operation.result, events.ModuleView) else operation.module
        if module is not None and not (operation.runs_module and module.id in self._sizes):
            self.note_module(module)
        # The outermost module is the last to return.
        if operation.runs_module and operation.modes.grad and operation.inputs:
            self.input_shape = tuple(operation.inputs[0].data.shape)

    def forget(self, freed: events.Freed) -> None:
        for identity in freed.objects:
            self._sizes.pop(identity, None)
            self.rank.prefixes.pop(identity, None)
            self.rank.numbers.pop(identity, None)

    def note_module(self, module: events.ModuleView) -> None:
        named, parts = list(parameters_in(module)), list(events.modules_in(module))
        for path, part in parts:
            if self._sizes.get(part.id, 0) <= len(parts):
                self._sizes[part.id] = len(parts)
                self.rank.prefixes[part.id] = path
                self.rank.note_part(path, part, self._weights.twins)
        for name, view in named:
            if (weight := self._weights.of(view)) is not None and self._homes.get(weight, (0,))[0] < len(named):
                self._homes[weight] = len(named), module.id, name
                if weight in self.by_weight:
                    self.by_weight[weight].model = module.id

    def note_pooled(self, mixed: Iterable[ReplicatedParameter]) -> None:
        """The gradients of these have gone into one tensor that is too small to hold them side by side."""
        for one, other in permutations([each for each in mixed if isinstance(each, RankParameter)], 2):
            if one.key[:2] == other.key[:2] and one.local.weight.device != other.local.weight.device:
                one.is_pooled = True

    def enrol(self, weights: Iterable[TrackedWeight]) -> list[RankParameter]:
        chosen = [each for each in weights if each not in self.left_out]
        for weight in chosen:
            if weight not in self.by_weight and (twin := weight.twin()) is not None:
                _, model, name = self._homes.get(weight, (0, 0, ""))
                kind = name, tuple(weight.shape)
                key = (*kind, self._counts[kind])
                self._counts[kind] += 1
                site = weight.written_at
                names: dict[DeclaredMember, str] = dict.fromkeys(
                    self.ranks, name or f"the parameter from line {site.line}"
                )
                local = MemberParameter(weight, self._weights.twins, twin)
                parameter = RankParameter(
                    names, key=key, local=local, rank=self.rank, model=model, made_at=site, used_at=site
                )
                self.by_weight[weight] = self.by_key[key] = parameter
        return [self.by_weight[each] for each in chosen if each in self.by_weight]
