"""Sparse tensors and grads on a GPU hold what they hold on the CPU."""

import copy
import io

import pytest
import torch
from torch import nn

GPU, OTHER = torch.device("cuda:1"), torch.device("cuda:2")


def sparse(device):
    return torch.sparse_coo_tensor([[0, 2, 0], [1, 0, 1]], [1.0, 2.0, 3.0], (3, 2), device=device)


def assert_matches(on_gpu, on_cpu, device=GPU):
    parts = (on_gpu._indices(), on_gpu._values()) if on_gpu.is_sparse else (on_gpu,)
    assert {on_gpu.device, *(each.device for each in parts), *(each.untyped_storage().device for each in parts)} == {
        device
    }
    assert on_gpu.layout == on_cpu.layout
    assert not on_gpu.is_sparse or on_gpu.is_coalesced() == on_cpu.is_coalesced()
    torch.testing.assert_close(on_gpu.to_dense().cpu(), on_cpu.to_dense())


def reloaded(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    file.seek(0)
    return torch.load(file)


OPS = {
    "coalesce": torch.Tensor.coalesce,
    "round trip": lambda x: x.to_dense().to_sparse(),
    "values": lambda x: x.coalesce().values(),
    "arithmetic": lambda x: (x + x * 2 - x / 4).neg(),
    "growing in place": lambda x: x.add_(x.to_dense().add(1).to_sparse()),
    "zero_": torch.Tensor.zero_,
    "t_": torch.Tensor.t_,
    "added to a dense one": lambda x: torch.ones(3, 2, device=x.device).add_(x, alpha=2),
    "mm": lambda x: torch.sparse.mm(x, x.to_dense().T),
    "sum": lambda x: torch.sparse.sum(x, 1),
    "cat": lambda x: torch.cat([x, x]),
    "sparse_mask": lambda x: torch.ones(3, 2, device=x.device).sparse_mask(x.coalesce()),
    "double": torch.Tensor.double,
    "zeros_like": torch.zeros_like,
    "deepcopy": copy.deepcopy,
    "save": reloaded,
}


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_op(op):
    assert_matches(op(sparse(GPU)), op(sparse("cpu")))


def test_moves_copy():
    original = sparse("cpu")
    first = original.to(GPU)
    second = first.to(OTHER)
    back = second.cpu()
    second.mul_(2)
    assert_matches(first, sparse("cpu"))
    assert_matches(second, original * 2, OTHER)
    assert_matches(back, original, torch.device("cpu"))


def test_values_are_a_view():
    x = sparse(GPU)
    values = x._values()
    values.mul_(2)
    x.div_(4)
    assert values.tolist() == x._values().tolist() == [0.5, 1, 1.5]


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
@pytest.mark.parametrize("optimizer", [torch.optim.SparseAdam, torch.optim.Adagrad, torch.optim.SGD])
def test_training_with_accumulated_sparse_grads(kind, optimizer):
    def train(module):
        stepper = optimizer(module.parameters(), lr=0.1, **{"momentum": 0.9} if optimizer is torch.optim.SGD else {})
        for set_to_none in (True, False, True):
            stepper.zero_grad(set_to_none)
            for words in ([[1, 2, 1]], [[4, 2]]):
                module(torch.tensor(words, device=module.weight.device)).square().sum().backward()
            stepper.step()
        return module.weight

    module = kind(5, 3, sparse=True)
    on_gpu, on_cpu = train(copy.deepcopy(module).to(GPU)), train(module)
    assert_matches(on_gpu, on_cpu)
    assert_matches(on_gpu.grad, on_cpu.grad)


def test_a_module_moves_with_its_sparse_grad():
    module = nn.Embedding(5, 3, sparse=True)
    module(torch.tensor([1, 2])).sum().backward()
    expected = module.weight.grad.clone()
    assert_matches(module.to(GPU).weight.grad, expected)
