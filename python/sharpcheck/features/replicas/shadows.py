"""Finds the one-device gradient of a sharded table, however the program has written its backward.

The calls that lead from the shards to the gathered rows are repeated on shadow tensors, in a graph that no `detach`,
`no_grad` or custom function cuts. The gradient that arrives at the gathered rows is then sent down that graph.
"""

from dataclasses import dataclass, field
from typing import Any

import torch

from sharpcheck.engine.mapping.dataflow import dataflow_of
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.observers.observer import RunState
from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.inputs.geometry import like, memory_of
from sharpcheck.features.replicas.members import MemberParameter
from sharpcheck.features.replicas.operations import Operation
from sharpcheck.features.replicas.repeating import repeat
from sharpcheck.model import events

_LOOKUPS = (torch.nn.Embedding, torch.nn.EmbeddingBag, torch.nn.Sequential, torch.nn.Flatten)


@dataclass(frozen=True)
class _Shadow:
    """Of a whole storage, so that views need none of their own."""

    memory: torch.Tensor
    shards: frozenset[int]
    site: events.Site


@dataclass(eq=False)
class Gathered:
    """Rows that the rest of the model computes from."""

    twin: torch.Tensor
    shadow: torch.Tensor
    device: torch.device
    site: events.Site
    """Where they were put together."""
    made_from: frozenset[int]
    is_whole: bool
    """Every shard has gone into them."""
    handle: Any = None
    grads: list[torch.Tensor] = field(default_factory=list)
    is_relay: bool = False
    """It only passes on a gradient that has been counted further down."""


