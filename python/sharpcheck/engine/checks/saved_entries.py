"""Follows tensors that the program takes from a state dict, which are live in TorchSharp and detached in PyTorch.

That is a warning, and the tag follows the data. It becomes an error if a gradient flows back through the tensor.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import Twins, tensors_in
from sharpcheck.model import events
from sharpcheck.model.findings import Code

_TAG = "from a state dict"


@contextmanager
def detached(call: events.Call, places: list[int], twins: Twins) -> Iterator[events.Call]:
    """The call, with its state dict entries standing for detached twins while the arguments are translated."""
    arguments, lent = list(call.arguments), []
    for at in places:
        view = arguments[at]
        if isinstance(view, events.TensorView) and view.is_parameter and view.requires_grad:
            entry = twins.tensors[-view.id] = twins.tensor(view).detach()
            notes_of(entry).standing.add(_TAG)
            notes_of(entry).name = notes_of(twins.tensor(view)).name
            arguments[at] = replace(view, id=-view.id)
            lent.append(-view.id)
    try:
        yield replace(call, arguments=arguments) if lent else call
    finally:
        for identity in lent:
            twins.tensors.pop(identity, None)


def is_tagged(twin: torch.Tensor) -> bool:
    return _TAG in notes_of(twin).standing


def follow(comparison: Comparison, view: events.TensorView, twin: torch.Tensor) -> None:
    """Pass the tag on to a result through which C# could send a gradient."""
    if view.is_leaf:
        return
    plain = [each for each in comparison.inputs if not isinstance(each, torch.nn.Module)]
    if (source := next(filter(is_tagged, tensors_in(plain)), None)) is None:
        return
    if notes_of(source).cause is None:
        subject = notes_of(source).name or "the entry"
        comparison.add(Draft(Code.STATE_DICT_GRAD, subject, "requires_grad=True", "requires_grad=False"))
    notes_of(twin).standing.add(_TAG)
    notes_of(twin).cause = notes_of(source).cause or comparison.site
