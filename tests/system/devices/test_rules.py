"""Which devices an op accepts together, and what it says to the others."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from sharpcheck.system import devices

CPU, GPU, OTHER = torch.device("cpu"), torch.device("cuda:1"), torch.device("cuda:2")
SAME_DEVICE = "Expected all tensors to be on the same device"


def matrix(device):
    return torch.ones(2, 2, device=device)


def scalar(device):
    return torch.tensor(2.0, device=device)


def index(device):
    return torch.tensor([1, 0], device=device)


def mask(device):
    return torch.eye(2, dtype=torch.bool, device=device)


def assign(target, key, value):
    target[key] = value
    return target


def ctc(targets_device, lengths_device):
    log_probs = torch.zeros(4, 1, 3, device=GPU).log_softmax(2)
    lengths = (torch.tensor([length], device=lengths_device) for length in (4, 2))
    return F.ctc_loss(log_probs, torch.tensor([[1, 2]], device=targets_device), *lengths)


ACCEPTED = {
    "scalar on the right": (lambda: matrix(GPU) + scalar(CPU), GPU),
    "scalar on the left": (lambda: scalar(CPU) / matrix(GPU), GPU),
    "scalar in place": (lambda: matrix(GPU).mul_(scalar(CPU)), GPU),
    "scalar compared": (lambda: matrix(GPU) > scalar(CPU), GPU),
    "scalars in where": (lambda: torch.where(mask(GPU), scalar(CPU), scalar(CPU)), GPU),
    "scalar as addcmul's last": (lambda: matrix(GPU).addcmul(matrix(GPU), scalar(CPU)), GPU),
    "fill from another GPU": (lambda: matrix(GPU).fill_(scalar(OTHER)), GPU),
    "fill the CPU from a GPU": (lambda: matrix(CPU).fill_(scalar(GPU)), CPU),
    "masked_fill with a scalar": (lambda: matrix(GPU).masked_fill(mask(GPU), scalar(CPU)), GPU),
    "CPU indices": (lambda: matrix(GPU)[index(CPU)], GPU),
    "CPU mask as an index": (lambda: matrix(GPU)[mask(CPU)], GPU),
    "assign at CPU indices": (lambda: assign(matrix(GPU), index(CPU), matrix(GPU)), GPU),
    "assign one CPU value by mask": (lambda: assign(matrix(GPU), mask(GPU), torch.ones(1)), GPU),
    "copy between GPUs": (lambda: matrix(GPU).copy_(matrix(OTHER)), GPU),
    "copy to the CPU": (lambda: matrix(CPU).copy_(matrix(GPU)), CPU),
    "lengths on the CPU": (lambda: pack_padded_sequence(matrix(GPU), torch.tensor([2, 1])).data, GPU),
    "batch sizes stay on the CPU": (lambda: pack_padded_sequence(matrix(GPU), [2, 1]).batch_sizes, CPU),
    "ctc from the CPU": (lambda: ctc(CPU, CPU), GPU),
    "ctc from the GPU": (lambda: ctc(GPU, GPU), GPU),
}

REFUSED = {
    "CPU and GPU": (lambda: matrix(CPU) + matrix(GPU), "found at least two devices, cuda:1 and cpu!"),
    "two GPUs": (lambda: matrix(GPU) * matrix(OTHER), "found at least two devices, cuda:1 and cuda:2!"),
    "scalar on another GPU": (lambda: matrix(GPU) + scalar(OTHER), SAME_DEVICE),
    "GPU scalar with the CPU": (lambda: matrix(CPU) + scalar(GPU), SAME_DEVICE),
    "one element is not a scalar": (lambda: matrix(GPU) + torch.ones(1), SAME_DEVICE),
    "scalar written in place": (lambda: scalar(CPU).add_(scalar(GPU)), SAME_DEVICE),
    "scalar as out": (lambda: torch.neg(scalar(GPU), out=scalar(CPU)), SAME_DEVICE),
    "scalar in stack": (lambda: torch.stack([scalar(GPU), scalar(CPU)]), SAME_DEVICE),
    "scalar in addmm": (lambda: torch.addmm(scalar(CPU), matrix(GPU), matrix(GPU)), SAME_DEVICE),
    "scalar in logaddexp": (lambda: torch.logaddexp(matrix(GPU), scalar(CPU)), SAME_DEVICE),
    "mm": (lambda: matrix(GPU) @ matrix(CPU), "mat2 is on cpu, different from other tensors on cuda:1"),
    "index_select": (lambda: matrix(GPU).index_select(0, index(CPU)), SAME_DEVICE),
    "gather": (lambda: matrix(GPU).gather(0, index(CPU)[None]), SAME_DEVICE),
    "embedding": (lambda: F.embedding(index(CPU), matrix(GPU)), SAME_DEVICE),
    "loss target": (lambda: F.cross_entropy(matrix(GPU), index(CPU)), SAME_DEVICE),
    "foreach": (lambda: torch._foreach_add([matrix(GPU)], [matrix(CPU)]), SAME_DEVICE),
    "GPU indices": (lambda: matrix(CPU)[index(GPU)], r"same device as the indexed tensor \(cpu\)"),
    "assign CPU values": (lambda: assign(matrix(GPU), index(GPU), matrix(CPU)), SAME_DEVICE),
    "CPU mask in masked_fill": (lambda: matrix(GPU).masked_fill(mask(CPU), 0), "mask on cpu and self on cuda:1"),
    "GPU value in masked_fill": (lambda: matrix(CPU).masked_fill(mask(CPU), scalar(GPU)), "to be on same device"),
    "convolution": (
        lambda: nn.Conv1d(2, 2, 1)(matrix(GPU)),
        r"Input type \(torch.cuda.FloatTensor\) and weight type \(torch.FloatTensor\) should be the same",
    ),
    "cell state": (lambda: nn.LSTMCell(2, 2).to(GPU)(matrix(GPU), (matrix(GPU), matrix(CPU))), SAME_DEVICE),
    "lengths on a GPU": (lambda: pack_padded_sequence(matrix(GPU), index(GPU) + 1), "1D CPU int64 tensor"),
    "set_ across devices": (lambda: matrix(GPU).set_(matrix(OTHER)), "on different device"),
    "integer product": (lambda: matrix(GPU).long() @ matrix(GPU).long(), "\"addmm_cuda\" not implemented for 'Long'"),
    "sparse and elsewhere": (lambda: matrix(GPU).to_sparse() + matrix(OTHER).to_sparse(), SAME_DEVICE),
    "sparse grad left behind": (lambda: matrix(GPU).add_(matrix(CPU).to_sparse()), SAME_DEVICE),
    "an op that sparse tensors lack": (lambda: matrix(GPU).to_sparse().cumsum(0), "from the 'SparseCUDA' backend"),
    "an op that CUDA lacks": (lambda: torch.histogram(matrix(GPU)), "from the 'CUDA' backend"),
    "factory past the count": (lambda: matrix("cuda:8"), "CUDA error: invalid device ordinal"),
    "move past the count": (lambda: matrix(GPU).cuda(8), "CUDA error: invalid device ordinal"),
    "set_device past the count": (lambda: torch.cuda.set_device(8), "CUDA error: invalid device ordinal"),
    "pinning a GPU tensor": (lambda: matrix(GPU).pin_memory(), "only dense CPU tensors can be pinned"),
    "numpy": (lambda: matrix(GPU).numpy(), "can't convert cuda:1 device type tensor to numpy"),
}

UNSUPPORTED = {
    "to_sparse_csr": lambda: matrix(GPU).to_sparse_csr(),
    "a CSR tensor that has moved": lambda: matrix(CPU).to_sparse_csr().to(GPU).to_dense(),
    "quantizing": lambda: torch.quantize_per_tensor(matrix(GPU), 0.1, 0, torch.qint8),
    "moving a quantized tensor": lambda: torch.quantize_per_tensor(matrix(CPU), 0.1, 0, torch.qint8).to(GPU),
    "a CUDA graph": lambda: torch.cuda.CUDAGraph(),
    "the runtime API": lambda: torch.cuda.mem_get_info(),
    "an op that only CUDA has": lambda: torch.batch_norm_stats(matrix(GPU), 1e-5),
    "a dtype that only CUDA has": lambda: matrix(GPU).cfloat().nansum(),
    "an option that only CUDA has": lambda: torch.linalg.lu(matrix(GPU), pivot=False),
}


@pytest.mark.parametrize(("call", "device"), ACCEPTED.values(), ids=ACCEPTED)
def test_accepted(call, device):
    result = call()
    assert result.device == result.untyped_storage().device == device


@pytest.mark.parametrize(("call", "message"), REFUSED.values(), ids=REFUSED)
def test_refused(call, message):
    with pytest.raises((RuntimeError, TypeError), match=message) as caught:
        call()
    assert not devices.is_unsupported(str(caught.value))


@pytest.mark.filterwarnings("ignore:.*(beta state|experimental)")
@pytest.mark.parametrize("call", UNSUPPORTED.values(), ids=UNSUPPORTED)
def test_unsupported(call):
    with pytest.raises(RuntimeError) as caught:
        call()
    assert devices.is_unsupported(str(caught.value))


def test_a_cpu_scalar_gets_its_grad_on_the_cpu():
    factor = scalar(CPU).requires_grad_()
    (matrix(GPU) * factor).sum().backward()
    assert (factor.grad.device, factor.grad.item()) == (CPU, 4)
