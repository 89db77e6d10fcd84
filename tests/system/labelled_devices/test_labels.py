"""Labelled GPUs change torch for good, and this process has virtual ones. So each test starts another."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

from support.paths import ROOT

HERE = Path(__file__).parent
INSTALL = "from sharpcheck.system import labelled_devices; labelled_devices.install(8)\n"

SHARED = ("dtypes", "fused_kernels", "memory", "random", "rules", "sparse", "torch_cuda", "values")
# docs/reference/labelled-gpus.md lists these limits.
FOR_VIRTUAL_GPUS_ONLY = {
    "test_refused[a float16 FFT of three]",
    "test_accepted[a float16 FFT]",
    "test_autocast_gives_an_rnn_one_dtype",
    "test_each_autocast_keeps_to_its_device",
    "test_seeds_that_differ_in_their_high_bits_give_different_streams",  # It names a device by a bare number.
    "test_refused[an op that sparse tensors lack]",  # The message names the CPU's backend.
    "test_libtorchs_own_archives",
    "test_streams_and_events",
}


def run(script, *arguments):
    command = [sys.executable, "-c", INSTALL + textwrap.dedent(script), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, cwd=ROOT)


def test_they_pass_the_tests_of_the_virtual_gpus():
    files = [HERE.parent / "devices" / f"test_{name}.py" for name in SHARED]
    options = ["--confcutdir", files[0].parent, "-p", "no:cacheprovider", "--tb=short", "-k", "not database"]
    done = run("import pytest; pytest.main()", *options, *files, HERE / "cases.py")

    failed = set(re.findall(r"^(?:FAILED|ERROR) \S+?::(\w+(?:\[.*?\])?)", done.stdout, re.MULTILINE))
    assert failed == FOR_VIRTUAL_GPUS_ONLY, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 250


def test_ops_are_watched_from_the_first_use_of_a_gpu_and_then_on_every_thread():
    done = run("""
        from concurrent.futures import ThreadPoolExecutor
        import torch

        earlier = ThreadPoolExecutor(1)
        earlier.submit(torch.ones, 1).result()
        torch.manual_seed(1)
        torch.cuda.init()
        torch.cuda.set_rng_state(torch.cuda.get_rng_state())
        torch.tensor([1.0]).to("cpu", torch.float64).cpu().numpy()
        assert torch._C._len_torch_dispatch_stack() == 0

        with torch.inference_mode(False):
            x = torch.ones(2, device="cuda:1")
        results = [x + x, *(pool.submit(torch.neg, x).result() for pool in (earlier, ThreadPoolExecutor(1)))]
        print(*(each.device for each in results))
    """)
    assert done.stdout.split() == ["cuda:1"] * 3, done.stderr
