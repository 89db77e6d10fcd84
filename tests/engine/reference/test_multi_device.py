import copy
import json
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from sharpcheck import UsageError, reference

OPTIMIZERS = {
    "sgd": partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.01),
    "adamw": partial(torch.optim.AdamW, lr=0.01),
}


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer = kind(3, 4, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(8, 2)

    def forward(self, x):
        return self.head(self.layer(x)[0][:, -1])


class Awkward(nn.Module):
    """Tied, frozen and unused parameters, and a cached list of weights."""

    def __init__(self):
        super().__init__()
        self.first, self.tied, self.unused, self.frozen = (nn.Linear(3, size) for size in (3, 3, 3, 2))
        self.tied.weight = self.first.weight
        self.frozen.requires_grad_(False)
        self.cache = [self.first.weight, self.first.bias]

    def forward(self, x):
        return self.frozen(self.tied(functional.linear(x.mean(1), *self.cache).tanh()))


MODELS = {"awkward": Awkward} | {kind.__name__: partial(Recurrent, kind) for kind in (nn.RNN, nn.GRU, nn.LSTM)}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def gpus(count):
    return [f"cuda:{index}" for index in range(count)]


def squared_error(model, x, y, reduction="mean"):
    return functional.mse_loss(model(x), y, reduction=reduction)


def step_alone(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


def assert_same_weights(module, expected):
    assert_close(dict(module.named_parameters()), expected, check_device=False)


def recording(name):
    record = json.loads((Path(__file__).parent / "xla" / f"{name}.json").read_text())
    steps = [(step["loss"], tensors(step["parameters"])) for step in record["steps"]]
    return tensors(record["initial"]), torch.tensor(record["x"]), torch.tensor(record["y"]), steps


def tensors(named):
    return {name: torch.tensor(values) for name, values in named.items()}


def sharded_step(embedding, replicas, optimizers, x, y, reduction="mean"):
    for optimizer in optimizers:
        optimizer.zero_grad()
    indices, targets = x.tensor_split(len(replicas)), y.tensor_split(len(replicas))
    parts = zip(replicas, embedding(indices), targets, strict=True)
    losses = [squared_error(replica, rows, target.to(rows.device), reduction) for replica, rows, target in parts]
    torch.autograd.backward(losses)
    shares = reference.grad_shares([len(own) for own in indices], embedding.reduction)
    reference.all_reduce_grads(replicas, shares)
    for optimizer in optimizers:
        optimizer.step()
    return sum(share * loss.item() for share, loss in zip(shares, losses, strict=True))


def test_replicas_are_equal_separate_and_keep_ties_and_caches():
    model = Awkward()
    model.register_buffer("scale", torch.rand(3))
    replicas = reference.replicate(model, ["cpu", "cuda:0", "cuda:1"])

    assert [str(each.scale.device) for each in replicas] == ["cpu", "cuda:0", "cuda:1"]
    addresses = [each.data_ptr() for owner in (model, *replicas) for each in (*owner.parameters(), owner.scale)]
    assert len(set(addresses)) == len(addresses)
    for replica in replicas:
        assert_close(replica.state_dict(), model.state_dict(), check_device=False, rtol=0, atol=0)
        assert replica.cache[0] is replica.first.weight is replica.tied.weight
        assert not replica.frozen.weight.requires_grad


def test_ties_and_caches_survive_a_device_on_which_a_move_makes_new_parameters():
    [awkward], [recurrent] = (reference.replicate(model, ["meta"]) for model in (Awkward(), nn.GRU(2, 2)))

    assert awkward.cache[0] is awkward.first.weight is awkward.tied.weight
    assert list(map(id, recurrent._flat_weights)) == list(map(id, recurrent.parameters()))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("count", "samples", "reduction", "optimizer"),
    [(2, 6, "mean", "adamw"), (3, 7, "size", "sgd"), (8, 5, "size", "adamw"), (3, 8, "sum", "adamw")],
)
def test_a_data_parallel_step_equals_the_one_device_step(model, count, samples, reduction, optimizer):
    alone = MODELS[model]().double()
    replicas = reference.replicate(alone, gpus(count))
    own, *optimizers = (OPTIMIZERS[optimizer](each.parameters()) for each in (alone, *replicas))
    loss_of = partial(squared_error, reduction="sum" if reduction == "sum" else "mean")
    for _ in range(3):
        x, y = torch.randn(samples, 4, 3).double(), torch.randn(samples, 2).double()
        loss = reference.data_parallel_step(replicas, optimizers, loss_of, x, y, reduction=reduction)

        assert_close(loss.cpu(), step_alone(own, loss_of(alone, x, y)))
        for replica in replicas:
            assert_same_weights(replica, dict(alone.named_parameters()))


def test_a_sequence_first_batch_is_split_along_its_own_dimension():
    def loss_of(model, x, y):
        return functional.mse_loss(model(x)[0][-1], y)

    alone, x, y = nn.GRU(3, 2), torch.randn(4, 6, 3), torch.randn(6, 2)
    replicas = reference.replicate(alone, gpus(3))
    own, *optimizers = (OPTIMIZERS["sgd"](each.parameters()) for each in (alone, *replicas))
    reference.data_parallel_step(replicas, optimizers, loss_of, x, y, dim=(1, 0))
    step_alone(own, loss_of(alone, x, y))

    assert_same_weights(replicas[2], dict(alone.named_parameters()))


def test_the_data_parallel_step_repeats_torch_xla():
    initial, x, y, steps = recording("data-parallel")
    model = nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3))
    model.load_state_dict(initial)
    replicas = reference.replicate(model, gpus(8))
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in replicas]

    assert len(steps) == 5
    for loss, weights in steps:
        assert reference.data_parallel_step(replicas, optimizers, squared_error, x, y).item() == pytest.approx(loss)
        for replica in replicas:
            assert_same_weights(replica, weights)


