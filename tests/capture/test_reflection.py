"""Reflection and the like are followed. What cannot be followed gives `unchecked`, and never a finding."""

import pytest

import sharpcheck
from sharpcheck import Code, Verdict
from sharpcheck.capture.bridge.files import HOST
from support.paths import ROOT

PROGRAM = ROOT / "tests/cases/reflection.cs"


def test_each_indirect_call_is_compared_and_only_the_wrong_one_differs(tmp_path):
    trace = tmp_path / "run.trace"
    report = sharpcheck.compare(PROGRAM, trace=trace, timeout=180)

    # RAdam's default rate is another than PyTorch's, and Type.Missing leaves it out.
    assert [(each.line, each.code) for each in report.findings] == [(47, Code("SC2002")), (41, Code("SC1010"))]
    assert report.unchecked == ()
    assert report.output == sharpcheck.run(PROGRAM, output="capture", timeout=180).output
    assert sharpcheck.replay_trace(trace).findings[-1].message == report.findings[-1].message


def test_reflection_that_stays_out_of_torchsharp_makes_no_calls(compare):
    report = compare("""
        var x = ones(2);
        _ = typeof(Tensor).GetMethods().Select(each => each.Name + each.GetParameters().Length).ToList();
        typeof(Math).GetMethod("Sqrt")!.Invoke(null, [4]);
        typeof(Box).GetField("Held")!.SetValue(Activator.CreateInstance<Box>(), x);
        System.Linq.Expressions.Expression<Func<int, Box>> tree = size => new Box { Sizes = { size } };
        Console.Write(tree.Compile(true)(4).Sizes[0]);
        class Box { public Tensor? Held; public List<int> Sizes { get; } = []; }
    """)

    assert (report.verdict, report.calls.seen, report.unchecked, report.output) == (Verdict.AGREES, 1, (), "4")


@pytest.mark.parametrize(
    ("hidden", "reason"),
    [
        ('System.Reflection.MethodInvoker.Create(typeof(Tensor).GetMethod("neg_")!).Invoke(x);', "through reflection"),
        (
            f'System.Reflection.Assembly.LoadFrom("{HOST / "TorchVision.dll"}")'
            '.GetType("TorchSharp.torchvision+transforms+functional")!.GetMethod("hflip")!.Invoke(null, [x]);',
            "loads itself",
        ),
        (
            "var layer = ReLU(); Func<Module<Tensor, Tensor>, Tensor, Tensor, Tensor> hook = (_, _, y) => y * 2; "
            "layer.register_forward_hook(hook + hook); layer.call(x);",
            "delegate",
        ),
    ],
    ids=["invoker", "assembly", "multicast"],
)
def test_what_cannot_be_followed_is_unchecked_and_blames_no_later_call(compare, tmp_path, hidden, reason):
    trace = tmp_path / "run.trace"
    live = compare(f"\nvar x = ones(1, 2, 2);\n{hidden}\n_ = x + 1;", trace=trace)

    for report in (live, sharpcheck.replay_trace(trace)):
        assert (report.verdict, report.findings, report.unchecked[0].line) == (Verdict.UNCHECKED, (), 3)
        assert reason in report.unchecked[0].reason
