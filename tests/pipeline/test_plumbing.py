"""Calls with no twin: devices, indices, numbers, elements read through `data<T>()`, and a loader's steps."""

import sharpcheck
from pipeline.builds import broken
from sharpcheck import Code, Verdict

RIGHT = """
    void Try(Action attempt) { try { attempt(); } catch (Exception error) { Console.WriteLine(error.GetType().Name); } }
    var grid = arange(24, float32).reshape(2, 3, 4).permute(2, 0, 1)[1.., TensorIndex.Colon, ^2..];
    var elements = grid.data<float>();
    var copy = new float[5];
    grid.contiguous().data<float>().CopyTo(copy, 1, 3);
    Console.WriteLine($"{elements[7]} {elements[2, 1, 0]} {elements.Count} {string.Join(' ', elements)} {copy.Sum()}");
    Console.WriteLine($"{elements.ToArray().Length} {elements.ToNDArray().Rank} {elements.Zip(elements, (a, b) => a * b).Max()}");
    foreach (var each in new[] { tensor(float.NaN), empty(0), ones(1).expand(3) }) Console.WriteLine(new List<float>(each.data<float>()).Count);
    Console.WriteLine($"{ones(2, complex64).data<(float, float)>().ToArray()[1]} {ones(2, @bool).data<bool>().First()}");
    Console.WriteLine($"{ones(2, float16).data<Half>()[1]} {ones(2, complex128).data<System.Numerics.Complex>()[0]}");
    elements[0, 0, 0] = 50;
    Console.WriteLine($"{elements[0]} {grid[TensorIndex.Ellipsis, TensorIndex.None, (0, 1)].sum().item<float>()}");
    Console.WriteLine($"{grid[TensorIndex.Bool(true), TensorIndex.Tensor(tensor(new[] { 1L })), TensorIndex.Slice(null, -1, 2)].ndim}");
    Console.WriteLine($"{device("CUDA:1")} {new Device(DeviceType.CPU, 0)} {device(2)} {(Device)"meta"} {CUDA} " + grid.device);
    Console.WriteLine($"{((Scalar)(Half)0.1).ToDouble()} {((Scalar)(1f, 2f)).Type} {(grid * double.NaN + long.MaxValue + true).ndim}");
    Try(() => _ = elements[12]);
    Try(() => _ = elements[-1]);
    Try(() => _ = elements[0, 2, 0]);
    Try(() => device("nowhere"));
    Try(() => device("mps"));
    var scope = NewDisposeScope();
    var gone = ones(2);
    scope.Dispose();
    Try(() => scope.MoveToOuter(gone));

    var rows = torch.utils.data.TensorDataset(arange(7));
    foreach (var (shuffle, dropLast, size) in new[] { (true, true, 3), (true, false, 7), (false, true, 9), (false, false, 2) })
    {
        var loader = torch.utils.data.DataLoader(rows, size, shuffle, seed: 1, drop_last: dropLast, disposeDataset: false);
        foreach (var batch in loader) break;
        Console.WriteLine($"{loader.Count()} {loader.Zip(loader).Count()} {loader.Take(1).Count()}");
        using var steps = loader.GetEnumerator();
        while (steps.MoveNext()) { }
        steps.MoveNext();
        steps.Reset();
        steps.MoveNext();
    }
    Console.WriteLine(torch.utils.data.DataLoader(rows, 2, new long[] { 5, 5, 0 }).Count());
    Try(() => torch.utils.data.DataLoader(new Failing(), 2).ToList());
    Try(() => torch.utils.data.DataLoader(rows, 2, new long[] { 70 }).ToList());

    class Failing : torch.utils.data.Dataset
    {
        public override long Count => 3;
        public override Dictionary<string, Tensor> GetTensor(long index) => throw new IOException();
    }
"""


def found(report):
    return [(each.line, each.code, each.torchsharp, each.pytorch) for each in report.findings]


def test_what_is_right_or_is_the_programs_own_mistake_is_no_finding(write, tmp_path):
    program, trace = write(RIGHT), tmp_path / "run.trace"
    report = sharpcheck.compare(program, output="capture", trace=trace, timeout=180)

    assert (report.verdict, report.findings) == (Verdict.AGREES, ()), str(report)
    assert report.output == sharpcheck.run(program, output="capture", timeout=180).output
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
