"""Finds the twin of each tensor in an event, before the event is checked.

A recording leaves out the values that these twins have, and a replay takes them from the same twins. So what is paired
here is part of the trace format: a later release may pair more, and never less.
"""

from collections.abc import Iterator
from typing import TypeAlias

import torch

from sharpcheck.capture.trace.tensors import is_plain
from sharpcheck.engine.checks.tensors import is_superseded
from sharpcheck.engine.observers.observer import RunState
from sharpcheck.engine.twins import graph
from sharpcheck.engine.twins.coroutine import Finished, Paused
from sharpcheck.engine.twins.registry import Twins, tensors_in
from sharpcheck.model import events

Pair: TypeAlias = tuple[events.TensorView, torch.Tensor]
Candidate: TypeAlias = tuple[events.TensorView, object]


def pairs_in(event: object, run_state: RunState) -> dict[int, Pair]:
    """By the tensors' ids. Both of a pair are plain, and have one shape and one dtype."""
    if not isinstance(event, events.Call | events.Return | events.Enter | events.Exit):
        return {}
    shown = [getattr(event, name, None) for name in ("arguments", "result", "leaves", "optimizer")]
    pairs: dict[int, Pair] = {}
    for view, twin in _with_grads([*_known(shown, run_state.twins), *_made(event, run_state)]):
        if view.id in pairs or not (isinstance(twin, torch.Tensor) and is_plain(twin) and is_plain(view.data)):
            continue
        if (twin.shape, twin.dtype) == (view.data.shape, view.data.dtype):
            pairs[view.id] = view, twin
    return pairs


def _known(value: events.Value, twins: Twins) -> Iterator[Candidate]:
    for view in events.views_in(value):
        if isinstance(view, events.TensorView):
            twin = twins.tensors.get(view.id)
            if twin is not None and not is_superseded(view, twin):
                yield view, twin
        elif isinstance(view, events.ModuleView):
            yield from _known([view.parameters, view.buffers, view.children, view.fields], twins)
        elif isinstance(view, events.OptimizerView):
            states = getattr(twins.objects.get(view.id), "state", {})
            for parameter, state in view.held:
                yield from _known(parameter, twins)
                own = states.get(twins.tensors.get(getattr(parameter, "id", 0)), {})
                yield from ((each, own.get(key)) for key, each in state.items() if type(each) is events.TensorView)


def _made(event: events.Event, run_state: RunState) -> Iterator[Candidate]:
    """What the twin's call has just returned, or is passing to a callback."""
    check = run_state.open.get(event.call) if isinstance(event, events.Return | events.Enter) else None
    match event, check and check.twin_call and check.twin_call.state:
        case events.Return(result=shown), Finished(result=made):
            pass
        case events.Enter(arguments=shown), Paused(arguments=made):
            pass
        case _:
            return
    if views := events.tensor_views_in(shown):
        yield from zip(views, tensors_in(made), strict=False)


def _with_grads(candidates: list[Candidate]) -> Iterator[Candidate]:
    """Grads come first, since a backward may have replaced the twin that one is known by."""
    for view, twin in candidates:
        if view.grad is not None and isinstance(twin, torch.Tensor) and (graph.is_leaf(twin) or twin.retains_grad):
            yield view.grad, twin.grad
    yield from candidates
