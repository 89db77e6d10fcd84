"""Finds the data, the modes and the buffers that went into a loss.

Each is noted on the node of the twin's graph where it comes in. So an evaluation, with no backward, leaves no trace.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, TypeVar

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.observers.observer import RunState
from sharpcheck.engine.twins import graph
from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.backward import BackwardPass
from sharpcheck.features.replicas.inputs import geometry
from sharpcheck.features.replicas.inputs.origins import Origins
from sharpcheck.features.replicas.inputs.records import Batch, BufferRead, Cut, Mode, Pass
from sharpcheck.features.replicas.losses import SCALED_AT, Node
from sharpcheck.features.replicas.members import DeclaredMember
from sharpcheck.features.replicas.operations import Operation
from sharpcheck.model import events

_KEY = "sharpcheck_inputs"

_REORDERING = ("Index", "Gather", "Flip", "Roll", "Sort", "Permute", "Transpose", "TBackward")

K = TypeVar("K")
_Place = tuple[DeclaredMember, int]


@dataclass
class _Inputs:
    batches: list[Batch] = field(default_factory=list)
    modes: dict[_Place, Mode] = field(default_factory=dict)
    buffers: dict[_Place, BufferRead] = field(default_factory=dict)


class PassTracker:
    def __init__(self, run: RunState, members: Callable[[], Iterable[DeclaredMember]]) -> None:
        self._twins, self._open, self._members = run.twins, run.open, members
        self.origins = Origins(run)
        self._used: list[Cut] = []
        self._set_at: dict[int, tuple[events.Site | None, int]] = {}
        """The last `train()` or `eval()` that reached each module."""
        self._asked: dict[_Place, Mode] = {}
        """The modes that the program's own code has read since the last call on a model's result."""
        self._reads = WeakIdKeyDictionary()
        """For a storage outside the graph, the buffers that it was computed from."""
        self._written_at: dict[_Place, events.Site] = {}
        self._syncs: Counter[int] = Counter()
        self._indexed: list[tuple[DeclaredMember, int]] = []
        self._buffers: Mapping[torch.UntypedStorage, _Place] = {}
        """Of those members, at those revisions."""

    def take_used(self) -> list[Cut]:
        """The parts that any model has run on, also to evaluate it."""
        used, self._used = self._used, []
        return used

    def follow(self, call: events.Call, operation: Operation) -> None:
        module, members = operation.module, list(self._members())
        revisions = [(each, each.revision) for each in members]
        if operation.dataflow.swaps_storage or revisions != self._indexed:
            self._indexed, self._buffers = revisions, _buffers_of(members)
        if module is not None and operation.meaning.sets_training_mode:
            self._set_at |= {each.id: (operation.site, call.id) for _, each in events.modules_in(module)}
        elif module is not None and operation.meaning.reads_training_mode and operation.modes.grad:
            self._asked |= self._modes(module, self._outermost(call), members, is_asked=True)
        if module is None or operation.runs_module:
            self._note_inputs(call, operation, members)
        self._note_buffer_writes(operation, members)
        self.origins.follow(call, operation)

    def passes(self, backward: BackwardPass, members: Sequence[DeclaredMember]) -> dict[DeclaredMember, Pass]:
        leaves = {id(local.twin): member for member in members for local in member.parameters.values()}
        return self.passes_by(backward, lambda node: leaves.get(id(getattr(node, "variable", None))), members)

    def passes_by(self, backward: BackwardPass, owner: Callable[[Node], K | None], keys: Iterable[K]) -> dict[K, Pass]:
        """Each has the batches that come in at or below the nodes which lead to its own alone."""
        nodes = _lowest_first([each.grad_fn for each in backward.root_twins if each.grad_fn is not None])
        below: dict[Node, frozenset[K]] = {}
        for node in nodes:
            own = owner(node)
            below[node] = frozenset([own] if own else []).union(*(below[each] for each in _children(node)))
        above: dict[Node, frozenset[K]] = {}
        found = {member: _Inputs() for member in keys}
        for node in reversed(nodes):
            owners = below[node] or above.get(node, frozenset())
            for child in _children(node):
                above[child] = above.get(child, frozenset()) | owners
            if (inputs := node.metadata.get(_KEY)) is None:
                continue
            self._used += (cut for each in inputs.batches for cut in each.cuts)
            for member in owners if len(owners) == 1 else ():
                found[member].batches += inputs.batches
            for batch in inputs.batches if len(owners) > 1 else ():
                for member, rows in _gathered(node, below, len(batch.starts)):
                    found[member].batches.append(batch.part(rows))
            for each in found.values():
                each.modes |= inputs.modes
                each.buffers |= inputs.buffers
        return {
            member: Pass(
                tuple(sorted(inputs.batches, key=lambda batch: batch.call)),
                {at: mode for (whose, at), mode in inputs.modes.items() if whose is member},
                {at: read for (whose, at), read in inputs.buffers.items() if whose is member},
            )
            for member, inputs in found.items()
        }

    def _note_inputs(self, call: events.Call, operation: Operation, members: list[DeclaredMember]) -> None:
        given, module = self._twins_of(operation.inputs), operation.module
        results = self._twins_of([*operation.outputs, *(each.target for each in operation.writes)])
        if operation.meaning.runs_autograd or not results:
            return
        weights = [each for each in given if isinstance(each, nn.Parameter)]
        data = [each for each in given if graph.is_leaf(each) and not isinstance(each, nn.Parameter)]
        buffers = self._buffers
        reads: dict[_Place, BufferRead] = {}
        for twin in [] if operation.dataflow.normalizes_batch else data:
            reads |= self._reads.get(twin.untyped_storage(), {})
            if (place := buffers.get(twin.untyped_storage())) is not None:
                reads[place] = self._read(place, operation.site)
        data = [each for each in data if each.dim() and each.untyped_storage() not in buffers]
        nodes: list[Node] = [each.grad_fn for each in results if not graph.is_leaf(each)]
        if nodes or weights or module is not None:
            # One of the devices' parts counts only once a backward follows.
            cuts = (cut for each in data for cut in self.origins.cuts(each))
            self._used += (each for each in cuts if not (nodes and each.is_shared_out))
        if not nodes:
            for storage in (each.untyped_storage() for each in results if reads):
                if storage not in buffers:
                    self._reads[storage] = reads
            return
        if results[0].numel() == 1 and (operation.dataflow.divides or operation.dataflow.multiplies):
            nodes[0].metadata[SCALED_AT] = operation.site
        # A result of the model has data below it, which a transposed weight has not.
        below: list[Node] = [each.grad_fn for each in given if not graph.is_leaf(each)]
        meets_result = any(_KEY in each.metadata for each in below)
        is_label = meets_result and (module is None or "Loss" in module.type)
        site = self._outermost(call)
        # An own module's inputs have been seen inside it.
        batches = [
            self.origins.batch(each, site, call.id, is_label) for each in data if module is None or not module.own
        ]
        modes, self._asked = self._asked | (self._modes(module, site, members) if module else {}), {}
        for node in dict.fromkeys(nodes) if batches or modes or reads or meets_result or module else ():
            inputs = node.metadata.setdefault(_KEY, _Inputs())
            inputs.batches += batches
            inputs.modes |= modes
            inputs.buffers |= reads

    def _outermost(self, call: events.Call) -> events.Site:
        """The call of the model, for one in its forward."""
        while call.parent in self._open and meaning_of((outer := self._open[call.parent].call).site).runs_module:
            call = outer
        return call.site

    def _modes(
        self, module: events.ModuleView, site: events.Site, members: list[DeclaredMember], is_asked: bool = False
    ) -> dict[_Place, Mode]:
        found = {}
        for member in (each for each in members if module.id in each.prefixes):
            for part in [module] if is_asked else _run_with(module):
                if part.training is not None and (is_asked or _depends_on_mode(self._twins.objects.get(part.id))):
                    name = f"{member.prefixes.get(part.id, '').rstrip('.')} ({part.type})".lstrip()
                    at = member.numbers.get(part.id, -1)
                    found[member, at] = Mode(site, name, part.training, *self._set_at.get(part.id, (None, 0)))
        return found

    def _read(self, place: _Place, site: events.Site) -> BufferRead:
        name, twin = list(place[0].buffers.items())[place[1]]
        values = closeness.cpu_copy(twin).numpy()
        return BufferRead(site, name, values, self._written_at.get(place), self._syncs[place[1]])

    def _note_buffer_writes(self, operation: Operation, members: list[DeclaredMember]) -> None:
        module, buffers = operation.module, self._buffers
        views = [each.target for each in operation.writes]
        if module is not None and operation.meaning.loads_weights:
            views = events.tensor_views_in([each.buffers for _, each in events.modules_in(module)])
        elif module is not None and not operation.runs_module:
            views = events.tensor_views_in(operation.arguments)
        for place in filter(None, (buffers.get(each.untyped_storage()) for each in self._twins_of(views))):
            member, at = place
            self._written_at[place] = operation.site
            name, own = list(member.buffers.items())[at]
            others = [each.buffers[name] for each in members if each is not member and name in each.buffers]
            self._syncs[at] += any(closeness.within(*map(closeness.cpu_copy, (own, each))) for each in others)

    def _twins_of(self, views: list[events.TensorView]) -> list[torch.Tensor]:
        twins = (self._twins.tensors.get(each.id) for each in views)
        return [each for each in twins if each is not None and geometry.is_plain(each)]


def _buffers_of(members: list[DeclaredMember]) -> dict[torch.UntypedStorage, _Place]:
    return {
        twin.untyped_storage(): (member, at)
        for member in members
        for at, twin in enumerate(member.buffers.values())
        if geometry.is_plain(twin)
    }


def _run_with(module: events.ModuleView) -> Iterator[events.ModuleView]:
    """The modules that run with no call of the program's."""
    if not module.own:
        yield module
        for child in module.children.values():
            yield from _run_with(child)


