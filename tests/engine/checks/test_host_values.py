"""Values that come from C#: numbers that it turns into tensors, and what it writes straight to a tensor's memory."""

import sharpcheck
from sharpcheck import Code, Verdict

_SET_UP = "var (x, gpu, at) = (arange(4.0f), ones(4, device: CUDA), arange(2)); var mask = x > 1;"


def test_pytorch_is_given_the_number_that_was_written(compare, tmp_path):
    trace = tmp_path / "run.trace"
    live = compare(
        _SET_UP
        + """
        foreach (var _ in new int[3]) where(mask, 1.0, 0.0);
        mul(2.0, at);
        try { x[at] = 1.0; } catch (Exception) { }
        try { distributions.Normal(gpu, 1f).rsample(); } catch (Exception) { }
        """,
        trace=trace,
    )

    for report in (live, sharpcheck.replay_trace(trace)):
        found = [(each.line, each.code, each.occurrences) for each in report.findings]
        assert found == [(2, Code("SC1004"), 3), (3, Code("SC1004"), 1), (4, Code("SC1011"), 1), (5, Code("SC1011"), 1)]


def test_a_number_stays_a_tensor_where_pytorch_wants_one_or_the_program_has_declared_one(compare):
    report = compare(
        _SET_UP
        + """
        where(mask, x, 0.0); maximum(gpu, 0.5f); exp(1.0); x.index_select(0, 1); x[1] = 1f; x.index_put_(3.0, 0);
        F.mse_loss(x.sum(), 1f); MSELoss().call(x.sum(), 1f); distributions.Normal(x, 1f).log_prob(0.5f);
        Tensor total = 0.0;
        total += x.sum();
        where(mask, x.dim() > 0 ? total : 0.0, 1f);
        """
    )

    assert (report.verdict, report.findings, report.unchecked) == (Verdict.AGREES, (), ()), str(report)


def test_what_is_written_to_memory_is_input_also_in_a_weight_or_a_grad(compare):
    report = compare("""
        var (x, layer) = (zeros(4), Linear(4, 1));
        var (part, optimizer) = (x[1..], optim.SGD(layer.parameters(), 0.1, momentum: 0.9));
        for (var step = 0; step < 6; step++)
        {
            x.data<float>()[1] = step;
            System.Runtime.InteropServices.MemoryMarshal.Cast<byte, float>(x.bytes)[2] = 3;
            part.sum();
            layer.call(x).sum().backward();
            if (step < 3) continue;
            layer.weight.grad.data<float>()[0, 2] = 0.5f;
            if (step == 5) layer.weight.data<float>()[0, 0] = step;
            if (step > 3) optimizer.step();
        }
    """)

    assert (report.verdict, report.findings, report.unchecked) == (Verdict.AGREES, (), ()), str(report)
