"""What PyTorch does in a move and in `zero_grad`, and training on several devices that equals training on one.

The rules for moves and `zero_grad` are functions over plain data. Take a `Layout` of a module, ask what an operation
should leave, and compare that with what it did leave:

    expected = after_move(layout_of(model, optimizer), device="cuda:1")
    model.to("cuda:1")
    assert not violations(expected, layout_of(model, optimizer))

`replicate`, `data_parallel_step` and `ShardedEmbedding` train real modules.

This package needs torch, and nothing of .NET.
"""

from sharpcheck.engine.reference import *  # noqa: F403
