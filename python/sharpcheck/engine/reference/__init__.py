"""The rules for moves, `zero_grad` and several devices, in plain PyTorch. Users import it as `sharpcheck.reference`."""

from sharpcheck.engine.reference.data_parallel import all_reduce_grads, data_parallel_step, replicate
from sharpcheck.engine.reference.layout import Grad, Held, Layout, Placement, Slot, layout_of, layout_of_parameters
from sharpcheck.engine.reference.reduction import Reduction, grad_shares, reduce_grads
from sharpcheck.engine.reference.rules import after_move, after_zero_grad
from sharpcheck.engine.reference.sharding import ShardedEmbedding
from sharpcheck.engine.reference.violations import Aspect, Violation, violations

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
