"""Finds the warning that led to an error. One that merely stands for the same object is no cause."""

from collections.abc import Iterator

import torch

from sharpcheck.engine.checks import saved_entries
from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.mapping.meanings import Meaning, meaning_of
from sharpcheck.engine.twins.notes import Cause, notes_of
from sharpcheck.engine.twins.registration import ProgramModule
from sharpcheck.engine.twins.registry import modules_in, tensors_in
from sharpcheck.model import events
from sharpcheck.model.findings import Code

_THROWS = (Code.ONLY_TORCHSHARP_THROWS, Code.ONLY_PYTORCH_THROWS)
_OWNERS = (torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)


def cause_of(comparison: Comparison, arguments: list[events.Value], is_move: bool) -> Cause | None:
    """Of the call's errors."""
    receiver = comparison.inputs[0] if comparison.site.receiver_type and comparison.inputs else None
    if meaning_of(comparison.site).runs_module and receiver is not None and (made_by := notes_of(receiver).made_by):
        return Cause(comparison.errors[0].code, made_by)
    for error in comparison.errors:
        for owner in _owners(comparison, error):
            for cause in notes_of(owner).causes.values():
                if _explains(cause, owner, error, meaning_of(comparison.site), is_move):
                    return cause
    return _among_tensors(comparison, arguments)


def _owners(comparison: Comparison, error: Draft) -> Iterator[object]:
    for given in (*comparison.inputs, error.twin):
        if isinstance(given, _OWNERS):
            yield from modules_in(given) if isinstance(given, torch.nn.Module) else (given,)


def _explains(cause: Cause, owner: object, error: Draft, call: Meaning, is_move: bool) -> bool:
    if not isinstance(owner, torch.nn.Module):
        return _explains_in_optimizer(cause, error, call)
    if call.runs_module or call.runs_module_with_indices:
        # The program's own forward is compared call by call, and uses its fields whether they are registered or not.
        if isinstance(owner, ProgramModule | torch.nn.ModuleList | torch.nn.ModuleDict):
            return False
        is_about_values = error.code in (Code.RESULT_VALUE, Code.STATE_VALUE)
        return cause.code is not Code.TRAINING_MODE or (is_about_values and _depends_on_mode(owner))
    if cause.code is not Code.REGISTRATION:
        return call.property_name == ("training" if cause.code is Code.TRAINING_MODE else cause.subject)
    if not isinstance(error.twin, torch.Tensor):
        return not is_move
    path = error.result_path[-1] if error.result_path else error.key or error.subject
    is_named = f".{cause.subject}." in f".{path}."
    return is_named or any(error.twin is each for each in tensors_in(cause.part))


def _explains_in_optimizer(cause: Cause, error: Draft, call: Meaning) -> bool:
    if cause.code is Code.OPTIMIZER_PARAMETERS:
        return error.code is not Code.SCHEDULE
    if error.code is Code.SCHEDULE:
        return cause.code is Code.DEFAULT_ARGUMENT or cause.subject == error.subject
    if error.code in _THROWS:
        return cause.code is not Code.DEFAULT_ARGUMENT
    is_of_another = error.code is Code.UPDATE and cause.part is not None and cause.part is not error.twin
    return not call.clears_grads and not is_of_another


def _depends_on_mode(module: torch.nn.Module) -> bool:
    return "training" in type(module).forward.__code__.co_names


def _among_tensors(comparison: Comparison, arguments: list[events.Value]) -> Cause | None:
    """Tensors that differ are errors themselves. Equal ones can still be listed or tracked differently."""
    is_given_a_listing = any(isinstance(each, events.Listing) for each in arguments)
    is_refused = any(each.code is Code.ONLY_PYTORCH_THROWS for each in comparison.errors)
    for tensor in tensors_in([each for each in comparison.inputs if not isinstance(each, _OWNERS)]):
        notes = notes_of(tensor)
        if notes.mislisted and (is_given_a_listing or is_refused):
            return notes.mislisted
        if notes.cause and saved_entries.is_tagged(tensor):
            return Cause(Code.STATE_DICT_GRAD, notes.cause)
    return None
