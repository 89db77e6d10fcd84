"""Each worker would pay again for a module that is imported after the fork."""

import subprocess
import sys

TRAINING = """
import sys
from sharpcheck.runner.worker import child
assert child.preload(child.Server(2)) is None

import torch
from sharpcheck.engine.checks.values import Tolerance, gap

torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
model(torch.ones(2)).backward()
torch.optim.Adam(model.parameters()).step()
assert gap(torch.ones(2, 2), torch.eye(2), Tolerance())
assert not {"sympy", "torch._dynamo.config"} & set(sys.modules)

utils = torch._dynamo.utils
assumed = utils.get_optimize_ddp_mode()
assert utils.counters is sys.modules["torch._dynamo.utils"].counters
assert assumed == torch._dynamo.utils.get_optimize_ddp_mode()
torch._dynamo.config.optimize_ddp = False
assert utils.get_optimize_ddp_mode() == "no_optimization"
"""


def test_training_and_its_findings_load_no_compiler_until_it_is_asked_for(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    done = subprocess.run([sys.executable, "-c", TRAINING], capture_output=True, text=True, timeout=180)

    assert done.returncode == 0, done.stderr


def test_the_command_starts_with_no_compiled_package():
    """`windows-python` depends on it."""
    compiled = {"torch", "numpy", "msgspec", "safetensors", "watchfiles"}
    check = f"import sys, sharpcheck.cli.serve; print(*{compiled} & set(sys.modules), end='')"

    assert subprocess.check_output([sys.executable, "-c", check]) == b""
