"""Makes one of the program's calls once more, on other tensors."""

import torch

from sharpcheck.engine.mapping import TABLE
from sharpcheck.engine.observers.observer import RunState
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.registry import Twins, tensors_in
from sharpcheck.model import events


def repeat(call: events.Call, tensors: dict[int, torch.Tensor], run: RunState) -> list[torch.Tensor] | None:
    """`tensors` are by the ids of those that they stand in for. None if it fails."""
    substitutes = Twins()
    substitutes.objects, substitutes.tensors = run.twins.objects, tensors
    try:
        invocation = Invocation(call.as_written(), substitutes, run.twin_globals)
        return tensors_in(TABLE.find(call.site, None, None).run(invocation))
    except (Unmapped, RuntimeError, IndexError, ValueError, TypeError):
        return None
