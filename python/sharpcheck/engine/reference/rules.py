"""What `Module.to` and `zero_grad` leave behind in PyTorch."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

import torch

from sharpcheck.engine.reference.layout import Layout, NewObject, Placement, Slot
from sharpcheck.model.errors import UsageError

# Among these, a parameter can take new data and stay the same object. XLA and meta tensors are of another kind.
_INTERCHANGEABLE = frozenset({"cpu", "cuda", "mps", "hip", "xpu", "hpu", "mtia"})


def after_move(layout: Layout, device: torch.device | str | None = None, dtype: torch.dtype | None = None) -> Layout:
    """The layout after `module.to(device, dtype)`.

    - Parameters, their grads, and all buffers, persistent or not, go to the device.
    - The dtype applies to floating-point and complex tensors alone.
    - Parameters and grads stay the same objects. So they stay leaves, stay tied, and stay known to their optimizer.
      The exception is a move to or from a device such as XLA or meta, which makes new ones.
    - A buffer that changes is a new object, so buffers that were tied are no longer.
    - Optimizer state stays where it was, with its old dtype.
    """
    if dtype is not None and not (dtype.is_floating_point or dtype.is_complex):
        raise UsageError(f"a module can only be converted to a floating-point or complex dtype, not {dtype}")
    target = None if device is None else _with_index(torch.device(device))
    made: defaultdict[Hashable, NewObject] = defaultdict(NewObject)

    def moved(placement: Placement) -> Placement:
        converts = dtype is not None and (placement.dtype.is_floating_point or placement.dtype.is_complex)
        return Placement(target or placement.device, dtype if converts and dtype is not None else placement.dtype)

    def move(slot: Slot) -> Slot:
        placement, attribute = moved(slot.placement), slot.attribute or slot.name
        if slot.kind != "parameter":
            if placement == slot.placement:
                return slot
            # A buffer is copied by an ordinary operation, which autograd records.
            requires_grad = slot.requires_grad and torch.is_grad_enabled()
            return replace(
                slot,
                identity=made[attribute],
                placement=placement,
                requires_grad=requires_grad,
                is_leaf=not requires_grad,
            )
        grad = slot.grad and replace(slot.grad, placement=moved(slot.grad.placement))
        types = {slot.placement.device.type, placement.device.type}
        is_interchangeable = len(types) == 1 or types <= _INTERCHANGEABLE
        if is_interchangeable and not torch.__future__.get_overwrite_module_params_on_conversion():
            return replace(slot, placement=placement, grad=grad)
        grad = grad and replace(grad, identity=NewObject(), is_zero=grad.is_zero and "meta" not in types)
        return replace(slot, identity=made[attribute], placement=placement, grad=grad)

    return replace(layout, slots=tuple(move(slot) for slot in layout.slots))


def after_zero_grad(layout: Layout, set_to_none: bool = True, optimizer: int | None = None) -> Layout:
    """The layout after `zero_grad(set_to_none)` on the module, or on the optimizer at that index in the layout.

    - With `set_to_none`, which is the default of both, grads become None. A step then skips those parameters.
    - Without it, each grad is filled with zeros in place, and a missing grad stays missing. A step then still applies
      momentum and weight decay.
    - An optimizer clears only the parameters that it holds. Its state is not touched.
    """
    if optimizer is not None and not 0 <= optimizer < len(layout.optimizers):
        raise UsageError(f"the layout has {len(layout.optimizers)} optimizers; pass optimizer {optimizer} to layout_of")
    held = None if optimizer is None else {entry.identity for entry in layout.optimizers[optimizer]}

    def clear(slot: Slot) -> Slot:
        if slot.grad is None or (held is not None and slot.identity not in held):
            return slot
        return replace(slot, grad=None if set_to_none else replace(slot.grad, is_zero=True))

    return replace(layout, slots=tuple(clear(slot) for slot in layout.slots))


def _with_index(device: torch.device) -> torch.device:
    """The device as a tensor on it would report it."""
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device
