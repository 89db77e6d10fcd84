"""C# programs that a real GPU would stop, or would run."""

import pytest

import sharpcheck
from sharpcheck import Verdict

POINTER_USES = {
    "bytes": "t.bytes = new byte[8];",
    "storage": "t.storage<Int64>()[0] = 1;",
    "half": "try { t.ReadCpuFloat16(0); } catch (Exception) { }",
}


@pytest.mark.parametrize("use", POINTER_USES.values(), ids=POINTER_USES)
def test_using_a_gpus_memory_from_the_cpu_is_an_error(compare, use):
    report = compare(f"var t = zeros(4, float16, device: CUDA);\n{use}\nt.sum();")

    assert report.verdict is Verdict.DIFFERS, str(report)
    assert [(each.code.value, each.line) for each in report.findings] == [("SC1011", 2)]


def test_it_stops_a_plain_run_too(write):
    report = sharpcheck.run(write("zeros(2, device: CUDA).bytes = new byte[8];"), timeout=180)

    assert report.verdict is Verdict.FAILED
    assert "GPU's memory" in report.message


def test_an_address_may_be_compared_and_other_faults_are_still_exceptions(write):
    program = write("""
        var t = arange(4, float32, device: CUDA);
        var storage = t.storage<float>();
        if (storage.data_ptr() != t[1].storage<float>().data_ptr() || storage.cpu()[2] != 2) return 1;
        try { return ((string)null).Length; } catch (NullReferenceException) { return 0; }
    """)
    report = sharpcheck.run(program, timeout=180)

    assert report.verdict is Verdict.RAN, str(report)


def test_a_replay_on_the_cpu_does_not_blame_torchsharp_for_cudas_rules(compare, tmp_path):
    trace = tmp_path / "run.trace"
    program = """
        var words = Embedding(5, 8, sparse: true).cuda();
        var q = words.call(tensor(new long[] { 1, 2, 1, 4 }, device: CUDA)).view(1, 2, 2, 8);
        F.scaled_dot_product_attention(q, q, q).transpose(1, 2).view(1, 2, 16).sum().backward();
        var gru = GRU(4, 3).cuda();
        gru.eval();
        gru.call(ones(5, 2, 4, device: CUDA), null).Item1.sum().backward();
    """
    live = compare(program, trace=trace)

    assert (live.verdict, live.findings, live.problems[0].line) == (Verdict.FAILED, (), 7), str(live)
    assert "only be called in training mode" in live.message
    for devices in ("cuda", "cpu"):
        assert sharpcheck.replay_trace(trace, on=devices).findings == ()
