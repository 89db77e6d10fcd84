"""A program on real GPUs, as far as virtual ones can play that part. See support/as_if_real.py."""

import os
from pathlib import Path

import pytest
import torch

import sharpcheck
import support.paths
from sharpcheck import Verdict
from sharpcheck.model.options import Options
from sharpcheck.runner.feature import Feature
from sharpcheck.runner.running import Runner
from support import forging
from support.in_process import replay, shifted

START = (
    "using TorchSharp; using static TorchSharp.torch; using static TorchSharp.torch.nn; "
    'using F = TorchSharp.torch.nn.functional; manual_seed(1); var gpu = device("cuda:1");'
)

DRAWS = """
    var (first, last) = (Linear(8, 32, device: gpu), Linear(32, 1, device: gpu));
    init.normal_(Embedding(20, 10, device: gpu).weight, 0, 0.02);
    var (dropout, channels) = (Dropout(0.3), Dropout2d(0.5));
    for (var step = 0; step < 2; step++) {
        var hidden = dropout.call(first.call(randn(16, 8, device: gpu)).relu());
        hidden = F.dropout(hidden + 1, 0.2, inplace: true);
        hidden = channels.call(hidden.view(16, 8, 2, 2)).view(16, 32);
        last.call(hidden).square().mean().backward();
        multinomial(tensor(new[] { 0.99f, 0.01f }, device: gpu), 1);
    }
"""
HIDDEN_DRAWS = """
    var x = ones(4, 2, 8, device: gpu);
    Sequential(Linear(8, 8), Dropout(0.5), Linear(8, 1)).to(gpu).call(x).sum().backward();
    MultiheadAttention(8, 2, 0.5).to(gpu).call(x, x, x, null, false, null).Item1.sum().backward();
    GRU(8, 8, 2, dropout: 0.5).to(gpu).call(x).Item1.sum().backward();
    var head = Linear(8, 1); init.zeros_(head.weight);
    Sequential(Dropout(0.5), head).to(gpu).call(x).sum().backward();
    F.dropout(zeros(64, device: gpu, requires_grad: true), 0.5).sum().backward();
"""
FAULTS = """
    init.trunc_normal_(zeros(40, 40, device: gpu), 0, 1, -2, 2);
    var layer = Linear(2, 2).to(gpu);
    layer.weight.grad = ones(2, 2, device: device("cuda:0"));
    backends.cudnn.allow_tf32 = false;
    Conv2d(3, 4, 3).to(gpu).call(randn(2, 3, 8, 8).to(gpu));
"""
TF32 = """
    var net = Sequential(
        Conv2d(3, 16, 3), BatchNorm2d(16), ReLU(true), MaxPool2d(2),
        Conv2d(16, 16, 3), ReLU(), Flatten(), Linear(400, 1)).to(gpu);
    net.call(randn(16, 3, 16, 16).to(gpu)).square().mean().backward();
    LSTM(16, 16).to(gpu).call(randn(6, 2, 16).to(gpu)).Item1.sum().backward();
    backends.cuda.matmul.allow_tf32 = true;
    Linear(64, 1).to(gpu).call(randn(1, 64).to(gpu)).sum().backward();
"""


class _AsIfReal(Feature):
    preloaded = ("support.as_if_real",)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    known = {}

    def report_and_trace(body):
        if body not in known:
            folder = tmp_path_factory.mktemp("real")
            (folder / "program.cs").write_text(START + body)
            options = Options(capture="separate", trace=folder / "trace", timeout=180)
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("PYTHONPATH", str(Path(support.paths.__file__).parents[1]), prepend=os.pathsep)
                [report] = Runner([_AsIfReal()]).reports_of(folder / "program.cs", options)
            assert report.devices and (report.devices.kind, report.devices.count) == ("real", 8), str(report)
            known[body] = report, folder / "trace"
        return known[body]

    return report_and_trace


def places(report):
    return [(each.code, each.line) for each in report.findings]


def with_changed(trace, path, pick, change, which=-1):
    """The trace up to an event in which `pick` finds a tensor, with other values in that."""
    described, events, blobs = forging.read(trace)
    at, tensor = [(at, found) for at, each in enumerate(events) if (found := pick(each))][which]
    blobs.append(change(torch.frombuffer(bytearray(blobs[tensor["data"]]), dtype=torch.float32)).numpy().tobytes())
    tensor["data"] = len(blobs) - 1
    return forging.write(path, [*events[: at + 1], forging.END], blobs, described)


def grad_of(shape):
    def pick(event):
        return next(
            (each["grad"] for each in event.get("leaves", ()) if each["shape"] == shape and "grad" in each), None
        )

    return pick


def test_only_the_draws_are_taken_and_masks_are_recovered(run):
    live, trace = run(DRAWS)
    for report in (live, sharpcheck.replay_trace(trace), replay(trace, shifted())):
        assert (report.verdict, report.findings) == (Verdict.AGREES, ()), str(report)
        assert {2, 3, 6} <= {each.line for each in report.unchecked} <= {2, 3, 6, 10}
        assert report.calls.compared == report.calls.seen


def test_a_wrong_grad_behind_recovered_masks_is_found(run, tmp_path):
    changed = with_changed(run(DRAWS)[1], tmp_path / "changed", grad_of([32, 8]), lambda grad: grad * 1.01)
    assert places(replay(changed, shifted())) == [("SC1009", 9)]


@pytest.mark.parametrize("change", [lambda kept: kept * 0.7, torch.zeros_like], ids=["not scaled", "all dropped"])
def test_a_wrong_dropout_is_found(run, tmp_path, change):
    def result_of_channels(event):
        result = event.get("result")
        return result if isinstance(result, dict) and result.get("shape") == [16, 8, 2, 2] else None

    changed = with_changed(run(DRAWS)[1], tmp_path / "changed", result_of_channels, change)
    assert places(replay(changed, shifted())) == [("SC1007", 8)]


def test_what_depends_on_a_draw_that_no_result_shows_is_unchecked(run):
    live, trace = run(HIDDEN_DRAWS)
    for report in (live, sharpcheck.replay_trace(trace), sharpcheck.replay_trace(trace, on="cpu")):
        assert (report.verdict, report.findings) == (Verdict.UNCHECKED, ()), str(report)
        assert {each.line for each in report.unchecked if each.essential and each.call == "backward()"} == {
            3,
            4,
            5,
            7,
            8,
        }


def test_a_wrong_draw_a_wrong_device_and_rounding_without_tf32_are_found(run):
    assert places(run(FAULTS)[0]) == [("SC1008", 2), ("SC1012", 4), ("SC1007", 6)]


def test_tf32_is_allowed_for(run):
    report, _ = run(TF32)
    assert (report.verdict, report.findings) == (Verdict.AGREES, ()), str(report)


def test_a_wrong_grad_is_found_in_spite_of_tf32(run, tmp_path):
    changed = with_changed(run(TF32)[1], tmp_path / "changed", grad_of([16, 16, 3, 3]), lambda grad: grad * 2, 0)
    assert [code for code, _ in places(replay(changed, shifted()))] == ["SC1009"]