def test_the_sharded_embedding_repeats_torch_xla():
    initial, x, y, steps = recording("sharded-embedding")
    dense = nn.Sequential(nn.Linear(8, 32, bias=False), nn.ReLU())
    dense.load_state_dict({"0.weight": initial["1.weight"]})
    embedding, replicas = reference.ShardedEmbedding(initial["0.weight"], gpus(8)), reference.replicate(dense, gpus(8))
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (embedding, *replicas)]

    assert len(steps) == 2
    for loss, weights in steps:
        assert sharded_step(embedding, replicas, optimizers, x, y) == pytest.approx(loss)
        assert_close(embedding.table(), weights["0.weight"])
        for replica in replicas:
            assert_same_weights(replica, {"0.weight": weights["1.weight"]})


@pytest.mark.parametrize(
    ("count", "samples", "reduction", "optimizer"),
    [(2, 6, "mean", "sgd"), (3, 7, "size", "sgd"), (8, 8, "sum", "adamw")],
)
def test_the_sharded_embedding_equals_the_whole_table(count, samples, reduction, optimizer):
    alone = nn.Sequential(nn.Embedding(5, 8), nn.Linear(8, 3)).double()
    embedding = reference.ShardedEmbedding(alone[0].weight, gpus(count), reduction)
    replicas = reference.replicate(copy.deepcopy(alone[1]), gpus(count))
    own, *optimizers = (OPTIMIZERS[optimizer](each.parameters()) for each in (alone, embedding, *replicas))
    of_loss = "sum" if reduction == "sum" else "mean"
    for _ in range(3):
        x, y = torch.randint(5, (samples, 2)), torch.randn(samples, 2, 3).double()
        sharded_step(embedding, replicas, optimizers, x, y, of_loss)
        step_alone(own, squared_error(alone, x, y, of_loss))

        assert_close(embedding.table(), alone[0].weight.detach())
    assert [str(shard.device) for shard in embedding.shards] == gpus(count)


def test_shares():
    assert [reference.grad_shares([3, 1, 0], kind) for kind in ("mean", "size", "sum")] == [
        [0.5, 0.5, 0],
        [0.75, 0.25, 0],
        [1, 1, 0],
    ]


def test_wrong_arguments_are_named():
    replicas = reference.replicate(nn.Linear(2, 2), gpus(2))
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in replicas]
    step, x = partial(reference.data_parallel_step, replicas), torch.ones(4, 2)
    for call, message in [
        (lambda: reference.replicate(replicas[0], []), "no device"),
        (lambda: step(optimizers[:1], squared_error, x, x), "no optimizer holds bias of replica 1"),
        (lambda: step(optimizers, squared_error, x, x[:3]), r"\[4, 3\] samples"),
        (lambda: step(optimizers, squared_error, x[:0], x[:0]), "must have a sample"),
        (lambda: step(optimizers, squared_error, x, x, reduction="avg"), "not 'avg'"),
        (lambda: reference.all_reduce_grads([replicas[0], nn.Linear(2, 3)]), "different parameters"),
        (lambda: reference.ShardedEmbedding(x, gpus(3)), "a column for each device"),
        (lambda: reference.ShardedEmbedding(x, gpus(2))([x.long()]), "2 shards and 1 tensors"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()
