"""Follows a rank's shard through the collectives, to the whole rows that the rest of the model computes from."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field, replace

import torch

from sharpcheck.engine.mapping.dataflow import dataflow_of
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.members import MemberParameter
from sharpcheck.features.replicas.operations import Operation, parameters_in
from sharpcheck.features.replicas.rows import Table, WrongRow
from sharpcheck.model import events

_MOST_IDS = 64
_INTEGERS = (torch.int32, torch.int64)


@dataclass(frozen=True, eq=False)
class Route:
    looked_up_at: events.Site
    gathered_at: events.Site | None = None
    """The collective that has brought in the other shards."""
    ids: torch.Tensor | None = None
    """Those whose rows it was last found to have, with one line for each row."""
    wrong: WrongRow | None = None
    index: _Ids | None = None
    """What this rank has asked its shard for."""
    cause: events.Site | None = None
    """The call that has made the mask, or a wrong index."""


@dataclass(eq=False)
class WholeRows:
    twin: torch.Tensor
    values: torch.Tensor
    route: Route
    grads: list[torch.Tensor] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class _Ids:
    values: torch.Tensor
    computed_at: events.Site | None
    """The first call that has computed them from other integers, as a shard's own indices are."""


class RowTracker:
    """Nothing says which tensor holds the ids, so any recent one will do that explains the rows."""

    def __init__(self, shard: MemberParameter, rank: int, twins: Twins) -> None:
        self._shard, self._rank, self._twins = shard, rank, twins
        self._routes: dict[int, Route] = {}
        self._ids: deque[_Ids] = deque(maxlen=_MOST_IDS)
        self._computed: dict[int, events.Site] = {}
        self._masks: dict[int, events.Site] = {}
        self.gathered: dict[int, WholeRows] = {}
        self.tables: list[Table] = []
        """The whole table, in each layout that the lookups have not ruled out."""

    def route_of(self, view: events.TensorView, site: events.Site) -> Route | None:
        return Route(site) if view.storage == self._shard.weight.storage else self._routes.get(view.storage)

    def receive(self, views: list[events.TensorView], site: events.Site) -> None:
        self._note_ids(views)
        if (route := self.route_of(views[0], site)) is not None:
            self._pass_on(replace(route, gathered_at=site, ids=None, wrong=None), views[len(views) > 1 :])

    def forget(self, freed: events.Freed) -> None:
        for storage in freed.storages:
            for known in (self._routes, self._computed, self._masks):
                known.pop(storage, None)

    def ids_of(self, rows: WholeRows) -> torch.Tensor | None:
        """They may be some of the rows that were found to be right, in any order."""
        known, table = rows.route.ids, self.tables[0]
        if known is None or rows.values.numel() % table.width:
            return None
        values = rows.values.reshape(-1, table.width)
        keys, order = _directions(table.rows(known).sum(1)).sort()
        nearest = torch.bucketize(_directions(closeness.cpu_copy(values)), (keys[1:] + keys[:-1]) / 2)
        for ids in (known, known[order[nearest]]):
            if len(ids) == len(values) and table.wrong_row(ids, values) is None:
                return ids
        return None

    def before(self, call: events.Call) -> None:
        """Before the twin's call, which may change the rows."""
        views = events.tensor_views_in(call.arguments)
        if not call.modes.grad or not ("Tensor" in call.site.returns or meaning_of(call.site).runs_module):
            return
        if self._keeps_rows(call.site, call.arguments, views):
            return
        for view in views:
            route, twin = self._routes.get(view.storage), self._twins.tensors.get(view.id)
            if route and route.gathered_at and twin is not None and twin.requires_grad and view.id not in self.gathered:
                rows = self.gathered[view.id] = WholeRows(twin, twin.detach().clone(), route)
                twin.register_hook(lambda grad, grads=rows.grads: grads.append(closeness.cpu_copy(grad)))

    def follow(self, operation: Operation) -> None:
        module, given = operation.module, operation.inputs
        results = [*operation.outputs, *(each.target for each in operation.writes)]
        sources = [each for each in given if not each.data.is_floating_point()]
        computed_at, mask_at = (
            next(filter(None, (known.get(each.storage) for each in sources)), None)
            for known in (self._computed, self._masks)
        )
        computed_at = computed_at or (None if operation.dataflow.moves_or_looks_up else operation.site)
        for each in results if sources else ():
            if each.data.dtype is torch.bool:
                self._masks[each.storage] = mask_at or operation.site
            elif computed_at is not None:
                self._computed[each.storage] = computed_at
        self._note_ids([*given, *results])
        if operation.runs_module and module is not None and not module.own:
            is_lookup = all(not each.data.is_floating_point() for each in given)
            given = [view for _, view in parameters_in(module)] if is_lookup else []
        elif not self._keeps_rows(operation.site, operation.arguments, given):
            return
        if routes := [route for each in given if (route := self.route_of(each, operation.site))]:
            route = next((each for each in routes if each.gathered_at), routes[0])
            if route.index is None and (indices := [each for each in sources if each.data.dtype in _INTEGERS]):
                ids = _Ids(indices[0].data.to("cpu", copy=True), self._computed.get(indices[0].storage))
                route = replace(route, index=ids)
            self._pass_on(replace(route, cause=route.cause or mask_at), results)

    def _pass_on(self, route: Route, views: list[events.TensorView]) -> None:
        for view in views:
            if view.storage != self._shard.weight.storage and view.data.is_floating_point():
                self._routes[view.storage] = self._checked(route, view.data) if route.gathered_at else route

    def _checked(self, route: Route, rows: torch.Tensor) -> Route:
        fitting = [each for each in reversed(self._ids) if self.tables and self.tables[0].fits(each.values, rows)]
        for ids in (each.values for each in sorted(fitting, key=lambda each: each.computed_at is not None)):
            if right := [each for each in self.tables if each.wrong_row(ids, rows) is None]:
                self.tables = right
                return replace(route, ids=ids.reshape(rows.numel() // right[0].width, -1), wrong=None)
        given = next((each.values for each in fitting if each.computed_at is None), None)
        if route.ids is not None or given is None:
            return route
        table, index, given = self.tables[0], route.index, given.flatten()
        if index is not None and index.values.numel() == len(given):
            owners, local = table.place_of(given)
            is_off = index.values.flatten() != (given if table.dim else local)
            if is_off[(owners == self._rank) | bool(table.dim)].any():
                route = replace(route, cause=index.computed_at)
        return replace(route, wrong=table.wrong_row(given.view(rows.numel() // table.width, -1), rows))

    def _keeps_rows(self, site: events.Site, arguments: list[events.Value], views: list[events.TensorView]) -> bool:
        """They may be moved, masked, scaled and added up, but not mixed with anything else."""
        dataflow, first = dataflow_of(site), arguments[0] if arguments else None
        if isinstance(first, events.ModuleView):
            return first.own or not meaning_of(site).runs_module
        if dataflow.is_autograd or dataflow.reads_only_first or dataflow.reads_no_values:
            return True
        others = [each.data for each in views if each.data.is_floating_point() and not self.route_of(each, site)]
        if dataflow.multiplies and dataflow.adjusts:
            return all(not each.dim() or each.size(-1) == 1 for each in others)
        is_plain = dataflow.overwrites or dataflow.puts or not any(each.any() for each in others)
        return (dataflow.moves_or_looks_up or dataflow.is_linear) and is_plain

    def _note_ids(self, views: list[events.TensorView]) -> None:
        for view, data in ((each, each.data) for each in views):
            if data.dtype in _INTEGERS and data.layout is torch.strided and data.numel():
                ids = data.to("cpu", torch.int64, copy=True)
                if not (self._ids and torch.equal(self._ids[-1].values, ids)):
                    self._ids.append(_Ids(ids, self._computed.get(view.storage)))


def _directions(rows: torch.Tensor) -> torch.Tensor:
    """A number for each row, which does not depend on its scale."""
    weights = torch.arange(1, rows.size(1) + 1, dtype=torch.float64, device="cpu").sin()
    return torch.nn.functional.normalize(rows.double()) @ weights
