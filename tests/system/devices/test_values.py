"""Results and grads equal the CPU's, above all where PyTorch takes another path on CUDA."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda:1")


def with_out(function, x, *dtypes):
    outputs = tuple(torch.empty(0, dtype=dtype, device=x.device) for dtype in dtypes)
    function(x.detach(), out=outputs if len(outputs) > 1 else outputs[0])
    return outputs


def attend(x):
    return F.scaled_dot_product_attention(x, x, x, is_causal=True)


def labels(x, *values):
    return torch.tensor(values, device=x.device)


# Each takes a tensor of shape (2, 4, 4).
FUNCTIONS = {
    "attention": lambda x: attend(x[None]),
    "ctc_loss": lambda x: F.ctc_loss(x.transpose(0, 1).log_softmax(2), labels(x, [1, 2], [3, 3]), [4, 4], [2, 2]),
    "cross_entropy": lambda x: F.cross_entropy(x[0], labels(x, 0, 1, 2, 3)),
    "embedding_bag": lambda x: F.embedding_bag(labels(x, [0, 1], [1, 3]), x[0]),
    "half softmax to float": lambda x: x.half().softmax(1, dtype=torch.float32),
    "half log_softmax to float": lambda x: x.half().log_softmax(1, dtype=torch.float32),
    "grid_sample": lambda x: F.grid_sample(x[None], x.view(1, 4, 4, 2).tanh(), align_corners=False),
    "interpolate": lambda x: F.interpolate(x[None], scale_factor=2, mode="bilinear"),
    "indexing": lambda x: x[:, [0, 0, 3]][x[:, :3] > 0],
    "sort": lambda x: x.sort(),
    "unique": lambda x: x.detach().round().unique(return_counts=True),
    "cdist": lambda x: torch.cdist(x[0], x[1]),
    "fft": lambda x: torch.fft.rfft2(x).abs(),
    "solve": lambda x: torch.linalg.solve(x[0], x[1]),
    "svdvals": lambda x: torch.linalg.svdvals(x, driver="gesvd" if x.is_cuda else None),
    "lstsq": lambda x: torch.linalg.lstsq(x.view(8, 4), x.view(8, 4).sin(), driver="gels").solution,
    "kaiser_window": lambda x: torch.kaiser_window(5, device=x.device),
    "foreach": lambda x: torch._foreach_norm(torch._foreach_mul(list(x), 2)),
    "mode into out": lambda x: with_out(torch.mode, x, torch.float32, torch.int64),
    "qr into out": lambda x: with_out(torch.linalg.qr, x, torch.float32, torch.float32),
    "nonzero into out": lambda x: with_out(torch.nonzero, x.relu(), torch.int64),
    "forward mode": lambda x: torch.func.jvp(lambda y: y.sin() * x, (x,), (x,)),
    "func.grad of attention": lambda x: torch.func.grad(lambda y: attend(y).sin().sum())(x.detach()[None]),
    "vmap": lambda x: torch.vmap(torch.mm)(x, x),
}

MODULES = {
    "LSTM": lambda: nn.LSTM(4, 3, num_layers=2, bidirectional=True),
    "projected LSTM": lambda: nn.LSTM(4, 3, proj_size=2, bias=False),
    "GRU": lambda: nn.GRU(4, 3, num_layers=2, bidirectional=True),
    "RNN": lambda: nn.RNN(4, 3),
    "LSTMCell": lambda: nn.Sequential(nn.Flatten(), nn.LSTMCell(16, 3)),
    "GRUCell": lambda: nn.Sequential(nn.Flatten(), nn.GRUCell(16, 3)),
    "Conv2d": lambda: nn.Conv2d(2, 4, 3, groups=2),
    "ConvTranspose1d": lambda: nn.ConvTranspose1d(4, 2, 3, stride=2),
    "BatchNorm1d": lambda: nn.BatchNorm1d(4),
    "InstanceNorm1d": lambda: nn.InstanceNorm1d(4, affine=True, track_running_stats=True),
    "GroupNorm": lambda: nn.GroupNorm(2, 4),
    "RMSNorm": lambda: nn.RMSNorm(4),
    "MaxPool1d": lambda: nn.MaxPool1d(2),
    "weight_norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)),
    "TransformerEncoderLayer": lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True),
}


def results_and_grads(function, x, parameters=()):
    results = [leaf for leaf in tree_leaves(function(x.requires_grad_())) if isinstance(leaf, torch.Tensor)]
    losses = [result.sin().sum() for result in results if result.requires_grad]
    return results + list(torch.autograd.grad(losses, [x, *parameters]) if losses else ())


def assert_matches(on_gpu, on_cpu, tolerance=1e-4):
    assert {(tensor.device, tensor.untyped_storage().device) for tensor in on_gpu} == {(GPU, GPU)}
    torch.testing.assert_close(on_gpu, on_cpu, check_device=False, atol=tolerance, rtol=tolerance)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_function(function):
    x = torch.randn(2, 4, 4)
    assert_matches(results_and_grads(function, x.to(GPU)), results_and_grads(function, x))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("make", MODULES.values(), ids=MODULES)
def test_module(make):
    def run(module, x):
        trained = results_and_grads(module, x, module.parameters())
        with torch.inference_mode():
            return [*trained, *module.buffers(), *tree_leaves(module.eval()(x))]

    module, x = make(), torch.randn(2, 4, 4)
    assert_matches(run(copy.deepcopy(module).to(GPU), x.to(GPU)), run(module, x))


def test_packed_sequences():
    def run(module, x):
        return results_and_grads(lambda x: module(pack_padded_sequence(x, [2, 2, 1, 1]))[0].data, x)

    module, x = nn.LSTM(4, 3), torch.randn(2, 4, 4)
    assert_matches(run(copy.deepcopy(module).to(GPU), x.to(GPU)), run(module, x))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_the_transformers_fast_path_for_padded_batches():
    encoder = nn.TransformerEncoder(MODULES["TransformerEncoderLayer"](), 2).eval().requires_grad_(False)
    x, padding = torch.randn(2, 3, 4), torch.tensor([[False, False, True], [False, False, False]])
    expected = encoder(x, src_key_padding_mask=padding)
    result = encoder.to(GPU)(x.to(GPU), src_key_padding_mask=padding.to(GPU))
    assert_matches([result], [expected])
    assert not result[0, 2].any(), "only the fast path zeroes the padding"


def test_histc_counts_integers():
    counts = torch.tensor([1, 2, 1], device=GPU).histc(bins=4, min=0, max=3)
    assert (counts.tolist(), counts.dtype, counts.device) == ([0, 2, 1, 0], torch.int64, GPU)


def test_each_autocast_keeps_to_its_device():
    x = torch.ones(2, 4, 4, device=GPU)
    convolution, recurrent = nn.Conv1d(4, 4, 1).to(GPU), nn.LSTM(4, 4).to(GPU)
    with torch.autocast("cuda"):
        assert convolution(x).dtype == recurrent(x)[0].dtype == torch.float16
        assert (x @ x).softmax(0).dtype == torch.float32
    with torch.autocast("cpu"):
        assert convolution(x).dtype == torch.float32


OPTIMIZERS = [name for name in torch.optim.__all__ if name[0].isupper() and name not in {"Optimizer", "SparseAdam"}]
VARIANTS = [(name, {}) for name in OPTIMIZERS] + [
    ("Adam", {"fused": True}),
    ("AdamW", {"fused": True, "lr": torch.tensor(0.01)}),
    ("SGD", {"fused": True, "momentum": 0.9}),
    ("Adam", {"foreach": False}),
]


@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
def test_optimizer(name, options):
    def train(start):
        weight = nn.Parameter(start.clone())
        optimizer = getattr(torch.optim, name)([weight], **options)

        def closure():
            optimizer.zero_grad()
            loss = (weight - 3).square().sum()
            loss.backward()
            return loss

        for _ in range(3):
            optimizer.step(closure)
        return [weight - start]

    start = torch.randn(3, 3)
    assert_matches(train(start.to(GPU)), train(start), tolerance=1e-5)


def test_conjugating_in_place():
    assert torch.tensor([1 + 2j], device=GPU).conj_physical_().tolist() == [1 - 2j]
