"""Compares one of TorchVision's modules with its counterpart: the tensors that it has, and how they start."""

from typing import TypeAlias

import numpy
import torch

from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.numerics import as_array, ks_distance, ks_limit, sample_of
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registration import module_twin
from sharpcheck.engine.twins.registry import modules_in
from sharpcheck.engine.twins.vision import Counterpart, ProgramsLayer, own_draws
from sharpcheck.model import events
from sharpcheck.model.findings import Code

Tensors: TypeAlias = dict[str, torch.Tensor]

RESULT = "result"
_FALSE_ALARM_RATE = 1e-9
_VALUES_KEPT = 4


def check_made(comparison: Comparison, view: events.ModuleView, counterpart: Counterpart) -> None:
    twin, module = module_twin(view, comparison.twins), counterpart.module
    layers = dict(twin.named_modules(remove_duplicate=False))
    for path in [path for path, each in module.named_modules() if isinstance(each, ProgramsLayer) and path in layers]:
        theirs = notes_of(layers[path]).counterpart
        module.set_submodule(path, theirs.module if theirs else layers[path])
    shapes = [{name: list(each.shape) for name, each in side.state_dict().items()} for side in (twin, module)]
    for name in shapes[1] | shapes[0]:
        if shapes[0].get(name) != shapes[1].get(name):
            comparison.add(Draft(Code.MODEL_TENSORS, name, *(str(side.get(name, "missing")) for side in shapes)))
    if comparison.errors:
        return
    if getattr(module, "AuxLogits", None):
        # TorchVision's Inception holds the auxiliary head, and gives only the main result.
        vars(module)["aux_logits"], module._modules["AuxLogits"] = False, None
    counterpart.layers = repr(twin)
    if not counterpart.is_loaded:
        counterpart.starts = {name: _first_values(each) for name, each in twin.named_parameters()}
    notes_of(twin).counterpart, notes_of(twin).made_by = counterpart, comparison.site


def other_starts(twin: torch.nn.Module) -> list[Draft]:
    """At its first call. How a parameter started is of no account if the program has loaded or set it since."""
    notes = notes_of(twin)
    starts, notes.counterpart.starts = notes.counterpart.starts, {}
    kept = {
        name: each
        for name, each in twin.named_parameters()
        if name in starts and not each.is_meta and torch.equal(_first_values(each), starts[name].to(each.dtype))
    }
    if not kept:
        return []
    with own_draws():
        pytorch = dict(notes.counterpart.build().named_parameters())
    drafts = []
    for name in (name for name in kept if name in pytorch):
        found, usual = (numpy.sort(sample_of(as_array(each))) for each in (kept[name], pytorch[name]))
        if ks_distance(found, usual) > ks_limit(len(found), len(usual), _FALSE_ALARM_RATE):
            texts = (f"a mean of {each.mean():.3g} and a deviation of {each.std():.3g}" for each in (found, usual))
            drafts.append(Draft(Code.MODEL_START, name, *texts, rule="must have one distribution", at=notes.made_by))
    return drafts


def run_counterpart(twin: torch.nn.Module, buffers: Tensors, image: torch.Tensor) -> Tensors:
    """With the twin's parameters and modes. Gives the buffers afterwards and the `RESULT`, and changes no argument."""
    module = notes_of(twin).counterpart.module
    modes = {path: each.training for path, each in twin.named_modules(remove_duplicate=False)}
    for path, each in module.named_modules():
        each.training = modes.get(path, twin.training)
    own = {name for name, _ in (*module.named_parameters(), *module.named_buffers())}
    with torch.no_grad():
        buffers = {name: each.clone() for name, each in buffers.items() if name in own}
        parameters = {name: each for name, each in twin.named_parameters(remove_duplicate=False) if name in own}
        return {RESULT: torch.func.functional_call(module, {**parameters, **buffers}, image.clone()), **buffers}


def has_changed(twin: torch.nn.Module) -> bool:
    """Whether the program has set, added or hooked a layer, so that torchvision's model may not be the same one."""
    is_hooked = any(each._forward_hooks or each._forward_pre_hooks for each in modules_in(twin)[1:])
    return is_hooked or repr(twin) != notes_of(twin).counterpart.layers


def _first_values(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().flatten()[:_VALUES_KEPT].to("cpu", copy=True)
