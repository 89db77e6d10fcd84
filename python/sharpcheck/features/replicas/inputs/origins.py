"""Follows each element of the program's data back to its place in a source: a tensor that was loaded or drawn.

Every storage has a second one of the same layout, with those places. So views need no following, a call that selects
elements is repeated on the places, and a call that computes passes them on.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy
import torch
from torch.utils.weak import WeakIdKeyDictionary

from sharpcheck.engine.mapping.data import Loader
from sharpcheck.engine.mapping.dataflow import dataflow_of
from sharpcheck.engine.observers.observer import RunState
from sharpcheck.engine.twins import graph
from sharpcheck.features.replicas import closeness, repeating
from sharpcheck.features.replicas.inputs import geometry
from sharpcheck.features.replicas.inputs.records import Batch, Cut, Handling, Kind, Source
from sharpcheck.features.replicas.operations import Operation
from sharpcheck.model import events

_LONGEST_TRAIL = 12
_MOST_HASHED = 1 << 20
_DISTINCTIVE_WIDTH = 3


@dataclass(eq=False)
class _Root:
    kind: Kind
    age: int
    shape: torch.Size
    strides: tuple[int, ...]
    is_shuffled: bool = False
    source: Source | None = None
    """Its values are read when they are first used, since a program may fill it piece by piece."""


@dataclass(frozen=True)
class _Origin:
    """Of a storage."""

    root: _Root
    element_size: int
    places: torch.Tensor | None = None
    """None for the root's own storage."""
    is_looked_up: bool = False
    is_shuffled: bool = False
    is_generated: bool = False
    """The root only chooses among a few prototypes."""


@dataclass(frozen=True)
class _Whole:
    root: _Root
    digest: int
    size: int
    is_shuffled: bool


@dataclass(frozen=True)
class _Trail:
    """Of a tensor."""

    cuts: tuple[tuple[events.Site, _Whole, Sequence[int]], ...] = ()
    history: tuple[Handling, ...] = ()


