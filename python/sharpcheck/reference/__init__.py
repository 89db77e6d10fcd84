"""PyTorch's rules for moving a module and for clearing its grads, as functions over plain data.

Take a `Layout` of a module, ask what an operation should leave, and compare that with what it did leave:

    expected = after_move(layout_of(model, optimizer), device="cuda:1")
    model.to("cuda:1")
    assert not violations(expected, layout_of(model, optimizer))

This package needs torch, and nothing of .NET.
"""

from sharpcheck.reference.layout import Grad, Held, Layout, Placement, Slot, layout_of, layout_of_parameters
from sharpcheck.reference.rules import after_move, after_zero_grad
from sharpcheck.reference.violations import Aspect, Violation, violations

__all__ = [
    "Aspect",
    "Grad",
    "Held",
    "Layout",
    "Placement",
    "Slot",
    "Violation",
    "after_move",
    "after_zero_grad",
    "layout_of",
    "layout_of_parameters",
    "violations",
]
