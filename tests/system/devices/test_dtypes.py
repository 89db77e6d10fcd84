"""The dtypes that CUDA's kernels take, where the CPU's take others."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sharpcheck.system import devices
from support.paths import ROOT

GPU = torch.device("cuda:1")
SCRIPT = ROOT / "scripts" / "cuda_dtypes.py"


def image(dtype):
    return torch.arange(32, device=GPU).view(1, 2, 4, 4).to(dtype)


def scatter(dtype, reduce):
    values = torch.ones(2, device=GPU, dtype=dtype)
    return values.scatter_reduce(0, torch.tensor([0, 0], device=GPU), values, reduce)


REFUSED = {
    "layer norm": (lambda: nn.LayerNorm(4).to(GPU)(image(torch.bfloat16)), "scalar type BFloat16 but found Float"),
    "group norm": (lambda: nn.GroupNorm(1, 2).to(GPU)(image(torch.float16)), "scalar type Half but found Float"),
    "batch norm": (lambda: nn.BatchNorm2d(2).to(GPU).half()(image(torch.float32)), "dtype|type"),
    "convolution": (lambda: F.conv2d(image(torch.int32), image(torch.int32)), "not implemented for 'Int'"),
    "pooling": (lambda: F.max_pool2d(image(torch.uint8), 2), "not implemented for 'Byte'"),
    "resizing": (lambda: F.interpolate(image(torch.uint8), 2, mode="bilinear"), "not implemented for 'Byte'"),
    "one reduction": (lambda: scatter(torch.bool, "amax"), "not implemented for 'Bool'"),
    "what the CPU lacks too": (lambda: torch.linalg.inv(image(torch.float16)), "Half"),
    "a float16 FFT of three": (lambda: torch.fft.rfft(image(torch.float16)[..., :3]), "powers of two"),
}

ACCEPTED = {
    "layer norm without weights": (lambda: F.layer_norm(image(torch.float16), [4]), torch.float16),
    "batch norm": (lambda: nn.BatchNorm2d(2).to(GPU)(image(torch.bfloat16)), torch.bfloat16),
    "instance norm": (lambda: nn.InstanceNorm2d(2, affine=True).to(GPU)(image(torch.float16)), torch.float16),
    "rms norm": (lambda: nn.RMSNorm(4).to(GPU)(image(torch.float16)), torch.float16),
    "another reduction": (lambda: scatter(torch.bool, "sum"), torch.bool),
    "nearest resizing": (lambda: F.interpolate(image(torch.uint8), 2), torch.uint8),
    "a dtype that is promoted": (lambda: torch.igamma(image(torch.float16), image(torch.float32)), torch.float32),
    "an empty product": (lambda: image(torch.int64)[0, 0, :0] @ image(torch.int64)[0, 0], torch.int64),
    "abs of a mask": (lambda: image(torch.bool).abs(), torch.bool),
    "a float16 FFT": (lambda: torch.fft.irfft(torch.fft.rfft(image(torch.float16))), torch.float16),
}


@pytest.mark.parametrize(("call", "message"), REFUSED.values(), ids=REFUSED)
def test_refused(call, message):
    with pytest.raises(RuntimeError, match=message) as caught:
        call()
    assert not devices.is_unsupported(str(caught.value))


@pytest.mark.filterwarnings("ignore:(Mismatch dtype|ComplexHalf)")
@pytest.mark.parametrize(("call", "dtype"), ACCEPTED.values(), ids=ACCEPTED)
def test_accepted(call, dtype):
    result = call()
    assert (result.dtype, result.device) == (dtype, GPU)


def test_a_dtype_that_only_cuda_has_is_computed_in_a_wider_one():
    x = image(torch.float16).view(1, 2, 4, 4).requires_grad_()
    result = F.avg_pool3d(x, 2)
    result.sum().backward()
    assert torch.equal(result, F.avg_pool3d(x.float(), 2).half())
    assert (x.grad.dtype, x.grad.unique().tolist()) == (torch.float16, [1 / 8])
    out = torch.empty(0, device=GPU, dtype=torch.float16)
    assert torch._C._nn.avg_pool3d(x.detach(), 2, out=out) is out
    assert torch.equal(out, result)


def test_batch_norm_updates_statistics_of_another_dtype():
    norm, expected = nn.BatchNorm2d(2, affine=False).to(GPU), nn.BatchNorm2d(2, affine=False).to(GPU)
    torch.testing.assert_close(norm(image(torch.float64)), expected(image(torch.float32)).double(), atol=1e-6, rtol=0)
    torch.testing.assert_close(norm.state_dict(), expected.state_dict())


def test_a_sample_of_pytorchs_database():
    """In a process of its own, since importing the database changes torch's settings."""
    done = subprocess.run([sys.executable, SCRIPT, "--sample", "40"], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    counts = {outcome: int(count) for count, outcome in (line.split(maxsplit=1) for line in done.stdout.splitlines())}
    assert counts["listed, and runs"] >= 50 and counts["omitted, and refused"] >= 50
