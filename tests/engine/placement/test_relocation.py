"""All of a replay on other devices that does not need XLA: on the CPU, and on other virtual GPUs."""

import pytest
import torch

import sharpcheck
from sharpcheck import Verdict, reference
from sharpcheck.engine.placement.on_cpu import OnCpu
from sharpcheck.engine.placement.relocation import Relocation
from sharpcheck.system.labelled_devices.generators import host_state
from support import forging
from support.in_process import replay, shifted

STALE_GRADS = forging.RECORDED / "stale-grads.trace"
USINGS = "using TorchSharp; using static TorchSharp.torch; using static TorchSharp.torch.nn;"

CORRECT = """
    cuda.manual_seed_all(1);
    var (first, second) = (device("cuda:0"), device(DeviceType.CUDA, 1));
    var source = ones(2);
    foreach (var x in new[] { source.cuda(), source.to("cuda:1"), source.to(DeviceType.CUDA, 2) }) x.cpu().add_(1);
    source.to(first).mul_(3);
    var model = Sequential(Linear(4, 8), Dropout(0.5), BatchNorm1d(8), Dropout(0.2, inplace: true));
    model.call(randn(3, 4)).square().sum().backward();
    model.cuda();
    var head = MultiheadAttention(8, 2, 0.3).to(second);
    var optimizer = optim.SGD(model.parameters().Concat(head.parameters()), 0.1, momentum: 0.9);
    for (var step = 0; step < 2; step++) {
        var hidden = model.call(randn(5, 4, device: first)).to(second).unsqueeze(1);
        head.call(hidden, hidden, hidden, null, false, null).Item1.square().mean().backward();
        optimizer.step();
        model.zero_grad();
        head.zero_grad();
    }
    var there = ones(1, device: second);
    Console.WriteLine($"{there.device} {there.device_type} {there.device_index} {there.is_cuda}");
    model.cpu();
"""
RANDN_LINE, QUESTIONS_LINE = 13, 20

MIXED = """
    var layer = Linear(3, 1).to(device("cuda:0"));
    try { layer.call(ones(2, 3, device: device("cuda:1"))); } catch (Exception) { }
    try { ones(1, device: device("cuda:9")); } catch (Exception) { }
    var weight = Parameter(ones(2, device: device("cuda:0")));
    weight.grad = ones(2, device: device("cuda:1"));
    try { weight.sum().backward(); } catch (Exception) { }
    var bias = Parameter(ones(2));
    bias.grad = ones(2, device: device("cuda:1"));
    bias.sum().backward();
"""

NAMED = """
    var x = ones(2, 3, device: CUDA, names: ["row", "column"]);
    var y = (x * x).t().exp();
    var other = y.rename(["column", "line"]).t();
    try { x.add(other); } catch (Exception) { }
"""


def recorded(factory, body):
    folder = factory.mktemp("recorded")
    (folder / "program.cs").write_text(USINGS + body)
    return sharpcheck.compare(folder / "program.cs", trace=folder / "trace", timeout=180), folder / "trace"


@pytest.fixture(scope="module")
def correct(tmp_path_factory):
    live, trace = recorded(tmp_path_factory, CORRECT)
    assert (live.verdict, live.findings, live.unchecked) == (Verdict.AGREES, (), ()), str(live)
    return trace


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return recorded(tmp_path_factory, MIXED)


@pytest.fixture
def moves_make_new_parameters():
    """As every move between the CPU and XLA does."""
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    yield
    torch.__future__.set_overwrite_module_params_on_conversion(False)


def places(found):
    return [(each.code, each.line) for each in found]


def test_on_other_devices_only_the_plain_draws_are_taken_from_the_trace(correct):
    report = replay(correct, shifted())

    assert (report.verdict, report.findings) == (Verdict.AGREES, ()), str(report)
    [draws] = report.unchecked
    assert (draws.line, "taken as input" in draws.reason) == (RANDN_LINE, True)


