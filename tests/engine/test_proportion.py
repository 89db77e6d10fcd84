"""A call shows what it touches, and not all that is alive. A trace counts that, where a clock would be noisy."""

import zipfile

import pytest

import sharpcheck
from sharpcheck import Code, Verdict
from support.builds import broken
from support.paths import ROOT

GROWTH = ROOT / "benchmarks/speed/programs/growth"
CAPTURES = pytest.mark.parametrize("capture", ["shared", "separate"])


def found(report):
    return [(each.code, each.line) for each in report.findings]


@pytest.mark.parametrize(
    ("name", "size", "capture"),
    [
        ("indexed-layers.cs", 8, "shared"),
        ("named-layers.cs", 8, "separate"),
        ("groups.cs", 8, "shared"),
        ("hooks.cs", 8, "shared"),
        ("many-leaves.cs", 100, "shared"),
        ("many-leaves.cs", 100, "separate"),
    ],
)
def test_four_times_the_size_shows_four_times_the_tensors(tmp_path, name, size, capture):
    shown = []
    for each in (size, 4 * size):
        trace = tmp_path / f"{each}.trace"
        report = sharpcheck.compare(GROWTH / name, arguments=[str(each)], capture=capture, trace=trace, timeout=180)
        assert (report.verdict, report.unchecked) == (Verdict.AGREES, ())
        with zipfile.ZipFile(trace) as archive:
            shown.append(archive.read("events.jsonl").count(b'"storage"'))

    assert 3 * shown[0] < shown[1] < 4.4 * shown[0]
    replayed = sharpcheck.replay_trace(trace)
    assert (replayed.verdict, replayed.calls, found(replayed)) == (report.verdict, report.calls, found(report))


@CAPTURES
def test_a_container_that_is_changed_with_no_call_is_still_followed(compare, capture):
    report = compare(
        """
        var list = ModuleList<Linear>(Linear(1, 2), Linear(2, 3)); var named = new ModuleDict<Linear>();
        named.Add("a", list[0]); named.Add("b.c", list[1]);
        IList<Linear> items = list; IList<(string, Linear)> pairs = named;
        items.Insert(0, Linear(3, 1)); pairs.RemoveAt(0);
        Console.WriteLine($"{list.Count} {list[2].call(list[1].call(list[0].call(ones(3)))).numel()}");
        items[1] = items[2]; pairs.Add(("d", items[0]));
        list.append(Linear(4, 4), Linear(5, 5));
        Console.WriteLine($"{list[1] == named["b.c"]} {named[1].Item1} {named.Count} {list[4].weight.size(0)}");
        """,
        capture=capture,
    )

    assert (report.verdict, report.findings, report.output) == (Verdict.AGREES, (), "3 3\nTrue d 2 5\n")


def test_a_part_that_is_not_registered_is_found_at_the_call_that_names_it(compare):
    report = compare("""
        var net = new Net();
        net.layers.Add(net.layers[0]);
        net.layers.Add(Linear(2, 2));
        net.head = Linear(2, 2);
        net.get_parameter("head.weight");
        class Net : Module<Tensor, Tensor> {
            public ModuleList<Linear> layers = new(Linear(2, 2)); public Linear head = Linear(2, 2);
            public Net() : base("net") => RegisterComponents();
            public override Tensor forward(Tensor x) => x;
        }
    """)

    assert sorted(found(report)) == [(Code.RESULT_VALUE, 6), (Code.REGISTRATION, 4)]


@CAPTURES
def test_a_grad_that_only_pytorch_gives_is_found_at_the_backward(compare, tmp_path, capture):
    report = compare(
        """
        var leaves = Enumerable.Range(0, 50).Select(_ => ones(2, requires_grad: true)).ToList();
        leaves[7].square().sum().backward(retain_graph: true);
        """,
        torchsharp=broken(tmp_path, "torch/Tensor backward drops backward"),
        capture=capture,
    )

    assert found(report) == [(Code.GRAD_VALUE, 3)]


@CAPTURES
def test_a_result_that_keeps_its_grad_is_compared_with_the_leaves(compare, tmp_path, capture):
    trace = tmp_path / "trace"
    report = compare(
        """
        var (x, idle) = (ones(2, requires_grad: true), ones(5, requires_grad: true));
        var (kept, other) = (x.repeat(2), idle * 2); kept.retain_grad(); other.sum().backward();
        kept.mul_(3).sum().backward();
        """,
        capture=capture,
        trace=trace,
    )

    with zipfile.ZipFile(trace) as archive:
        last = [each for each in archive.read("events.jsonl").splitlines() if b'"leaves"' in each][-1]
    assert report.verdict is Verdict.AGREES
    assert [f'"shape":[{size}]'.encode() in last.replace(b" ", b"") for size in (2, 4, 5)] == [True, True, False]


def test_each_of_many_findings_survives_a_crash(compare):
    report = compare("var x = full(2, 0.5f);" + "\nerfinv(x);" * 40 + '\nEnvironment.FailFast("now");')

    assert found(report) == [(Code.RESULT_VALUE, line) for line in range(2, 42)]
    assert "crashed" in report.message and all(each.stack for each in report.findings)
