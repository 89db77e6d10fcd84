"""Gives an optimizer or a scheduler that only PyTorch refuses a twin all the same, so that its steps are checked."""

from collections import Counter

import torch

from sharpcheck.engine.checks import wording
from sharpcheck.engine.mapping.convention import made_by
from sharpcheck.engine.mapping.optimizers import class_named
from sharpcheck.engine.mapping.twin_call import TwinCall
from sharpcheck.engine.twins import options
from sharpcheck.engine.twins.coroutine import Finished
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import tensors_in
from sharpcheck.model import events


def for_optimizer(call: Invocation, view: events.OptimizerView) -> list[str]:
    """The twin is put together past PyTorch's checks, from what C# holds. Returns notes for the finding."""
    if isinstance(call.receiver, torch.optim.Optimizer):
        twin, groups = call.receiver, [*call.receiver.param_groups, call.inputs[1]]
    else:
        twin = class_named(made_by(call.site))([torch.zeros(1, device="cpu", requires_grad=True)])
        twin.defaults |= {"foreach": False} if "foreach" in twin.defaults else {}
        twin.state.clear()
        given = call.inputs[1]
        groups = given if len(given) == len(view.groups) and isinstance(given[0], dict) else [{"params": given}]
    twin.param_groups = [twin.defaults | group | {"params": tensors_in(group["params"])} for group in groups]
    for group_view, group in options.shown_groups(view, twin):
        for name, value in group_view.options.items():
            if value is not None and options.read(group, name) is not None:
                options.write(group, name, value)
    call.twins.objects[view.id] = twin
    return _notes(twin)


def for_scheduler(refused: TwinCall, view: events.ObjectView) -> None:
    """PyTorch resumes a schedule once each group has a first rate."""
    call = refused.invocation
    for optimizer in [each for each in call.inputs if isinstance(each, torch.optim.Optimizer)]:
        for group in optimizer.param_groups:
            group.setdefault("initial_lr", group["lr"])
    again = TwinCall(refused.rule, call)
    if isinstance(again.state, Finished):
        call.twins.objects[view.id] = again.state.result
    else:
        again.abandon("PyTorch refuses it")


def _notes(twin: torch.optim.Optimizer) -> list[str]:
    """PyTorch's messages do not say which parameters they mean."""
    held = {id(each): each for each in tensors_in(twin)}
    groups = Counter(key for group in twin.param_groups for key in {id(each) for each in group["params"]})
    faults = {
        "In more than one group": [each for key, each in held.items() if groups[key] > 1],
        "Not a leaf": [each for each in held.values() if not each.is_leaf],
    }
    return [f"{fault}: {wording.names(list(map(_name, found)))}." for fault, found in faults.items() if found]


def _name(parameter: torch.Tensor) -> str:
    notes = notes_of(parameter)
    return notes.name or notes.origin
