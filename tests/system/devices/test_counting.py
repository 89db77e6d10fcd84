import gc

import pytest
import torch

GPU = torch.device("cuda", 5)


@pytest.fixture
def added():
    gc.collect()
    before = torch.cuda.memory_allocated(GPU)
    torch.cuda.reset_peak_memory_stats(GPU)
    return lambda ask=torch.cuda.memory_allocated: ask(GPU) - before


def test_memory_is_counted_in_blocks_until_it_is_freed(added):
    elsewhere = torch.cuda.memory_allocated(4)
    made = torch.ones(1000, device=GPU)
    result, view = made.exp(), made[:10]
    assert (added(), torch.cuda.memory_allocated(4)) == (2 * 4096, elsewhere)

    del made, result
    assert added() == 4096
    del view
    assert (added(), added(torch.cuda.max_memory_allocated)) == (0, 2 * 4096)


def test_what_a_kernel_resizes_or_a_graph_saves_is_counted(added):
    out, leaf = torch.empty(0, device=GPU), torch.ones(1024, device=GPU, requires_grad=True)
    torch.exp(leaf.detach(), out=out)
    loss = leaf.exp().sum()
    assert added() == 3 * 4096 + 512

    del loss
    assert added() == 2 * 4096
