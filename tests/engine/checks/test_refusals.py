"""Calls that one side refuses, and the warning that an error is put down to."""

import safetensors.torch
import torch

from sharpcheck import Code, Verdict


def errors(report):
    return [(error.code, error.line, error.cause_line) for error in report.errors]


def test_an_abort_where_pytorch_raises_has_pytorchs_message(compare):
    report = compare("""
        try { ones(2, 3).mm(ones(2, 3)); } catch (Exception) { }
        ones(2, 2).matmul(ones(2, 2, device: CUDA));
    """)

    assert (report.verdict, errors(report)) == (Verdict.DIFFERS, [(Code.ABORT, 3, None)])
    assert "same device" in report.findings[0].message


def test_a_crash_after_a_call_that_both_refuse_is_no_finding(compare):
    report = compare('try { ones(2, 3).mm(ones(2, 3)); } catch (Exception) { Environment.FailFast("stop"); }')

    assert (report.verdict, report.findings) == (Verdict.FAILED, ())


def test_a_save_that_throws_differs_unless_the_file_is_why(compare, tmp_path):
    report = compare(
        """
        void Try(Action save) { try { save(); } catch (Exception) { } }
        Try(() => Linear(2, 2).save(args[0] + "/missing/model"));
        Try(() => ones(2).save(args[0] + "/missing/tensor"));
        var layer = Linear(2, 3);
        layer.weight = Parameter(ones(2, 3).t());
        Try(() => layer.save(args[0] + "/model"));
        """,
        arguments=[str(tmp_path)],
    )

    assert errors(report) == [(Code.ONLY_TORCHSHARP_THROWS, 7, None)]


def test_the_wrong_loader_names_the_right_one(compare, tmp_path):
    state = torch.nn.Linear(2, 2).state_dict()
    torch.save(state, tmp_path / "pickle")
    safetensors.torch.save_file(state, tmp_path / "safe")
    report = compare(
        """
        void Try(Action load) { try { load(); } catch (Exception) { } }
        Directory.SetCurrentDirectory(args[0]);
        ones(3).save("archive"); ones(3).Save("plain"); Linear(2, 2).save("model");
        Try(() => Tensor.Load("archive"));
        Try(() => load("plain"));
        Try(() => Linear(2, 2).load("pickle"));
        Try(() => Linear(2, 2).load("safe", strict: false));
        load("model");
        """,
        arguments=[str(tmp_path)],
    )
    advice = [error.notes[0].partition("Load it with ")[2].partition("(")[0] for error in report.errors]

    assert advice == ["torch.load", "Tensor.Load", "load_py", "load_safetensors"]
    assert "Load it with the module's load()" in report.message


def test_the_steps_of_an_optimizer_that_pytorch_refuses_are_checked(compare):
    report = compare("""
        var layer = Linear(2, 2);
        var optimizer = optim.RAdam([new RAdam.ParamGroup(layer.parameters(), lr: 0.01), new([layer.bias], lr: 0.01)]);
        for (var i = 0; i < 8; i++) {
            layer.zero_grad(); layer.call(ones(2)).square().sum().backward();
            optimizer.step();
        }
        var plain = optim.SGD(layer.parameters(), 0.1, momentum: 0.9);
        plain.add_param_group(new SGD.ParamGroup([layer.bias], lr: 0.01));
        plain.step(); plain.step();
        optim.lr_scheduler.StepLR(plain, 1, 0.9, last_epoch: 4).step();
    """)
    refused = Code.ONLY_PYTORCH_THROWS

    assert errors(report) == [(refused, 3, None), (Code.UPDATE, 6, None), (refused, 9, None), (refused, 11, None)]
    assert report.errors[0].notes == ("In more than one group: bias.",)
    assert report.unchecked == ()


def test_a_warning_that_has_nothing_to_do_with_an_error_is_not_its_cause(compare):
    report = compare("""
        var net = new Net();
        var optimizer = optim.RAdam(net.head.parameters(), 0.01);
        for (var i = 0; i < 8; i++) {
            optimizer.zero_grad();
            var mean = net.head.call(ones(2));
            (i < 7 ? mean : normal(mean, ones(2)) - mean).square().sum().backward();
            optimizer.step();
        }
        net.eval();
        net.lstm.call(ones(3, 2), null);
        class Net() : Module("net") {
            public readonly Linear head = Linear(2, 2);
            public readonly LSTM lstm = LSTM(2, 2);
        }
    """)

    assert errors(report) == [
        (Code.UPDATE, 8, None),
        (Code.GRAD_VALUE, 7, None),
        (Code.ONLY_TORCHSHARP_THROWS, 11, None),
    ]


def test_apply_before_the_fields_are_registered_says_so(compare):
    report = compare("""
        new Block();
        class Block : Module {
            readonly Linear fc = Linear(2, 2);
            public Block() : base("block") { apply(_ => { }); RegisterComponents(); }
        }
    """)
    [error] = report.findings

    assert error.notes == (
        "The field fc, assigned at line 4, is not registered until RegisterComponents() has been called.",
    )
