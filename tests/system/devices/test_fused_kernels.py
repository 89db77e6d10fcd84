"""What follows from CUDA running an RNN or attention as one kernel."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pack_padded_sequence

GPU = torch.device("cuda:1")
RNNS = [nn.RNN, nn.GRU, nn.LSTM]


def sequence(dtype=torch.float32):
    return torch.randn(5, 2, 4, device=GPU, dtype=dtype, requires_grad=True)


def differentiate_twice(result, x):
    (grad,) = torch.autograd.grad(result.square().sum(), x, create_graph=True)
    grad.square().sum().backward()
    return x.grad


@pytest.mark.parametrize("kind", RNNS)
@pytest.mark.parametrize("is_packed", [False, True])
def test_an_rnn_has_a_backward_only_if_its_forward_was_in_training_mode(kind, is_packed):
    def loss():
        x = pack_padded_sequence(sequence(), [5, 3]) if is_packed else sequence()
        output = rnn(x)[0]
        return (output.data if is_packed else output).sum()

    rnn = kind(4, 3).to(GPU)
    trained = loss()
    rnn.eval()
    trained.backward()
    evaluated = loss()
    rnn.train()
    with pytest.raises(RuntimeError, match="cudnn RNN backward can only be called in training mode"):
        evaluated.backward()


def test_a_backward_need_not_reach_a_frozen_rnn():
    rnn, head = nn.GRU(4, 3).to(GPU).eval().requires_grad_(False), nn.Linear(3, 1).to(GPU)
    head(rnn(sequence().detach())[1]).sum().backward()
    assert head.weight.grad.any()


@pytest.mark.parametrize("kind", RNNS)
def test_an_rnn_has_no_second_derivative(kind):
    x = sequence()
    with pytest.raises(RuntimeError, match="Double backwards is not supported for CuDNN RNNs"):
        differentiate_twice(kind(4, 3).to(GPU)(x)[0], x)


@pytest.mark.parametrize(("dtype", "is_enabled"), [(torch.bfloat16, True), (torch.float32, False)])
def test_an_rnn_that_does_not_go_to_cudnn_has_none_of_its_rules(dtype, is_enabled, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "enabled", is_enabled)
    x, state = sequence(dtype), torch.zeros(1, 3, 2, device=GPU, dtype=dtype).mT
    assert differentiate_twice(nn.GRU(4, 3).to(GPU, dtype).eval()(x, state)[0], x).any()


def test_a_cell_has_none_of_cudnns_rules():
    x = sequence()
    assert differentiate_twice(nn.GRUCell(4, 3).to(GPU).eval()(x[0]), x).any()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda h, c: (h.mT.contiguous().mT, c), "rnn: hx is not contiguous"),
        (lambda h, c: (h, c[:, :1].expand_as(c)), "rnn: cx is not contiguous"),
        (lambda h, c: (h, c.double()), "Input and hidden tensors are not the same dtype"),
        (lambda h, c: (h.cpu(), c), "Input and hidden tensors are not at the same device"),
    ],
)
def test_an_rnns_state_is_checked(spoil, message):
    with pytest.raises(RuntimeError, match=message):
        nn.LSTM(4, 3).to(GPU)(sequence(), spoil(*torch.zeros(2, 1, 2, 3, device=GPU)))


def test_autocast_gives_an_rnn_one_dtype():
    with torch.autocast("cuda"):
        assert nn.GRU(4, 3).to(GPU)(sequence(torch.float16))[0].dtype == torch.float16


def heads(size=8, dtype=torch.float32, count=2):
    return torch.randn(2, count, 3, size, device=GPU, dtype=dtype, requires_grad=True)


def attend(x, **options):
    return F.scaled_dot_product_attention(x, x, x, **options)


def visible():
    return torch.ones(3, 3, dtype=torch.bool, device=GPU)


def by_length(x):
    return x.transpose(1, 2).contiguous().transpose(1, 2)


BY_HEAD, BY_LENGTH = (48, 24, 8, 1), (48, 8, 16, 1)
BACKENDS = {
    "float32": (lambda: attend(heads()), "Efficient", BY_LENGTH),
    "dropout": (lambda: attend(heads(), dropout_p=0.5), "Efficient", BY_LENGTH),
    "float16": (lambda: attend(heads(dtype=torch.float16)), "Flash", BY_HEAD),
    "transposed bfloat16": (lambda: attend(by_length(heads(dtype=torch.bfloat16))), "Flash", BY_LENGTH),
    "float16 that is padded": (lambda: attend(by_length(heads(6, torch.float16))), "Flash", BY_HEAD),
    "float16 with a mask": (lambda: attend(heads(dtype=torch.float16), attn_mask=visible()), "Efficient", BY_LENGTH),
    "float64": (lambda: attend(by_length(heads(dtype=torch.float64))), None, BY_HEAD),
    "a head of six": (lambda: attend(by_length(heads(6))), None, (36, 18, 6, 1)),
    "three dimensions": (lambda: attend(heads()[0]), None, (24, 8, 1)),
    "strided heads": (lambda: attend(heads(16)[..., ::2]), None, BY_HEAD),
    "a transposed mask": (lambda: attend(heads(), attn_mask=visible().T), None, BY_HEAD),
    "shared keys": (lambda: F.scaled_dot_product_attention(heads(), *[heads(count=1)] * 2), None, BY_HEAD),
}


@pytest.mark.parametrize(("call", "kernel", "strides"), BACKENDS.values(), ids=BACKENDS)
def test_attention_has_the_layout_of_cudas_backend(call, kernel, strides):
    result = call()
    name = result.grad_fn.name()
    assert name.startswith(f"ScaledDotProduct{kernel}AttentionBackward") if kernel else "Attention" not in name
    assert result.stride() == strides
    with torch.inference_mode():
        assert call().stride() == strides


@pytest.mark.parametrize(("dtype", "kernel"), [(torch.float32, "efficient"), (torch.float16, "flash")])
def test_only_the_math_backend_has_a_second_derivative(dtype, kernel):
    x = heads(dtype=dtype)
    with pytest.raises(RuntimeError, match=f"{kernel}_attention_backward is not implemented"):
        differentiate_twice(attend(x), x)
    with sdpa_kernel(SDPBackend.MATH):
        assert differentiate_twice(attend(x), x).any()


def test_a_second_derivative_may_pass_attention_by():
    features = attend(heads()).tanh()
    (grad,) = torch.autograd.grad(features.sin().sum(), features, create_graph=True)
    torch.testing.assert_close(torch.autograd.grad(grad.sum(), features)[0], -features.sin())


def test_attention_needs_a_backend_that_is_enabled():
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION), pytest.raises(RuntimeError, match="No available kernel"):
        attend(heads())


def test_a_fused_kernels_mask_has_the_querys_dtype():
    with pytest.raises(RuntimeError, match="invalid dtype for bias"):
        attend(heads(dtype=torch.bfloat16), attn_mask=visible().float())


def test_a_fused_kernel_takes_a_mask_with_is_causal():
    x, bias = heads(), torch.randn(3, 3, device=GPU)
    expected = attend(x, attn_mask=bias.masked_fill(visible().triu(1), -torch.inf))
    torch.testing.assert_close(attend(x, attn_mask=bias, is_causal=True), expected)
    torch.testing.assert_close(attend(x, attn_mask=visible(), is_causal=True), attend(x, is_causal=True))


@pytest.mark.parametrize("call", [lambda: attend(heads()), lambda: nn.GRU(4, 3).to(GPU)(sequence())[0]])
def test_the_backward_needs_a_fused_kernels_result(call):
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        call().relu_().sum().backward()
