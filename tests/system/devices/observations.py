"""What virtual GPUs must do alike on every libtorch. As a program, it takes their library and prints that as JSON."""

import ctypes
import importlib.util
import json
import sys
from pathlib import Path

LIBTORCH = Path(importlib.util.find_spec("torch").origin).parent / "lib"

if __name__ == "__main__":
    ctypes.CDLL(str(LIBTORCH / "libtorch_global_deps.so"), ctypes.RTLD_GLOBAL)
    assert ctypes.CDLL(sys.argv[1]).sharpcheck_devices_install(2) == 0

import torch  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

GPU = "cuda:1"


def blank(dtype=torch.float32):
    return torch.empty(6, 8, dtype=dtype, device=GPU)


def ramp(*shape):
    return torch.linspace(0.1, 0.9, torch.Size(shape).numel(), device=GPU).view(shape)


class Attention(nn.Linear):
    def forward(self, x):
        return functional.scaled_dot_product_attention(super().forward(x), x, x, is_causal=True)


def train(model, *shape, dtype=torch.float32):
    """The losses of a few steps on each GPU."""
    losses = []
    model.to(GPU)
    for parameter in model.parameters():
        nn.init.uniform_(parameter, -0.5, 0.5)
    x = torch.rand(shape, device=GPU)
    for device in ("cuda:0", "cuda:0", GPU, GPU):
        result = model.to(device, dtype)(x.to(device, dtype))
        loss = (result[0] if isinstance(result, tuple) else result).square().mean()
        loss.backward()
        for parameter in model.parameters():
            parameter.data -= 0.1 * parameter.grad
        model.zero_grad()
        losses.append(loss.detach().to(GPU))
    return torch.stack(losses)


def convolutional():
    return nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout())


def half_precision():
    return train(nn.Sequential(*convolutional(), nn.Linear(3, 4), nn.Softmax(-1)), 4, 2, 8, 8, dtype=torch.half)


CASES = {
    "uniform": lambda: blank().uniform_(),
    "normal": lambda: blank().normal_(),
    "bernoulli": lambda: blank().t()[::2].bernoulli_(0.3),
    "exponential": lambda: blank().t().exponential_(3),
    "multinomial": lambda: ramp(6, 8).multinomial(3),
    "multinomial, one": lambda: ramp(6, 8).multinomial(1, replacement=True),
    "multinomial, with replacement": lambda: ramp(6, 8).multinomial(3, replacement=True),
    "small integers": lambda: blank(torch.int64).random_(100),
    "large integers": lambda: blank(torch.int32).random_(-5, 2**31 - 77),
    "permutation": lambda: torch.randperm(20, device=GPU),
    "convolution": lambda: train(convolutional(), 4, 2, 8, 8),
    "lstm": lambda: train(nn.LSTM(5, 8, 2), 4, 3, 5),
    "attention": lambda: train(Attention(8, 8), 3, 2, 4, 8),
    "attention's layout": lambda: torch.tensor(Attention(8, 8).to(GPU)(ramp(3, 2, 4, 8)).stride()),
    "half precision": half_precision,
    "two GPUs": lambda: ramp(2).to("cuda:0") + ramp(2),
    "a GPU and the CPU": lambda: ramp(2, 2).mm(torch.ones(2, 2)),
    "a bad probability": lambda: blank().bernoulli_(2.0),
}


def observe(case):
    """The result's device and values, or the start of the error."""
    ctypes.CDLL(str(LIBTORCH / "libtorch_cpu.so"))._ZN5torch4cuda15manual_seed_allEm(ctypes.c_uint64(3))
    try:
        result = CASES[case]()
    except RuntimeError as error:
        return str(error).partition(",")[0], []
    return str(result.device), result.cpu().flatten().tolist()


if __name__ == "__main__":
    torch.cuda._initialized = True
    torch.cuda._is_in_bad_fork = lambda: False
    print(json.dumps({case: observe(case) for case in CASES}))
