"""Calls with no twin: devices, indices, numbers, elements read through `data<T>()`, and a loader's steps."""

import sharpcheck
from sharpcheck import Code, Verdict
from support.builds import broken
from support.paths import ROOT

RIGHT = ROOT / "tests/cases/plumbing.cs"


def found(report):
    return [(each.line, each.code, each.torchsharp, each.pytorch) for each in report.findings]


def test_what_is_right_or_is_the_programs_own_mistake_is_no_finding(tmp_path):
    trace = tmp_path / "run.trace"
    report = sharpcheck.compare(RIGHT, output="capture", trace=trace, timeout=180)

    assert (report.verdict, report.findings) == (Verdict.AGREES, ()), str(report)
    assert report.output == sharpcheck.run(RIGHT, output="capture", timeout=180).output
    assert report.output.count("Exception") == 8
    assert sharpcheck.replay_trace(trace).findings == ()


def test_a_gpu_that_is_not_there_fails_the_program_and_is_no_difference(compare):
    report = compare('ones(1); device("cuda");', devices=0)

    assert (report.verdict, report.findings) == (Verdict.FAILED, ())


def test_plumbing_is_not_counted_among_the_calls(compare):
    report = compare('_ = ones(3)[1..].to(device("cpu")).data<float>().ToArray();')

    assert report.calls.seen == 4


def test_each_fault_is_found_at_its_own_call_in_a_run_and_in_its_trace(compare, tmp_path):
    build = broken(
        tmp_path,
        "torch/TensorIndex op_Implicit turns -1 -2",
        "torch/TensorIndex .cctor turns 3 0",
        "torch/Device ToString drops ToLower",
        "torch/Device .ctor turns 2 3",
        "ScalarExtensionMethods ToScalar swaps THSTorch_complex64_to_scalar",
        "Utils.TensorAccessor`1 CopyTo turns 1 2",
        "Utils.TensorAccessor`1 GetEnumerator turns 1 2",
        "Utils.TensorAccessor`1 TranslateIndex turns 1 2",
        "Modules.DataLoader`2/DataLoaderEnumerator MoveNext swaps Range",
        "DisposeScope MoveToOuter turns 1 0",
    )
    report = compare(
        """
        void Try(Action attempt) { try { attempt(); } catch { } }
        var grid = arange(6).reshape(2, 3);
        _ = grid[^1..];
        _ = grid[TensorIndex.Ellipsis];
        _ = $"{CUDA}";
        _ = new Device("cuda:1");
        _ = (Scalar)new System.Numerics.Complex(1, 2);
        _ = grid.data<long>().ToArray();
        _ = arange(2).data<long>().Sum();
        _ = grid.data<long>()[1, 2];
        foreach (var batch in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(grid), 2)) { }
        using var scope = NewDisposeScope();
        Try(() => ones(1).MoveToOuterDisposeScope());
        """,
        torchsharp=build,
        trace=tmp_path / "run.trace",
    )

    assert found(report)[:-1] == [
        (4, Code.RESULT_VALUE, "slice(-2, None, None)", "slice(-1, None, None)"),
        (5, Code.RESULT_VALUE, "None", "Ellipsis"),
        (6, Code.RESULT_VALUE, "CUDA", "cuda"),
        (7, Code.RESULT_VALUE, "cpu", "cuda:1"),
        (8, Code.RESULT_VALUE, "(2+1j)", "(1+2j)"),
        (9, Code.RESULT_VALUE, "0", "1"),
        (10, Code.RESULT_VALUE, "0", "1"),
        (11, Code.RESULT_VALUE, "3", "5"),
        (12, Code.RESULT_VALUE, "no more batches", "2 samples"),
    ], str(report)
    assert found(report)[-1][:2] == (14, Code.ONLY_TORCHSHARP_THROWS)
    assert found(sharpcheck.replay_trace(tmp_path / "run.trace")) == found(report)


def test_what_the_released_build_reads_wrongly(compare):
    report = compare("""
        _ = tensor(new System.Numerics.Complex(1, 2)).conj().data<System.Numerics.Complex>()[0];
        zeros(0, 3).data<float>().ToArray();
    """)

    assert [(each.line, each.code) for each in report.findings] == [
        (2, Code.RESULT_VALUE),
        (3, Code.ONLY_TORCHSHARP_THROWS),
    ]
    assert report.problems[0].notes == ("PyTorch does not throw here.",)
    assert [each.known[0].id for each in report.findings] == ["data-ignores-conj", "to-array-of-empty-matrix"]