class Origins:
    """It works on the twins, and holds none of them."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._origins, self._trails = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        self._not_data = WeakIdKeyDictionary()
        """The storages of gradients, and of what is made of them."""
        self._ages = count(1)
        self._counting = torch.arange(0, dtype=torch.int32, device="cpu")

    def follow(self, call: events.Call, operation: Operation) -> None:
        handling = Handling((os.getpid(), call.id), operation.site)
        with torch.inference_mode(False), torch.no_grad():
            if operation.meaning.reads_grad or operation.meaning.runs_autograd:
                self._ignore(self._twins_of(events.tensor_views_in(operation.result)))
            elif operation.meaning.collates:
                self._collate(operation, handling)
            elif operation.module is None or operation.runs_module:
                self._follow(call, operation, handling)

    def forget(self, twin: torch.Tensor) -> None:
        """It has been given values from elsewhere."""
        self._origins.pop(twin.untyped_storage(), None)
        self._trails.pop(twin, None)
        self._trails.pop(twin.untyped_storage(), None)

    def batch(self, twin: torch.Tensor, site: events.Site, call: int = 0, is_label: bool = False) -> Batch:
        with torch.inference_mode(False), torch.no_grad():
            source, origin, places = self._source(twin), self._origin(twin), self._places(twin)
            rows = closeness.cpu_copy(twin).numpy().reshape(geometry.rows_of(twin), -1)
        root, starts = origin.root, geometry.starts(places).numpy().astype(numpy.int64)
        is_varied = rows.shape[1] >= _DISTINCTIVE_WIDTH and (rows != rows.round()).any(1).all()
        return Batch(
            site,
            (os.getpid(), call),
            is_label,
            twin.is_floating_point(),
            self._is_whole(twin),
            origin.is_looked_up,
            twin.numel(),
            replace(source, kind="generated") if origin.is_generated else source,
            starts,
            starts // max(root.strides[0], 1),
            geometry.axes(places, root.shape, root.strides),
            numpy.array([zlib.crc32(row.tobytes()) for row in rows], dtype=numpy.int64),
            bool(is_varied),
            self.cuts(twin),
            self._trail(twin).history,
        )

    def cuts(self, twin: torch.Tensor) -> tuple[Cut, ...]:
        if not (cuts := self._trail(twin).cuts):
            return ()
        self._source(twin)
        return tuple(
            Cut(
                site,
                hash((whole.root.source.digest, whole.digest)),
                whole.size,
                rows,
                whole.is_shuffled,
                dataflow_of(site).shares_out,
            )
            for site, whole, rows in cuts
            if whole.root.source is not None
        )

    def _follow(self, call: events.Call, operation: Operation, handling: Handling) -> None:
        given = self._twins_of(operation.inputs)
        targets = self._twins_of([each.target for each in operation.writes])
        results = [each for each in self._twins_of(operation.outputs) if graph.is_leaf(each)] + targets
        if not results:
            return
        if any(each.untyped_storage() in self._not_data for each in given):
            self._ignore(results)
            return
        if not operation.dataflow.only_moves:
            given = [each for each in given if not isinstance(each, torch.nn.Parameter)]
        for result in results:
            if any(result is each for each in targets):
                self._write(call, operation, result, given, handling)
            elif base := [each for each in given if each.untyped_storage() is result.untyped_storage()]:
                self._view(base[0], result, handling)
            elif operation.dataflow.selects and given:
                self._select(call, operation, result, given, handling)
            elif operation.dataflow.joins and given:
                self._join(call, operation, result, given, handling)
            elif operation.dataflow.only_moves and len(given) == 1 and given[0].numel() == result.numel():
                self._derive(result, given[0], self._places(given[0]).reshape(result.shape), handling)
            else:
                self._compute(operation, result, given, handling)

    def _view(self, base: torch.Tensor, result: torch.Tensor, handling: Handling) -> None:
        if not graph.is_leaf(base) and base.untyped_storage() not in self._origins:
            # What a model has made, such as a GAN's fakes or a recurrent state, is no sample.
            self._begin(base, "drawn", handling)
        trail = self._trail(base)
        for dim, rows in geometry.cuts_between(base, result):
            trail = self._cut(trail, handling.site, base, dim, rows)
        share = result.numel() / base.numel()
        self._trails[result] = _after(trail, replace(handling, share=share))

    def _select(
        self, call: events.Call, operation: Operation, result: torch.Tensor, given: list[torch.Tensor], step: Handling
    ) -> None:
        table, *indices = given
        index = indices[0] if len(indices) == 1 and indices[0].dtype in (torch.int32, torch.int64) else None
        if index is not None and result.numel() > table.numel() and result.shape[: index.dim()] == index.shape:
            # The table has prototypes, and it is the indices that are the samples.
            chosen = self._places(index).reshape(*index.shape, *[1] * (result.dim() - index.dim()))
            self._derive(result, index, chosen.expand(result.shape), step, is_generated=True)
            return
        places = self._repeated(call, {id(table): self._places(table)})
        if places is None or places.shape != result.shape:
            self._begin(result, "loaded", step)
            return
        is_shuffled = index is not None and result.numel() == table.numel()
        self._derive(result, table, places, step, is_looked_up=bool(indices), is_shuffled=is_shuffled)
        if index is None or is_shuffled:
            return
        own, theirs, rows = self._trail(table), self._trail(index), geometry.as_range(index)
        history = [*own.history, *theirs.history, step]
        if theirs.cuts:
            self._source(index)
            own = replace(own, cuts=(*own.cuts, *theirs.cuts))
        else:
            # The call that made the indices has picked the rows.
            history[len(own.history)] = replace(history[len(own.history)], share=result.numel() / table.numel())
            if rows is not None and result.shape[1:] == table.shape[1:]:
                own = self._cut(own, history[len(own.history)].site, table, 0, rows)
        self._trails[result] = replace(own, history=tuple(history[-_LONGEST_TRAIL:]))

    def _join(
        self, call: events.Call, operation: Operation, result: torch.Tensor, given: list[torch.Tensor], step: Handling
    ) -> None:
        places = None
        if self._are_parts_of_one(given):
            places = self._repeated(call, {id(each): self._places(each) for each in given})
        if places is None or places.shape != result.shape:
            # Features may be put side by side.
            beside = [
                each
                for each in given
                if each.dim() == result.dim() and geometry.rows_of(each) == geometry.rows_of(result)
            ]
            self._compute(operation, result, beside, step)
        else:
            self._derive(result, given[0], places, step)
            self._join_cuts(result, given)

    def _collate(self, operation: Operation, handling: Handling) -> None:
        owner, indices, samples = operation.arguments
        loader = self._run.twins.objects.get(owner.id)
        results = self._twins_of(events.tensor_views_in(operation.result))
        if samples:
            given = self._twins_of(events.tensor_views_in(samples))
            for at, result in enumerate(results):
                parts = given[at :: len(results)]
                if self._are_parts_of_one(parts) and all((len(parts), *each.shape) == result.shape for each in parts):
                    places = torch.stack([self._places(each) for each in parts])
                    self._derive(result, parts[0], places, handling, is_looked_up=True)
                    self._trails[result] = _Trail(history=(handling,))
                else:
                    self._begin(result, "loaded", handling)
        elif isinstance(loader, Loader) and isinstance(indices, events.Numbers):
            for table, result in zip(getattr(loader.loader.dataset, "tensors", ()), results, strict=False):
                if geometry.is_plain(table) and (len(indices.data), *table.shape[1:]) == result.shape:
                    self._derive(result, table, self._places(table)[indices.data.cpu()], handling, is_looked_up=True)

    def _compute(self, operation: Operation, result: torch.Tensor, given: list[torch.Tensor], step: Handling) -> None:
        """Each element, or else each row, is taken to come from that of the argument which has the samples."""
        varied = [each for each in given if not self._source(each).is_constant]
        alike = [each for each in varied if each.shape == result.shape]
        by_row = [each for each in varied if geometry.rows_of(each) == geometry.rows_of(result)]
        main = None if operation.dataflow.reorders else self._main(alike or by_row)
        if main is not None:
            places = self._places(main)
            self._derive(result, main, places if alike else geometry.spread(places, result.shape), step)
            return
        kinds = {self._origin(each).root.kind for each in given}
        kind: Kind = kinds.pop() if len(kinds) == 1 else "generated" if operation.dataflow.generates else "loaded"
        self._begin(result, "drawn" if operation.dataflow.draws else kind, step, operation.dataflow.shuffles)

    def _main(self, given: list[torch.Tensor]) -> torch.Tensor | None:
        """The one that has the samples, beside noise and formulas. None where samples are mixed with others."""

        def is_formula(twin: torch.Tensor) -> bool:
            origin = self._origin(twin)
            return (origin.is_generated or origin.root.kind == "generated") and self._is_whole(twin)

        def seniority(twin: torch.Tensor) -> tuple[bool, int]:
            return self._is_whole(twin), self._origin(twin).root.age

        given = sorted([each for each in given if not is_formula(each)] or given, key=seniority)
        for other in given[1:]:
            root, first = self._origin(other).root, given[0]
            if root is not self._origin(first).root:
                if root.kind != "drawn":
                    return None
            elif not torch.equal(*(geometry.starts(self._places(each)) for each in (first, other))):
                return None
        return given[0] if given else None

    def _write(
        self, call: events.Call, operation: Operation, target: torch.Tensor, given: list[torch.Tensor], step: Handling
    ) -> None:
        dataflow, origin = operation.dataflow, self._origin(target)
        values = [each for each in given[1:] if each.is_floating_point() == target.is_floating_point()][-1:]
        covers = target.numel() == geometry.storage_size(target)
        if not (dataflow.overwrites or dataflow.puts):
            if covers:
                self._compute(operation, target, given, step)
        elif covers and dataflow.overwrites:
            self._compute(operation, target, given[1:], step)
        elif values and not self._is_whole(values[0]) and geometry.storage_size(target) <= _MOST_HASHED:
            self._put(call, target, values[0], step)
        elif origin.places is None or values:
            self._origins[target.untyped_storage()] = self._new_origin(target, "loaded")

    def _put(self, call: events.Call, target: torch.Tensor, value: torch.Tensor, step: Handling) -> None:
        """A batch is filled piece by piece. Until it is full, the rest counts as one more copy of its first element."""
        own, theirs, places = self._origin(target), self._origin(value), self._places(value)
        self._source(value)
        if own.root is theirs.root and own.places is not None:
            memory = own.places.clone()
        else:
            memory = places.reshape(-1)[:1].repeat(geometry.storage_size(target))
        stand_ins = {id(target): geometry.like(target, memory), id(value): places}
        is_put = self._repeated(call, stand_ins, memory) is not None
        filled = _Origin(theirs.root, target.element_size(), memory, is_looked_up=True)
        self._origins[target.untyped_storage()] = filled if is_put else self._new_origin(target, "loaded")
        self._trails[target] = _Trail(history=(*self._trail(value).history[-_LONGEST_TRAIL:], step))

    def _derive(
        self, result: torch.Tensor, source: torch.Tensor, places: torch.Tensor, handling: Handling, **marks: bool
    ) -> None:
        self._source(source)
        origin, size = self._origin(source), geometry.storage_size(result)
        if size < result.numel():
            # It is expanded, and has no room for the places.
            self._begin(result, "loaded", handling)
            return
        if places.stride() == result.stride() and not result.storage_offset() and size == result.numel():
            memory = places.as_strided((size,), (1,))
        else:
            memory = torch.zeros(size, dtype=torch.int32, device="cpu")
            geometry.like(result, memory).copy_(places)
        marked: dict[str, Any] = {name: True for name, is_set in marks.items() if is_set}
        origin = replace(origin, element_size=result.element_size(), places=memory, **marked)
        self._origins[result.untyped_storage()] = origin
        self._trails[result] = self._trails[result.untyped_storage()] = _after(self._trail(source), handling)

    def _begin(self, result: torch.Tensor, kind: Kind, handling: Handling, is_shuffled: bool = False) -> None:
        origin = self._new_origin(result, kind, next(self._ages))
        self._origins[result.untyped_storage()] = replace(origin, is_shuffled=is_shuffled)
        self._trails[result] = _Trail(history=(handling,))

    def _new_origin(self, twin: torch.Tensor, kind: Kind, age: int = 0) -> _Origin:
        whole = geometry.whole_of(twin)
        return _Origin(_Root(kind, age, whole.shape, whole.stride()), twin.element_size())

    def _cut(self, trail: _Trail, site: events.Site, base: torch.Tensor, dim: int, rows: Sequence[int]) -> _Trail:
        origin = self._origin(base)
        digest = zlib.crc32(geometry.corner(self._places(base)).numpy().tobytes(), hash((dim, *base.shape)) % 2**32)
        whole = _Whole(origin.root, digest, base.size(dim), origin.is_shuffled and self._is_whole(base))
        return replace(trail, cuts=(*trail.cuts[-_LONGEST_TRAIL:], (site, whole, rows)))

    def _join_cuts(self, result: torch.Tensor, parts: list[torch.Tensor]) -> None:
        trail, lasts = self._trail(result), [cut for each in parts for cut in self._trail(each).cuts[-1:]]
        cuts = trail.cuts[:-1]
        if len(lasts) == len(parts) and len({whole for _, whole, _ in lasts}) == 1:
            cuts = (*cuts, (*lasts[0][:2], [row for *_, rows in lasts for row in rows]))
        self._trails[result] = replace(trail, cuts=cuts)

    def _origin(self, twin: torch.Tensor) -> _Origin:
        origin: _Origin | None = self._origins.get(twin.untyped_storage())
        if origin is not None and origin.element_size == twin.element_size():
            size = geometry.storage_size(twin)
            if size == (origin.root.shape.numel() if origin.places is None else len(origin.places)):
                return origin
        origin = self._origins[twin.untyped_storage()] = self._new_origin(twin, "loaded")
        return origin

    def _source(self, twin: torch.Tensor) -> Source:
        root = self._origin(twin).root
        if root.source is None:
            memory = geometry.memory_of(twin)
            values = closeness.cpu_copy(memory[:: len(memory) // _MOST_HASHED | 1]).numpy()
            is_constant = bool((values == values[0]).all())
            root.source = Source(zlib.crc32(values.tobytes()), root.kind, tuple(root.shape), is_constant)
        return root.source

    def _places(self, twin: torch.Tensor) -> torch.Tensor:
        memory = self._origin(twin).places
        if memory is None:
            if len(self._counting) < (size := geometry.storage_size(twin)):
                self._counting = torch.arange(size, dtype=torch.int32, device="cpu")
            memory = self._counting
        return geometry.like(twin, memory)

    def _trail(self, twin: torch.Tensor) -> _Trail:
        """A parameter is a new twin on the storage of the tensor that it was made from."""
        trail: _Trail = self._trails.get(twin) or self._trails.get(twin.untyped_storage(), _Trail())
        return trail

    def _is_whole(self, twin: torch.Tensor) -> bool:
        shape = self._origin(twin).root.shape
        return not self._trail(twin).cuts and (twin.numel() == shape.numel() or geometry.rows_of(twin) == shape[0])

    def _are_parts_of_one(self, twins: list[torch.Tensor]) -> bool:
        return len({self._origin(each).root for each in twins}) == 1 and not any(map(self._is_whole, twins))

    def _repeated(
        self, call: events.Call, places: dict[int, torch.Tensor], otherwise: torch.Tensor | None = None
    ) -> torch.Tensor | None:
        """`places` stand in for the twins with those ids."""
        twins = {view.id: self._run.twins.tensors.get(view.id) for view in events.tensor_views_in(call.arguments)}
        tensors = {
            key: places[id(twin)] if id(twin) in places else twin.cpu()
            for key, twin in twins.items()
            if twin is not None
        }
        results = repeating.repeat(call, tensors, self._run) if len(tensors) == len(twins) else None
        found = None if results is None else next(iter(results), otherwise)
        return found if found is not None and found.dtype is torch.int32 else None

    def _twins_of(self, views: list[events.TensorView]) -> list[torch.Tensor]:
        twins = (self._run.twins.tensors.get(each.id) for each in views)
        return [each for each in twins if each is not None and geometry.is_plain(each)]

    def _ignore(self, twins: list[torch.Tensor]) -> None:
        for twin in twins:
            self._not_data[twin.untyped_storage()] = True


def _after(trail: _Trail, handling: Handling) -> _Trail:
    return replace(trail, history=(*trail.history[-_LONGEST_TRAIL:], handling))
