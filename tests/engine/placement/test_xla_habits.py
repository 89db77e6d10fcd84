"""`--on xla`, with virtual GPUs that have the habits seen in torch_xla 2.9."""

import sys
from collections import defaultdict

import pytest
import torch
from torch import nn
from torch.nn import functional

import sharpcheck
from sharpcheck import Verdict, reference
from sharpcheck.engine.placement import xla
from support.in_process import replay

START = (
    "using TorchSharp; using static TorchSharp.torch; using static TorchSharp.torch.nn; "
    'var (first, second) = (device("cuda:0"), device("cuda:1"));'
)
CORRECT = """
    var net = Sequential(Linear(3, 4), BatchNorm1d(4)).to(second);
    for (var step = 0; step < 2; step++) net.call(randn(5, 3).to(second)).square().sum().backward();
    functional.relu(randn(4).to(second)).sum();
    GRU(2, 2).to(second).call(ones(3, 1, 2, device: second)).Item1.sum().backward();
    ones(2, device: first).erfc();
"""
FAULTY = """
    erfinv(tensor(0.8f, device: first));
    var (one, other) = (Linear(1, 1).to(first), Linear(1, 1).to(second));
    foreach (var layer in new[] { one, other }) layer.weight.sum().backward();
    try { nn.utils.clip_grad_norm_(new[] { one.weight, other.weight }, 0.1); } catch (Exception) { }
    one.weight.grad = ones(1, 1, device: second);
    var cached = new Cached().to(first);
    for (var step = 0; step < 3; step++) cached.eval();
    cached.train();
    class Cached : Module {
        public Cached() : base("cached") { register_buffer("table", ones(2), persistent: false); }
    }
"""


class _TorchXla:
    __version__ = "2.9.0"

    def __init__(self):
        self.default, self.pending = torch.device("cuda:0"), defaultdict(list)

    def devices(self):
        return [torch.device("cuda", index) for index in range(8)]

    def device(self, index):
        self.default = torch.device("cuda", index)

    def sync(self):
        for tensor, values in self.pending.pop(self.default, ()):
            tensor.data.copy_(values)

    def put_off(self, tensor):
        """Until its device is synced, it reads as other values."""
        if tensor.is_cuda:
            self.pending[tensor.device].append((tensor, tensor.detach().clone()))
            tensor.data.fill_(7)
        return tensor


@pytest.fixture
def torch_xla(monkeypatch):
    fake, batch_norm, erfc, clip = _TorchXla(), functional.batch_norm, torch.Tensor.erfc, nn.utils.clip_grad_norm_

    def with_biased_variance(x, mean, variance, weight, bias, training, momentum, eps):
        result = batch_norm(x, mean, variance, weight, bias, training, momentum, eps)
        if x.is_cuda:
            variance.data.sub_(momentum * (x.detach().var(0) - x.detach().var(0, correction=0)))
        return result

    def without_kernel(x):
        if x.is_cuda:
            raise RuntimeError("XLA has no lowering for this")
        return erfc(x)

    def on_one_device(parameters, *rest, **options):
        torch.stack([each.grad.norm() for each in parameters])
        return clip(parameters, *rest, **options)

    class GRU(nn.GRU):
        _orig = nn.GRU

        def forward(self, x, *rest):
            if x.device != fake.default:
                raise RuntimeError("it works only on the default device")
            return super().forward(x, *rest)

    on_one_device._orig = clip
    monkeypatch.setitem(sys.modules, "torch_xla", fake)
    monkeypatch.setenv("CPU_NUM_DEVICES", "8")
    monkeypatch.setattr(nn, "GRU", GRU)
    monkeypatch.setattr(nn.utils, "clip_grad_norm_", on_one_device)
    monkeypatch.setattr(functional, "batch_norm", with_biased_variance)
    monkeypatch.setattr(functional, "relu", lambda input: fake.put_off(torch.relu(input)))
    monkeypatch.setattr(torch.Tensor, "erfc", without_kernel)
    monkeypatch.setattr(torch, "_has_compatible_shallow_copy_type", lambda one, other: one.is_cpu == other.is_cpu)
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    yield fake
    torch.__future__.set_overwrite_module_params_on_conversion(False)


def live_and_on_xla(folder, body):
    (folder / "program.cs").write_text(START + body)
    live = sharpcheck.compare(folder / "program.cs", trace=folder / "trace", timeout=180)
    return live, replay(folder / "trace", xla.relocation(8)[0])


def places(report):
    return [(each.code, each.line, each.occurrences) for each in report.findings]


def test_what_only_xla_does_is_put_down_to_it(torch_xla, tmp_path):
    live, report = live_and_on_xla(tmp_path, CORRECT)

    assert (live.findings, report.verdict) == ((), Verdict.AGREES), str(report)
    assert places(report) == [("SC2012", 3, 2), ("SC2012", 6, 1)]
    assert "because of torch_xla" in report.findings[0].message
    assert report.findings[0].subject == "1.running_var"
    assert (report.calls.compared, report.unchecked) == (report.calls.seen, ())


def test_torchsharps_faults_are_found_once_as_in_the_live_run(torch_xla, tmp_path):
    live, report = live_and_on_xla(tmp_path, FAULTY)

    assert places(live) == [("SC1007", 2, 1), ("SC1011", 5, 1), ("SC1012", 6, 1), ("SC1001", 7, 1)]
    assert places(report) == places(live), str(report)


def test_a_data_parallel_gru_trains_on_any_device(torch_xla):
    whole, batch = nn.GRU(2, 3, batch_first=True).cuda(), torch.randn(4, 5, 2)
    replicas = reference.replicate(whole, ["cuda:1", "cuda:2"])
    optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in replicas]
    reference.data_parallel_step(replicas, optimizers, lambda replica, part: replica(part)[0].mean(), batch)

    whole(batch.cuda())[0].mean().backward()
    torch.testing.assert_close(replicas[1].weight_hh_l0.grad.cpu(), whole.weight_hh_l0.grad.cpu())