def test_on_labelled_gpus_every_call_and_every_draw_is_compared(correct):
    report = sharpcheck.replay_trace(correct, on="labels")

    assert (report.verdict, report.findings, report.unchecked) == (Verdict.AGREES, (), ()), str(report)
    assert "calls compared, on 8 labelled GPUs)." in str(report)


def test_on_labelled_gpus_the_findings_are_those_of_the_live_run(mixed):
    def findings(report):
        return [(each.code, each.line, each.subject, each.pytorch[:40]) for each in report.findings]

    for live, trace in (mixed, (sharpcheck.replay_trace(STALE_GRADS, on="cuda"), STALE_GRADS)):
        assert findings(sharpcheck.replay_trace(trace, on="labels")) == findings(live) != []


def test_without_named_tensors_only_the_calls_that_use_names_are_unchecked(tmp_path_factory):
    live, trace = recorded(tmp_path_factory, NAMED)
    report = sharpcheck.replay_trace(trace, on="labels")

    assert (live.verdict, report.verdict, report.findings) == (Verdict.AGREES, Verdict.UNCHECKED, ()), str(report)
    assert {each.line for each in report.unchecked if "names of dimensions" in each.reason} == {2, 4, 5}
    assert {each.line for each in report.unchecked} == {2, 4, 5}


def test_on_the_cpu_a_run_on_gpus_does_not_pass(correct):
    report = sharpcheck.replay_trace(correct, on="cpu")

    assert (report.verdict, report.findings) == (Verdict.UNCHECKED, ()), str(report)
    assert {each.line for each in report.unchecked} == {5, RANDN_LINE, QUESTIONS_LINE}
    assert "calls compared, on the CPU)." in str(report)


@pytest.mark.parametrize("relocation", [shifted, lambda: None], ids=["elsewhere", "as recorded"])
def test_a_wrong_grad_behind_dropout_is_found(correct, tmp_path, relocation):
    described, events, blobs = forging.read(correct)
    last_backward = [each for each in events if "leaves" in each][-1]
    grad = next(
        each["grad"] for each in last_backward["leaves"] if (each["shape"], each["device"]) == ([8, 4], "cuda:0")
    )
    blobs.append((torch.frombuffer(bytearray(blobs[grad["data"]]), dtype=torch.float32) * 2).numpy().tobytes())
    grad["data"] = len(blobs) - 1
    events[events.index(last_backward) + 1 :] = [forging.END]

    report = replay(forging.write(tmp_path / "altered", events, blobs, described), relocation())
    assert (places(report.findings), report.findings[0].subject) == ([("SC1009", 14)], "0.weight.grad")


def test_findings_name_the_devices_that_stand_in():
    report = replay(STALE_GRADS, shifted())

    assert places(report.findings) == [("SC1002", 13)]
    assert (report.findings[0].torchsharp, report.findings[0].pytorch) == ("cuda:3", "cpu")
    assert "PyTorch would not throw" in report.message


def test_on_the_cpu_the_reference_still_judges_a_move():
    report = sharpcheck.replay_trace(STALE_GRADS, on="cpu")
    assert (places(report.findings), report.findings[0].count) == ([("SC1002", 13)], 2)
    assert (report.findings[0].torchsharp, report.findings[0].pytorch) == ("cuda:0", "cpu")


@pytest.mark.usefixtures("moves_make_new_parameters")
def test_twins_are_followed_through_moves_that_replace_them(correct):
    layer = torch.nn.Linear(1, 1)
    before, expected = layer.weight, reference.after_move(reference.layout_of(layer), "cuda:0")
    assert layer.cuda().weight is not before
    assert not reference.violations(expected, reference.layout_of(layer))

    report = replay(correct, shifted())
    assert (report.verdict, report.findings) == (Verdict.AGREES, ()), str(report)
    [finding] = replay(STALE_GRADS, shifted()).findings
    assert (finding.subject, finding.notes[0]) == ("scale.grad", "Made by backward() at line 11, in step 1.")


