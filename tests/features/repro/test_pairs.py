"""Whole reproductions, one for each kind of program. Each takes several runs, so there are few."""

import re

import pytest

import sharpcheck
from sharpcheck import Code
from sharpcheck.cli import main
from support.paths import ROOT


def numbers(output):
    return [float(each) for each in re.findall(r"-?\d+\.?\d*(?:[eE][-+]?\d+)?", output.partition(":")[2])]


def test_a_whole_gpt_comes_down_to_the_call_that_differs(tmp_path, monkeypatch, capsys):
    source = (ROOT / "tests/cases/agrees/mini-gpt-cuda.cs").read_text()
    changed = source.replace("init.normal_(l.weight, 0.0, 0.02)", "init.xavier_normal_(l.weight)")
    (tmp_path / "gpt.cs").write_text(changed)
    monkeypatch.chdir(tmp_path)

    assert main(["repro", "gpt.cs"]) == 0

    files = {path.name: path.read_text() for path in (tmp_path / "gpt-repro").iterdir()}
    assert sorted(files) == ["issue.md", "repro.cs", "repro.py"]
    assert len(files["repro.cs"].splitlines()) <= 12
    assert files["repro.cs"].startswith("#:package TorchSharp-cpu@")
    for name in ("repro.cs", "repro.py"):
        assert "nn.init.xavier_normal_(weight)" in files[name]
        assert "sharpcheck" not in files[name].lower() and "cuda" not in files[name].lower()
        assert files[name] in files["issue.md"]
    outputs = re.findall(r"```text\n(.*)\n```", files["issue.md"])
    assert numbers(outputs[0]) != pytest.approx(numbers(outputs[1]), rel=0.01)
    printed = capsys.readouterr().out
    assert all(output in printed for output in outputs)
    assert re.search(r"^- TorchSharp: \d", files["issue.md"], re.MULTILINE)


def test_a_training_loop_keeps_the_rounds_that_it_needs_and_the_users_names(write):
    made = sharpcheck.reproduce(
        write("""
        var encoderNet = Sequential(Linear(20, 30), Tanh(), Linear(30, 1));
        var unrelated = Conv2d(3, 8, 3);
        var radam = optim.RAdam(encoderNet.parameters(), lr: 0.01);
        foreach (var round in Enumerable.Range(0, 20))
        {
            unrelated.call(rand(1, 3, 8, 8));
            encoderNet.zero_grad();
            encoderNet.call(randn(16, 20)).square().mean().backward();
            radam.step();
        }""")
    )

    assert made.finding.code is Code.UPDATE
    # RAdam's first five steps are plain ones. Without `lr` it would differ at once, by its default.
    assert "for (var i = 0; i < 6; i++)" in made.csharp and "for _ in range(6):" in made.python
    assert "radam = torch.optim.RAdam(encoder_net.parameters(), lr=0.01)" in made.python
    assert "Conv2d" not in made.csharp and "20" not in made.csharp.partition("\n")[2]


def test_a_module_class_is_kept_where_the_finding_needs_it_and_gpus_are_declared(write):
    made = sharpcheck.reproduce(
        write("""
        var net = new Shifted();
        net.to(device("cuda:3"));
        class Shifted : Module<Tensor, Tensor>
        {
            readonly Linear fc = Linear(8, 8);
            public Shifted() : base("shifted")
            {
                register_buffer("shift", randn(8), persistent: false);
                RegisterComponents();
            }
            public override Tensor forward(Tensor x) => fc.call(x) + get_buffer("shift");
        }""")
    )

    assert (made.csharp_output, made.python_output) == ("shift.device: cpu", "shift.device: cuda:0")
    assert "class Shifted(nn.Module):" in made.python and "persistent=False" in made.python
    assert "Linear" not in made.csharp
    assert made.gpus == 1 and made.csharp.startswith("#:package TorchSharp-cuda")
    assert "Needs a CUDA GPU" in made.csharp and "Needs a CUDA GPU" in made.python and "virtual GPUs" in made.issue


def test_an_exception_from_deep_in_a_sequential_is_brought_down_to_its_layer(write):
    made = sharpcheck.reproduce(
        write("Sequential(Linear(5, 6), ReLU(), GroupNorm(2, 6, affine: false)).call(randn(3, 5));")
    )

    assert made.csharp_output.startswith("ArgumentException: Invalid number of dimensions")
    assert made.python_output == "no exception"
    assert "GroupNorm" in made.python and "Sequential" not in made.python and "Linear" not in made.python


def test_a_closure_is_written_out_in_both_languages():
    made = sharpcheck.reproduce(ROOT / "tests/cases/differs/lbfgs-default-gradient-tolerance.cs")

    assert "def closure():" in made.python and "model.zero_grad()" in made.python
    assert numbers(made.csharp_output) < numbers(made.python_output)


def test_the_user_can_choose_a_warning_over_the_first_error(write):
    program = write("""
        clamp_min_(-ones(3), 0);
        var model = Linear(3, 1);
        var sgd = optim.SGD(model.parameters(), 0.1);
        model.call(ones(3)).backward();
        sgd.zero_grad();""")

    made = sharpcheck.reproduce(program, code="sc2001")

    assert (made.finding.line, made.finding.code) == (6, Code.ZEROS_FOR_NONE)
    assert (made.csharp_output, made.python_output) == ("has weight.grad: True", "has weight.grad: False")
    assert "clamp" not in made.csharp


def test_a_property_that_computes_its_value_is_written_as_the_property(write):
    made = sharpcheck.reproduce(write("var waiting = distributions.Exponential(ones(2) * 2); _ = waiting.variance;"))

    assert "waiting.variance" in made.python
