"""A call that has agreed many times is checked in native code. A run that saves a trace takes no such shortcut."""

import re

import pytest

from sharpcheck import Code, Verdict
from support.builds import broken

# Python imports this as it starts. It leaves a byte in a file for each event that reaches the checker.
COUNTING = """
import sys

def count(code, _):
    if code.co_qualname != "RunChecker._handle_events":
        return sys.monitoring.DISABLE
    with open(__file__ + ".heard", "ab") as file:
        file.write(b".")

sys.monitoring.use_tool_id(3, "counting")
sys.monitoring.register_callback(3, sys.monitoring.events.PY_START, count)
sys.monitoring.set_events(3, sys.monitoring.events.PY_START)
"""


@pytest.fixture
def compare_both_ways(compare, tmp_path):
    def told(report):
        findings = [(each.code, each.line, each.column, each.message, each.step) for each in report.findings]
        problems = [(each.line, each.message, each.notes) for each in report.problems]
        return report.verdict, findings, problems, report.calls, report.output

    def compare_twice(body, **options):
        report = compare(body, **options)
        assert told(report) == told(compare(body, trace=tmp_path / "trace", **options))
        return report

    return compare_twice


def test_repeats_do_not_reach_python(compare, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(COUNTING)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    report = compare("""
        manual_seed(1); var (x, layer) = (ones(4), Linear(4, 4));
        for (var i = 0; i < 500; i++)
        {
            _ = layer.call(x + rand(4) * i).relu().view(2, 2).sum(dim: 0)[i % 2].shape;
            x.to("cuda:1").exp().add_(1);
        }
    """)

    assert (report.verdict, report.calls.compared > 6000) == (Verdict.AGREES, True)
    # One site that took the long way would send 1,000.
    assert 0 < (tmp_path / "sitecustomize.py.heard").stat().st_size < 500


def test_a_fault_that_shows_only_after_many_calls_is_found(compare_both_ways, tmp_path):
    build = broken(
        tmp_path,
        "torch/Tensor pow swaps THSTensor_pow",
        "torch/Tensor atan2 swaps THSTensor_atan2",
        "Modules.Softplus forward swaps softplus",
    )
    report = compare_both_ways(
        """
        manual_seed(1); var layer = Softplus();
        for (var i = 0; i < 9; i++)
        {
            var (a, b) = (full(3, 100f), full(3, i < 7 ? 100f : 0.5f));
            a.pow(b);
            a.to("cuda:1").atan2(b.to("cuda:1"));
            layer.call(b);
            Console.WriteLine(rand(1).item<float>());
        }
        """,
        torchsharp=build,
    )

    assert [(each.code, each.line) for each in report.findings] == [(Code.RESULT_VALUE, line) for line in (6, 7, 8)]


def test_what_changes_between_repeats_is_followed(compare_both_ways):
    report = compare_both_ways("""
        manual_seed(1);
        var (layer, dropout, x) = (Linear(3, 3), Dropout(0.5), ones(2, 3));
        for (var i = 0; i < 24; i++)
        {
            if (i == 3) x.data<float>()[0, 0] = 5;
            if (i == 6) dropout.eval();
            if (i == 9) layer.weight = Parameter(eye(3));
            if (i == 12) x = ones(2, 3, requires_grad: true);
            if (i == 15) set_default_dtype(float64);
            using var scope = NewDisposeScope();
            using var mode = set_grad_enabled(i % 4 != 3);
            var y = dropout.call(layer.call(x)).sum(i % 2, keepdim: i > 18) * i;
            if (y.requires_grad) y.sum().backward();
            try { x.view(i < 20 ? 6 : 7); } catch (Exception) { Console.WriteLine("refused"); }
            Console.WriteLine($"{y.sum().item<float>()} {rand(2).dtype} {x[i % 2].shape[0]}");
        }
    """)

    assert (report.verdict, report.findings, report.unchecked) == (Verdict.AGREES, (), ())
    assert report.output.count("refused") == 4


def test_updates_by_hand_count_as_steps_however_often_they_are_repeated(compare_both_ways):
    report = compare_both_ways(
        """
        var w = ones(2, requires_grad: true);
        for (var i = 0; i < 8; i++)
        {
            (w * w).sum().backward();
            using (no_grad()) { w.sub_(w.grad * 0.1); w.grad.zero_(); }
            Console.WriteLine(i);
        }
        """,
        steps=4,
    )

    assert (report.stopped_after, report.output.split()) == (4, ["0", "1", "2", "3"])


def test_a_repeat_may_draw_on_a_gpu_that_no_call_has_named(compare_both_ways):
    report = compare_both_ways("""
        var (x, dropout) = (ones(64), Dropout(0.5));
        foreach (var index in new[] { 0, 0, 0, 1, 2, 3 })
        {
            var y = x.to($"cuda:{index}");
            rand_like(y); y.normal_(); dropout.call(y);
        }
    """)

    assert (report.verdict, report.findings) == (Verdict.AGREES, ())


def test_a_repeated_result_is_known_by_the_call_that_placed_it(compare_both_ways):
    report = compare_both_ways("""
        var x = ones(3).to("cuda:1");
        for (var i = 0; i < 6; i++)
        {
            var made = zeros(3, device: new Device("cuda:2"));
            var (y, z) = (x.relu().exp(), made.relu().exp());
            if (i == 5) y.add(z);
        }
    """)

    placed = [re.search(r"(cuda:\d).* line (\d+)", note) for note in report.problems[0].notes]
    assert [each.groups() for each in placed if each] == [("cuda:1", "2"), ("cuda:2", "5")]


def test_a_repeated_layer_begins_the_next_step(compare_both_ways, tmp_path):
    report = compare_both_ways(
        """
        var layer = Linear(2, 2); var optimizer = optim.SGD(layer.parameters(), 0.1);
        for (var i = 1; i <= 6; i++)
        {
            var y = layer.call(ones(2));
            full(2, 100f).pow(full(2, i < 5 ? 100f : 0.5f));
            y.sum().backward(); optimizer.step();
        }
        """,
        torchsharp=broken(tmp_path, "torch/Tensor pow swaps THSTensor_pow"),
    )

    assert [(each.code, each.line, each.step) for each in report.findings] == [(Code.RESULT_VALUE, 6, 5)]
