"""Checks TorchSharp against the reference's rules for moves and for zero_grad."""

from typing import TypeAlias

import torch

from sharpcheck.engine import reference
from sharpcheck.engine.checks.comparison import Comparison, Draft, Topic, snapshot
from sharpcheck.engine.mapping import Effect
from sharpcheck.engine.mapping.modules import move_target
from sharpcheck.engine.reference import Aspect
from sharpcheck.engine.twins import registration
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import Twins, tensors_in
from sharpcheck.model import events
from sharpcheck.model.errors import SharpcheckError
from sharpcheck.model.findings import Code

_CODES = {
    Aspect.DEVICE: Code.STATE_DEVICE,
    Aspect.DTYPE: Code.DTYPE,
    Aspect.REQUIRES_GRAD: Code.AUTOGRAD,
    Aspect.LEAF: Code.AUTOGRAD,
    Aspect.TIES: Code.SHARING,
}
_TOPICS = {Aspect.DEVICE: Topic.DEVICE, Aspect.REQUIRES_GRAD: Topic.REQUIRES_GRAD, Aspect.LEAF: Topic.IS_LEAF}

Pairs: TypeAlias = dict[str, tuple[events.TensorView, torch.Tensor]]


def is_first_at(site: events.Site, twins: Twins) -> bool:
    """A loop's zero_grad is checked against the reference once. After that the twin is enough."""
    seen = notes_of(twins).last_seen
    is_first = site not in seen
    seen[site] = True
    return is_first


class Expectation:
    """What the reference says that a call should leave. It is made before the twin's call."""

    def __init__(self, call: Invocation, effect: Effect) -> None:
        self._twin = call.receiver if call.site.has_receiver else call["module"]
        self._is_move = effect is Effect.MOVE
        if self._is_move:
            self._layout = reference.after_move(self._twins_layout(), *move_target(call))
        else:
            set_to_none = call.get("set_to_none", True)
            self._layout = reference.after_zero_grad(self._twins_layout(), set_to_none)

    def check(self, comparison: Comparison, view: events.ModuleView | events.OptimizerView) -> None:
        if broken := reference.violations(self._layout, self._twins_layout()):
            raise SharpcheckError(f"PyTorch itself departs from sharpcheck.reference: {broken[0]}")
        pairs = self._pairs(comparison, view)
        for _, twin in pairs.values() if self._is_move else ():
            # Even where the tensor stays, TorchSharp may dispose the Parameter object that an optimizer holds.
            notes_of(twin).replaced_at = comparison.site
        expected = reference.Layout(tuple(slot for slot in self._layout.slots if slot.name in pairs))
        actual = reference.Layout(tuple(_slot(slot, pairs[slot.name][0]) for slot in expected.slots))
        for violation in reference.violations(expected, actual, same_objects=False):
            _report(comparison, violation, *pairs[violation.name])

    def _twins_layout(self) -> reference.Layout:
        if isinstance(self._twin, torch.nn.Module):
            return reference.layout_of(self._twin)
        return reference.layout_of_parameters((str(index), each) for index, each in enumerate(tensors_in(self._twin)))

    def _pairs(self, comparison: Comparison, root: events.ModuleView | events.OptimizerView) -> Pairs:
        twins, pairs = comparison.twins, {}
        if isinstance(root, events.OptimizerView):
            views = {
                id(twins.tensors.get(view.id)): view for view, _ in root.held if isinstance(view, events.TensorView)
            }
            held = enumerate(tensors_in(self._twin))
            return {str(index): (views[id(twin)], twin) for index, twin in held if id(twin) in views}
        for path, module, parts in registration.walk(root, twins):
            for name, view in (*parts.parameters.items(), *parts.buffers.items()):
                twin = registration.tensor_named(twins.objects[module.id], name)
                if isinstance(view, events.TensorView) and twin is not None:
                    pairs[path + name] = (view, twin)
        return pairs


def _slot(expected: reference.Slot, view: events.TensorView) -> reference.Slot:
    grad = view.grad if expected.kind == "parameter" else None
    return reference.Slot(
        expected.name,
        expected.kind,
        view.id,
        reference.Placement.of(view.data),
        view.requires_grad,
        view.is_leaf,
        reference.Grad.of(grad.data, grad.id) if grad else None,
    )


def _report(
    comparison: Comparison, violation: reference.Violation, view: events.TensorView, twin: torch.Tensor
) -> None:
    notes = notes_of(twin)
    name = notes.name or (f"parameter {violation.name}" if violation.name.isdigit() else violation.name)
    if violation.aspect is Aspect.CLEARING:
        is_harmless = "values" not in (violation.actual, violation.expected)
        if is_harmless and notes.grad_cause is not None:
            return
        code = Code.ZEROS_FOR_NONE if is_harmless else Code.GRAD_VALUE
    elif violation.of_grad and violation.aspect is Aspect.DEVICE:
        if notes.stranded_at is not None:
            return
        code = Code.GRAD_DEVICE
    else:
        code = _CODES[violation.aspect]
    subject, texts = f"{name}.grad" if violation.of_grad else name, [violation.actual, violation.expected]
    if code is Code.AUTOGRAD:
        texts = [f"{violation.aspect.value}={text}" for text in texts]
    draft = Draft(code, subject, *texts, twin=twin, cause=notes.cause, of_grad=violation.of_grad)
    draft.topic, draft.expected = _TOPICS.get(violation.aspect), violation.expected
    if code is Code.SHARING:
        comparison.warn(draft, "sharing")
        return
    sides = (view.grad.data if view.grad else None, twin.grad) if violation.of_grad else (view.data, twin)
    draft.values = (snapshot(sides[0]), snapshot(sides[1]))
    comparison.add(draft)