@pytest.mark.usefixtures("moves_make_new_parameters")
@pytest.mark.parametrize("name", forging.FOUND_IN)
def test_the_traces_for_xla_have_their_findings_on_the_cpu_and_on_other_gpus(name):
    for report in (replay(forging.RECORDED / f"{name}.trace", each) for each in (OnCpu(8), shifted())):
        assert places(report.findings) == forging.FOUND_IN[name]
    assert report.calls.compared == report.calls.seen


def test_a_call_that_mixes_two_devices_is_refused_before_it_is_made(mixed):
    live, trace = mixed
    report = replay(trace, shifted())

    assert places(report.findings) == places(live.findings) == [("SC1012", 6), ("SC1012", 9)]
    assert [(each.line, each.reason) for each in report.unchecked] == [(4, "no device stands for cuda:9 here")]

    # Had TorchSharp let them through, the twin's refusals would show. The virtual GPUs' own have other words.
    described, events, blobs = forging.read(trace)
    lenient = forging.write(trace.with_name("lenient"), [each | {"error": None} for each in events], blobs, described)
    refusals = {each.line: each.pytorch for each in replay(lenient, shifted()).findings}
    ours = "RuntimeError: Expected all tensors to be on the same device, but found cuda:{} and cuda:{}."
    assert (refusals[3], refusals[7]) == (ours.format(4, 3), ours.format(3, 4))


@pytest.mark.usefixtures("moves_make_new_parameters")
def test_a_grad_that_its_twin_cannot_hold_leaves_the_backward_unchecked(mixed, monkeypatch):
    """PyTorch answers so for a tensor on the CPU and one on XLA."""
    monkeypatch.setattr(torch, "_has_compatible_shallow_copy_type", lambda one, other: one.is_cpu == other.is_cpu)
    live, trace = mixed
    report = replay(trace, shifted())

    assert places(report.findings) == places(live.findings)
    assert (report.unchecked[-1].line, "its twin cannot hold it" in report.unchecked[-1].reason) == (10, True)


def test_too_few_devices_are_refused(correct):
    with pytest.raises(sharpcheck.UsageError, match="uses cuda:1, and only 1 devices"):
        replay(correct, Relocation([torch.device("cuda:0")]))


@pytest.mark.parametrize(("seed", "draws_before"), [(0, 0), (0x5EED_0003, 2), ((1 << 64) - 1, 700)])
def test_the_host_draws_what_a_virtual_gpu_does(seed, draws_before):
    gpu = torch.Generator("cuda:1").manual_seed(seed)
    gpu.set_offset(4 * draws_before)
    host = torch.Generator().set_state(host_state(seed, 4 * draws_before))
    assert torch.equal(torch.rand(2000, generator=host), torch.rand(2000, generator=gpu, device="cuda:1").cpu())


def test_options_that_do_not_go_together():
    for options in ({"on": "tpu"}, {"devices": 2}, {"on": "xla", "devices": "real"}):
        with pytest.raises(sharpcheck.UsageError):
            sharpcheck.replay_trace(STALE_GRADS, **options)


def test_a_function_that_a_later_pytorch_has_removed_is_unchecked(tmp_path_factory, monkeypatch):
    def removed(*_, **__):
        raise RuntimeError("This function was deprecated since version 1.9 and is now removed.")

    _, trace = recorded(tmp_path_factory, "eye(2).cholesky().sum();")
    monkeypatch.setattr(torch.Tensor, "cholesky", removed)
    monkeypatch.setattr("sharpcheck.engine.mapping.twin_call._HAS_LATER_REMOVALS", True)
    report = replay(trace)

    assert (report.verdict, report.findings) == (Verdict.UNCHECKED, ()), str(report)
    assert [(each.call, "has removed it" in each.reason) for each in report.unchecked] == [("cholesky()", True)]
