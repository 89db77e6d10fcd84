"""`--torchsharp`, on copies of the released DLL that are changed with Cecil."""

import pytest

import sharpcheck
from sharpcheck import Code, UsageError, Verdict
from sharpcheck.capture.bridge.files import HOST
from sharpcheck.capture.program import compiler
from support.builds import patched
from support.paths import ROOT

TESTS = ROOT / "tests"
HOP = TESTS / "cases/hop.cs"


def test_the_hop_agrees_on_the_released_build():
    report = sharpcheck.compare(HOP, timeout=300)

    assert (report.verdict, report.findings, report.calls.compared) == (Verdict.AGREES, (), report.calls.seen)


def test_grads_left_on_the_old_gpu_are_found_at_the_move(tmp_path):
    build = patched(tmp_path, "leave-grads")
    # A user's build brings its own libtorch, which must never be loaded.
    (build / "libtorch_cpu.so").write_text("not a library")

    alone = sharpcheck.run(HOP, torchsharp=build, timeout=300)
    assert (alone.verdict, alone.problems[0].line) == (Verdict.FAILED, 13)
    assert "Expected all tensors to be on the same device" in alone.message

    report = sharpcheck.compare(HOP, torchsharp=build / "TorchSharp.dll", timeout=300)
    first = report.errors[0]
    assert (report.exit_code, report.versions["torchsharp"]) == (1, "0.101.4")
    assert report.repairs[0].message.startswith("took the native library of TorchSharp 0.107.0, since")
    assert (first.code, first.line, first.column) == (Code.GRAD_DEVICE, 15, 5)
    assert first.message == "2 gradients stayed on cuda:0 when their parameters moved to cpu"
    assert [(item.subject, item.torchsharp, item.pytorch) for item in first.items] == [
        ("0.weight.grad", "cuda:0", "cpu"),
        ("0.bias.grad", "cuda:0", "cpu"),
    ]
    assert "Made by backward() at line 13, in step 1." in first.notes


@pytest.fixture(scope="module")
def renamed_fields(tmp_path_factory):
    return patched(tmp_path_factory.mktemp("build"), "renamed-fields")


def test_a_missing_private_field_costs_only_the_checks_that_need_it(compare, renamed_fields):
    report = compare(
        """
        var model = Sequential(Linear(2, 2), BatchNorm1d(2));
        var optimizer = optim.Adam(model.parameters());
        var scheduler = optim.lr_scheduler.StepLR(optimizer, 1);
        model.call(randn(4, 2)).square().sum().backward();
        optimizer.step();
        scheduler.step();
        model.state_dict();
        """,
        torchsharp=renamed_fields,
    )

    assert (report.verdict, report.findings, report.calls.compared) == (Verdict.AGREES, (), report.calls.seen)
    reasons = {each.call: (each.line, each.reason) for each in report.unchecked}
    assert {name: line for name, (line, _) in reasons.items()} == {
        **dict.fromkeys(["_internal_params", "_internal_buffers", "_internal_submodules", "_names"], 2),
        "_state": 3,
        "_last_lrs": 7,
    }
    assert reasons["_state"][1].endswith("needed to check an optimizer's state")


@pytest.mark.parametrize(
    "code",
    [
        "foreach (var each in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(ones(4)), 2)) each[0].sum();",
        "ones(4)[TensorIndex.Slice(1, 3)].sum();",
    ],
)
def test_a_missing_private_field_that_hides_computation_is_no_agreement(compare, renamed_fields, code):
    report = compare(code, torchsharp=renamed_fields)

    assert (report.verdict, report.findings) == (Verdict.UNCHECKED, ()), str(report)


@pytest.fixture(scope="module")
def hidden_faults(tmp_path_factory):
    return patched(tmp_path_factory.mktemp("build"), "hidden-faults")


def test_what_is_left_out_of_an_optimizer_a_file_or_a_batch_is_found_there(compare, hidden_faults, tmp_path):
    report = compare(
        """
        var model = Linear(2, 2);
        optim.SGD(model.parameters(), 0.1);
        model.save(args[0]);
        foreach (var batch in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(ones(5)), 2)) { }
        """,
        torchsharp=hidden_faults,
        arguments=[str(tmp_path / "model.dat")],
    )

    assert [(each.code, each.line, each.torchsharp) for each in report.findings] == [
        (Code.OPTIMIZER_STATE, 3, "0"),
        (Code.STATE_VALUE, 4, "bytes that cannot be read back"),
        (Code.RESULT_VALUE, 5, "sample 1"),
    ], str(report)


def test_a_layers_wrong_setting_is_told_at_its_line_once_it_leads_to_an_error(compare, hidden_faults, tmp_path):
    report = compare(
        """
        var idle = LeakyReLU(0.5);
        var used = LeakyReLU(0.25);
        Sequential(Conv2d(1, 1, 1), MaxPool2d(1), BatchNorm2d(1), Dropout(0), used).call(randn(2, 1, 2, 2));
        """,
        torchsharp=hidden_faults,
        trace=tmp_path / "run.trace",
    )

    for each in (report, sharpcheck.replay_trace(tmp_path / "run.trace")):
        found = [(finding.code, finding.line, finding.cause_line) for finding in each.findings]
        assert found == [(Code.LAYER_SETTING, 3, None), (Code.RESULT_VALUE, 4, 3)]
        assert (
            each.findings[0].message == "LeakyReLU() makes a layer whose negative_slope is -0.25, and in PyTorch 0.25"
        )


def test_a_build_for_another_libtorch_never_gets_the_installed_native_library(tmp_path):
    report = sharpcheck.compare(HOP, torchsharp=patched(tmp_path, "other-libtorch"), timeout=300)

    assert report.verdict is Verdict.REFUSED
    assert all(words in report.message for words in ("no libLibTorchSharp.so beside it", "libtorch 2.7.1"))


def test_grad_is_called_where_it_is_a_method(write, tmp_path):
    build = patched(tmp_path, "grad-method")
    code = "var w = ones(2, requires_grad: true); (w * 3).sum().backward(); Console.Write(w.grad!.sum().ToSingle());"
    report = sharpcheck.run(write(code), torchsharp=build, timeout=300)
    assert (report.output, report.repairs[0].message) == ("6", "changed `grad` to the method `grad()`"), str(report)

    source = "var w = TorchSharp.torch.ones(2); Console.Write(w.grad is null);"
    polished = compiler.ask("Shrinking.Polisher", {"source": source, "torchsharp": str(build / "TorchSharp.dll")})
    assert "w.grad() is null" in polished


def test_a_native_library_beside_the_build_is_the_one_that_is_used(tmp_path):
    (tmp_path / "TorchSharp.dll").symlink_to(HOST / "TorchSharp.dll")
    (tmp_path / "libLibTorchSharp.so").write_text("not a library")
    report = sharpcheck.compare(HOP, torchsharp=tmp_path, timeout=300)

    assert report.verdict is Verdict.BROKEN
    assert f"{tmp_path}/libLibTorchSharp.so could not be loaded" in report.message


def test_what_is_not_torchsharp_is_refused(tmp_path):
    with pytest.raises(UsageError, match="the folder that holds one"):
        sharpcheck.compare(HOP, torchsharp=tmp_path)
    assert "is not a build of TorchSharp" in sharpcheck.compare(HOP, torchsharp=HOST / "Mono.Cecil.dll").message