def _depends_on_mode(layer: Any) -> bool:
    if not isinstance(layer, nn.Module) or isinstance(layer, nn.Sequential):
        return False
    return any(
        getattr(each, "track_running_stats", False)
        or isinstance(each, nn.RReLU)
        or (isinstance(each, nn.modules.dropout._DropoutNd) and each.p > 0)
        or (isinstance(each, nn.RNNBase) and each.num_layers > 1 and each.dropout > 0)
        or (isinstance(each, nn.MultiheadAttention) and each.dropout > 0)
        for each in layer.modules()
    )


def _gathered(node: Node, below: dict[Node, frozenset[K]], count: int) -> Iterator[tuple[K, slice]]:
    """Where a loss is over the outputs of all replicas, the rows that are each one's."""
    while not node.name().startswith("CatBackward"):
        if len(children := _children(node)) != 1 or node.name().startswith(_REORDERING):
            return
        [node] = children
    parts = [(below[child], child._input_metadata[at].shape[0]) for child, at in node.next_functions if child]
    if node._saved_dim == 0 and sum(size for _, size in parts) == count and all(len(own) == 1 for own, _ in parts):
        for ([member], size), end in zip(parts, accumulate(size for _, size in parts), strict=True):
            yield from [(member, slice(end - size, end))] if size else []


def _children(node: Node) -> list[Node]:
    return [child for child, _ in node.next_functions if child is not None]


def _lowest_first(roots: list[Node]) -> list[Node]:
    done: dict[Node, None] = {}
    pending = list(roots)
    while pending:
        if unseen := [each for each in _children(pending[-1]) if each not in done]:
            pending += unseen
        else:
            done[pending.pop()] = None
    return list(done)
