"""Checks a call that has no twin. The twins are given what such calls make, so a fault in one would pass unseen."""

from typing import Any

import torch

from sharpcheck.engine.checks import batches, tensors, throws, values
from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.mapping.plumbing import expected_of
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.platform import Platform
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.model import events
from sharpcheck.model.findings import Code

# How TorchSharp refuses a scope or a tensor that the program has disposed, or what a scope cannot hold.
_MISUSES = ("ObjectDisposedException", "InvalidOperationException")


def check(comparison: Comparison, event: events.Plumbing, platform: Platform) -> None:
    if event.site.type == "Assignment":
        _note_assignment(comparison.twins, event)
        return
    if event.site.type.endswith(".DataLoader"):
        batches.check_step(comparison, event)
        return
    if "DisposeScope" in event.site.member:
        _check_scope(comparison, event)
        return
    try:
        expected = expected_of(event)
    except Unmapped:
        return
    if isinstance(event.result, events.ObjectView):
        # The host could not read it, and has said why.
        return
    if event.error is not None:
        if not _is_missing_device(expected, platform):
            comparison.add(throws.only_in_csharp(event.error))
    elif isinstance(expected, torch.Tensor):
        _check_elements(
            comparison, event.arguments[1] if meaning_of(event.site).fills_array else event.result, expected
        )
    elif (csharp := _shown(event.result)) != (pytorch := _shown(expected)):
        is_element = meaning_of(event.site).advances
        comparison.add(Draft(Code.RESULT_VALUE, "result", csharp, "no more elements" if is_element else pytorch))


def _note_assignment(twins: Twins, event: events.Plumbing) -> None:
    """One of the program's modules has been given a tensor, or the module with this id."""
    match event.arguments:
        case [events.TensorView(id=identity)] if identity in twins.tensors:
            notes_of(twins.tensors[identity]).assigned_at = event.site
        case [int(identity)] if isinstance(twins.objects.get(identity), torch.nn.Module):
            notes_of(twins.objects[identity]).assigned_at = event.site


def _check_scope(comparison: Comparison, event: events.Plumbing) -> None:
    """It is reported only if it threw or had no effect. Of each argument, the event tells whether it is null."""
    if event.error is None:
        subject = "each new tensor" if meaning_of(event.site).disposes else "the tensor"
        comparison.add(Draft(Code.DISPOSED, subject, "in the scope that it should leave", "a tensor"))
    elif event.error.type not in _MISUSES and not any(each is True for each in event.arguments):
        comparison.add(throws.only_in_csharp(event.error))


def _is_missing_device(expected: Any, platform: Platform) -> bool:
    """TorchSharp looks for a device when it is named, and PyTorch when it is used."""
    kind = expected.type if isinstance(expected, torch.device) else "cpu"
    return kind != "cpu" and not (kind == "cuda" and platform.has_gpus and torch.cuda.is_available())


def _check_elements(comparison: Comparison, read: events.Value, expected: torch.Tensor) -> None:
    if read is None:
        comparison.add(Draft(Code.RESULT_VALUE, "result", "no more elements", _shown(expected.item())))
        return
    if isinstance(read, events.Numbers):
        data = read.data
    else:
        data = torch.tensor(complex(*read) if isinstance(read, tuple) else read, dtype=expected.dtype, device="cpu")
    view = events.TensorView(0, 0, data, False, True, None)
    # A copy, since what is within rounding is written over it.
    twin = expected if values.same_bits(data, expected) else expected.clone()
    if draft := tensors.difference("result", tensors.Role.RESULT, view, twin):
        comparison.add(draft)


def _shown(value: Any) -> str:
    """Two values are the same if they are shown alike."""
    if isinstance(value, events.TensorView):
        return f"tensor {value.id}"
    return str(value) if isinstance(value, str | torch.device) else repr(value)
