"""Follows ids to the shards, and the rows from there until they are found to be the whole table's.

Nothing says which tensor holds the ids. So it is any from which the indices of all the lookups were computed.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from sharpcheck.engine.twins.registry import Twins
from sharpcheck.features.replicas.drafts import DeviceDraft, draft_of
from sharpcheck.features.replicas.members import MemberParameter
from sharpcheck.features.replicas.operations import Operation, parameters_in
from sharpcheck.features.replicas.rows import Table, WrongRow
from sharpcheck.model import events
from sharpcheck.model.findings import Code

_MOST_IDS = 1 << 22
_MOST_ANCESTORS = 12
_ADVICE = (
    "Subtract each shard's first row from the ids, and keep its result only for the ids that it holds. "
    "SharpCheck.Training.ShardedEmbedding is a table that is split for you."
)


@dataclass(frozen=True, eq=False)
class _Ids:
    values: torch.Tensor
    computed_at: events.Site | None
    """None if they were only moved here."""
    ancestors: tuple[_Ids, ...] = ()


@dataclass(frozen=True, eq=False)
class _Lookup:
    site: events.Site
    shards: frozenset[int]
    index: _Ids | None

    @property
    def lineage(self) -> tuple[_Ids, ...]:
        return () if self.index is None else (*self.index.ancestors, self.index)


@dataclass(frozen=True)
class _Rows:
    """What is known of a storage that has values of the shards."""

    shards: frozenset[int]
    site: events.Site
    lookups: tuple[_Lookup, ...] = ()
    mask_at: events.Site | None = None
    is_altered: bool = False
    """Something else has been added to them, or they have been projected."""
    fault: DeviceDraft | None = None


class Lookups:
    def __init__(self, shards: Sequence[MemberParameter], name: str, dim: int, twins: Twins) -> None:
        self._shards, self._name, self._dim, self._twins = shards, name, dim, twins
        self.is_interleaved: bool | None = None
        """None unless the shards were seen to be cut from a table."""
        self._ids: dict[int, _Ids] = {}
        self._masks: dict[int, events.Site] = {}
        self._read: deque[_Ids] = deque(maxlen=_MOST_ANCESTORS)
        """Ids that the program has read, perhaps to deal them out in C#."""
        self._rows: dict[int, _Rows] = {}
        self.faults: list[DeviceDraft] = []
        self.unfollowed: events.Site | None = None

    def forget(self, freed: events.Freed) -> None:
        for tensor in freed.tensors:
            self._ids.pop(tensor, None)
            self._masks.pop(tensor, None)
        for storage in freed.storages:
            self._rows.pop(storage, None)

    def follow(self, operation: Operation) -> None:
        if operation.dataflow.is_autograd or (operation.module is not None and not operation.runs_module):
            return
        if operation.meaning.reads_as_type:
            self._read += filter(None, map(self._ids_of, operation.inputs))
        results = [*operation.outputs, *(each.target for each in operation.writes)]
        self._follow_rows(operation, [each for each in results if each.data.is_floating_point()])
        self._follow_ids(operation, results)

    def _follow_ids(self, operation: Operation, results: list[events.TensorView]) -> None:
        given = operation.inputs[:1] if operation.dataflow.selects else operation.inputs
        sources = list(filter(None, map(self._ids_of, given)))
        ancestors = tuple(dict.fromkeys(one for each in sources for one in (*each.ancestors, each)))[-_MOST_ANCESTORS:]
        mask_at = next((self._masks[each.id] for each in operation.inputs if each.id in self._masks), None)
        for view in results:
            self._ids.pop(view.id, None)
            if (ids := self._ids_of(view)) is not None:
                own = None if operation.dataflow.only_moves or not sources else operation.site
                self._ids[view.id] = _Ids(ids.values, own, ancestors)
            elif view.storage not in self._rows and (mask_at or view.data.dtype is torch.bool):
                self._masks[view.id] = mask_at or operation.site

    def _follow_rows(self, operation: Operation, results: list[events.TensorView]) -> None:
        dataflow, module, given = operation.dataflow, operation.module, operation.inputs
        held = [] if module is None or module.own else [view for _, view in parameters_in(module)]
        known = {each: rows for each in (*given, *held) if (rows := self._rows_of(each, operation.site))}
        if not known or not results or (module is not None and module.own):
            return
        sources = list(known.values())
        rows = _Rows(
            frozenset[int]().union(*(each.shards for each in sources)),
            sources[0].site if len(sources) == 1 and dataflow.only_moves and sources[0].lookups else operation.site,
            tuple(dict.fromkeys(one for each in sources for one in each.lookups)),
            next(
                filter(None, [*(each.mask_at for each in sources), *(self._masks.get(each.id) for each in given)]), None
            ),
            any(each.is_altered for each in sources),
            next(filter(None, (each.fault for each in sources)), None),
        )
        index = next(filter(None, map(self._ids_of, given)), None)
        has_others = len(given) < 2 or any(
            each.data.is_sparse or each.data.any() for each in given if each not in known
        )
        is_lookup = module is not None or dataflow.moves_or_looks_up
        if not rows.lookups and is_lookup and (index or results[0].data.numel() < next(iter(known)).data.numel()):
            rows = replace(rows, lookups=(_Lookup(operation.site, rows.shards, index),))
        elif not (dataflow.moves_or_looks_up or dataflow.is_linear or (dataflow.subtracts and not has_others)):
            for view, each in known.items() if operation.modes.grad else ():
                self._conclude(view, each, results)
            return
        elif dataflow.projects or (dataflow.adds and has_others):
            rows = replace(rows, is_altered=True)
        for view in (each for each in results if not any(one.weight.storage == each.storage for one in self._shards)):
            checked = self._checked(view, rows) if len(rows.shards) == len(self._shards) and rows.lookups else rows
            self._rows.pop(view.storage, None)
            if checked is not None:
                self._rows[view.storage] = checked

    def _conclude(self, view: events.TensorView, rows: _Rows, results: list[events.TensorView]) -> None:
        """Something is computed from them. That may be only a figure for a log, until a backward reaches it."""
        if not rows.lookups or (checked := self._checked(view, rows)) is None:
            return

        def reached(_: object) -> None:
            if checked.fault is not None:
                self.faults.append(checked.fault)
            elif not self._dim:
                self.unfollowed = rows.site

        for each in results:
            if (twin := self._twins.tensors.get(each.id)) is not None and twin.grad_fn is not None:
                twin.grad_fn.register_prehook(reached)
            else:
                self._rows[each.storage] = replace(checked, is_altered=True)

    def _checked(self, view: events.TensorView, rows: _Rows) -> _Rows | None:
        """None if they are right."""
        twin, indices = self._twins.tensors.get(view.id), [each.index for each in rows.lookups if each.index]
        if self._dim and all(torch.equal(each.values, indices[0].values) for each in indices):
            return None
        tables = [Table([each.twin for each in self._shards], self._dim)]
        if self.is_interleaved is not False and tables[0].can_interleave:
            tables = [*([] if self.is_interleaved else tables), replace(tables[0], is_interleaved=True)]
        if twin is None or rows.is_altered:
            return rows
        fitting = [each for one in rows.lookups for each in one.lineage if tables[0].fits(each.values, twin)]
        sure = [each for each in dict.fromkeys(fitting) if self._are_the_ids(each, rows.lookups, tables[0])]
        for one in sure or [*fitting, *(each for each in self._read if tables[0].fits(each.values, twin))]:
            if any(table.wrong_row(one.values, twin) is None for table in tables):
                return None
        if rows.fault is not None or not sure:
            return rows
        ids = sure[-1].values
        # The layout is the one that explains the lookups.
        table = min(tables, key=lambda each: len(_misdirected(rows, ids, each)))
        wrong = table.wrong_row(ids, twin)
        assert wrong is not None
        return replace(rows, fault=self._draft(rows, ids, table, wrong))

    def _are_the_ids(self, ids: _Ids, lookups: Sequence[_Lookup], table: Table) -> bool:
        """All the lookups come from them, and they are not a shard's own indices."""

        def is_same(other: _Ids | None) -> bool:
            return other is not None and torch.equal(other.values.flatten(), ids.values.flatten())

        if ids.values.min() < 0 or ids.values.max() >= table.length or all(is_same(each.index) for each in lookups):
            return False
        return bool(self._dim) or all(any(map(is_same, each.lineage)) for each in lookups)

    def _draft(self, rows: _Rows, ids: torch.Tensor, table: Table, wrong: WrongRow) -> DeviceDraft:
        cause = next(iter(_misdirected(rows, ids, table)), rows.mask_at or rows.lookups[0].site)
        owner = 0 if self._dim else int(table.place_of(torch.tensor([wrong.id], device="cpu"))[0])
        message = (
            f"the gathered rows are not those of {{parameter}}: for id {wrong.id}, {rows.site.title} gives {wrong.what}"
        )
        draft = draft_of(Code.GATHERED_ROWS, self._name, self._shards[owner].weight.device, wrong.has, wrong.should)
        return replace(draft, at=rows.site, message=message, cause=cause, notes=(_ADVICE,))

    def _rows_of(self, view: events.TensorView, site: events.Site) -> _Rows | None:
        for at, shard in enumerate(self._shards):
            if shard.weight.storage == view.storage:
                is_part = view.data.numel() < shard.twin.numel()
                return _Rows(frozenset([at]), site, (_Lookup(site, frozenset([at]), None),) if is_part else ())
        return self._rows.get(view.storage)

    def _ids_of(self, view: events.TensorView) -> _Ids | None:
        data = view.data
        are_ids = data.dtype in (torch.int32, torch.int64) and data.layout is torch.strided and not data.is_meta
        if view.id not in self._ids and are_ids and 0 < data.numel() <= _MOST_IDS:
            self._ids[view.id] = _Ids(data.to("cpu", torch.int64, copy=True), None)
        return self._ids.get(view.id)


def _misdirected(rows: _Rows, ids: torch.Tensor, table: Table) -> list[events.Site]:
    """For each lookup that asks a shard for other rows than it has for these ids, the call that led it astray."""
    ids = ids.flatten()
    owners, local = table.place_of(ids)
    found = []
    for lookup in (each for each in rows.lookups if len(each.shards) == 1):
        is_own, astray = owners == min(lookup.shards), list[events.Site]()
        should = ids if table.dim else local[is_own]
        for each in lookup.lineage:
            has = each.values.flatten()
            is_right = torch.equal(has[is_own] if len(has) == len(ids) and not table.dim else has, should)
            if is_right or torch.equal(has, ids):
                astray = []
            elif each.computed_at:
                astray.append(each.computed_at)
            if each is lookup.index and not is_right:
                found.append(next(iter(astray), lookup.site))
    return found
