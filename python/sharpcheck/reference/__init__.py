"""What PyTorch does in a move and in `zero_grad`, and training on several devices that equals training on one.

The rules for moves and `zero_grad` are functions over plain data. Take a `Layout` of a module, ask what an operation
should leave, and compare that with what it did leave:

    expected = after_move(layout_of(model, optimizer), device="cuda:1")
    model.to("cuda:1")
    assert not violations(expected, layout_of(model, optimizer))

`replicate`, `data_parallel_step` and `ShardedEmbedding` train real modules.

This package needs torch, and nothing of .NET.
"""

from sharpcheck.reference.data_parallel import all_reduce_grads, data_parallel_step, replicate
from sharpcheck.reference.layout import Grad, Held, Layout, Placement, Slot, layout_of, layout_of_parameters
from sharpcheck.reference.reduction import Reduction, grad_shares, reduce_grads
from sharpcheck.reference.rules import after_move, after_zero_grad
from sharpcheck.reference.sharding import ShardedEmbedding
from sharpcheck.reference.violations import Aspect, Violation, violations

__all__ = [
    "Aspect",
    "Grad",
    "Held",
    "Layout",
    "Placement",
    "Reduction",
    "ShardedEmbedding",
    "Slot",
    "Violation",
    "after_move",
    "after_zero_grad",
    "all_reduce_grads",
    "data_parallel_step",
    "grad_shares",
    "layout_of",
    "layout_of_parameters",
    "reduce_grads",
    "replicate",
    "violations",
]