class Shadows:
    def __init__(self, shards: list[MemberParameter], width: int | None, run: RunState) -> None:
        """`width` is that of a whole row."""
        self._shards, self._width, self._twins, self._run = shards, width, run.twins, run
        self._leaves: dict[int, torch.Tensor] = {}
        self._shadows: dict[int, _Shadow] = {}
        self._made_from: dict[int, frozenset[int]] = {}
        self._results: dict[int, tuple[list[torch.Tensor], dict[int, _Shadow], frozenset[int]]] = {}
        self.gathered: dict[int, Gathered] = {}

    def reset(self) -> None:
        """The shards have changed."""
        for each in self.gathered.values():
            each.handle.remove()
        self._leaves, self._shadows, self._made_from, self.gathered = {}, {}, {}, {}

    def forget(self, freed: events.Freed) -> None:
        for storage in freed.storages:
            self._shadows.pop(storage, None)
        for tensor in freed.tensors:
            self._made_from.pop(tensor, None)

    def table_grads(self, rows: Gathered, grad: torch.Tensor) -> list[torch.Tensor]:
        """For each shard."""
        with torch.autograd.set_multithreading_enabled(False):
            found = torch.autograd.grad(
                rows.shadow, list(self._leaves.values()), grad, retain_graph=True, materialize_grads=True
            )
        grads = dict(zip(self._leaves, found, strict=True))
        return [
            closeness.cpu_copy(like(each.twin, grads[at])) if at in grads else torch.zeros_like(each.values())
            for at, each in enumerate(self._shards)
        ]

    def before(self, call: events.Call) -> None:
        """Before the twin's call, which may change its arguments."""
        dataflow, views = dataflow_of(call.site), events.tensor_views_in(call.arguments)
        if call.modes.inference or dataflow.is_autograd:
            return
        module = call.arguments[0] if call.arguments and isinstance(call.arguments[0], events.ModuleView) else None
        with torch.enable_grad():
            known = {view.id: shadow for view in views if (shadow := self._of(view)) is not None}
            if module is not None:
                if meaning_of(call.site).runs_module and not module.own and not self._look_up(call, module):
                    self._watch(call, views, known)
            elif known and (dataflow.moves_or_looks_up or (not self._watch(call, views, known) and dataflow.is_linear)):
                # Before the rows are gathered, they may be pooled, masked and added up.
                self._repeat(call, views, known)

    def after(self, call: events.Call, operation: Operation) -> None:
        results, written, shards = self._results.pop(call.id, ([], {}, frozenset()))
        for write in operation.writes:
            self._shadows.pop(write.target.storage, None)
        self._shadows |= written
        sources = [each for each in operation.inputs if each.storage in self._shadows]
        made_from = frozenset(each.id for each in sources).union(
            *(self._made_from.get(each.id, ()) for each in sources)
        )
        given = {each.storage for each in operation.inputs}
        site = operation.site
        if len(sources) == 1 and operation.dataflow.only_moves:
            site = self._shadows[sources[0].storage].site
        for view, result in zip(events.tensor_views_in(operation.result), results, strict=False):
            twin = self._twins.tensors.get(view.id)
            self._made_from[view.id] = made_from - {view.id}
            if view.storage not in given and twin is not None and result.requires_grad and twin.shape == result.shape:
                with torch.enable_grad():
                    memory = memory_of(twin).clone()
                    like(twin, memory).copy_(result)
                self._shadows[view.storage] = _Shadow(memory, shards, site)

    def _of(self, view: events.TensorView) -> _Shadow | None:
        for at, shard in enumerate(self._shards):
            if shard.weight.storage == view.storage:
                return self._of_shard(at)
        return self._shadows.get(view.storage) if view.id in self._twins.tensors else None

    def _of_shard(self, at: int) -> _Shadow:
        shard = self._shards[at]
        if at not in self._leaves:
            self._leaves[at] = memory_of(shard.twin).clone().requires_grad_()
        return _Shadow(self._leaves[at], frozenset([at]), shard.placed_at)

    def _look_up(self, call: events.Call, module: events.ModuleView) -> bool:
        layer = self._twins.objects.get(module.id)
        if layer is None or not all(isinstance(each, _LOOKUPS) for each in layer.modules()):
            return False
        named = dict(layer.named_parameters())
        found = [(at, name) for at, each in enumerate(self._shards) for name in named if named[name] is each.twin]
        if not found or any(each._forward_hooks or each._forward_pre_hooks for each in layer.modules()):
            return False
        at, name = found[0]
        weight = like(named[name], self._of_shard(at).memory).clone()
        given = tuple(self._twins.translate(call.arguments[1:]))
        try:
            self._results[call.id] = [torch.func.functional_call(layer, {name: weight}, given)], {}, frozenset([at])
        except (RuntimeError, IndexError, ValueError):
            return False
        return True

    def _watch(self, call: events.Call, views: list[events.TensorView], known: dict[int, _Shadow]) -> bool:
        """Rows count as gathered when they are whole, and something is computed from them."""
        meaning, is_linear = meaning_of(call.site), dataflow_of(call.site).is_linear
        if not call.modes.grad or not ("Tensor" in call.site.returns or meaning.runs_module):
            return False
        is_watching = False
        for view in views:
            shadow, twin = known.get(view.id), self._twins.tensors.get(view.id)
            if shadow is None or twin is None or not twin.requires_grad:
                continue
            # Rows of the full width that lack a shard were gathered wrongly, which is found once they are watched.
            are_rows = twin.shape[-1:] == (self._width,) and not isinstance(twin, torch.nn.Parameter)
            if (is_whole := len(shadow.shards) == len(self._shards)) or (are_rows and not is_linear):
                if view.id in self.gathered:
                    self.gathered[view.id].handle.remove()
                made_from = self._made_from.get(view.id, frozenset())
                rows = Gathered(
                    twin,
                    like(twin, shadow.memory),
                    self._run.twin_globals.home_of(view),
                    shadow.site,
                    made_from,
                    is_whole,
                )
                rows.handle = twin.register_hook(_appender(rows.grads))
                self.gathered[view.id], is_watching = rows, True
        return is_watching

    def _repeat(self, call: events.Call, views: list[events.TensorView], known: dict[int, _Shadow]) -> None:
        meaning, shards = meaning_of(call.site), frozenset[int]().union(*(each.shards for each in known.values()))
        twins = {view.id: self._twins.tensor(view) for view in views}
        tensors = {key: like(twin, known[key].memory) if key in known else twin.detach() for key, twin in twins.items()}
        written = {}
        if meaning.is_in_place or meaning.sets_elements:
            target, twin = views[0], twins[views[0].id]
            if not twin.is_floating_point() or any(each.weight.storage == target.storage for each in self._shards):
                return
            memory = (known[target.id].memory if target.id in known else memory_of(twin)).clone()
            tensors[target.id] = like(twin, memory)
            written[target.storage] = _Shadow(memory, shards, call.site)
        # Where it fails, the rows are lost, which leaves the update unchecked.
        if (results := repeat(call, tensors, self._run)) is not None:
            self._results[call.id] = results, written, shards


def _appender(grads: list[torch.Tensor]) -> Any:
    return lambda grad: None if grad is None else grads.append(grad.detach().clone())
