"""SharpCheck.Distributed's collectives, on real gloo."""

import pytest

import sharpcheck
from sharpcheck import Verdict

COLLECTIVES = """
    var (rank, size) = (SharpCheck.Distributed.Rank, SharpCheck.Distributed.WorldSize);
    void Expect(Tensor found, Tensor wanted) {
        if (!found.cpu().allclose(wanted.to(found.dtype))) throw new Exception($"{found.str()} for {wanted.str()}");
    }
    foreach (var place in new[] { "cpu", $"cuda:{SharpCheck.Distributed.LocalRank}" }) {
        Tensor Mine() => (arange(4, dtype: float32) + rank + 1).to(device(place));
        var all = stack(Enumerable.Range(0, size).Select(each => arange(4, dtype: float32) + each + 1).ToArray());
        var whole = Mine();
        var view = whole.view(2, 2);
        SharpCheck.Distributed.AllReduce(whole);
        Expect(view.flatten(), all.sum(dim: 0));
        Expect(SharpCheck.Distributed.AllReduce(Mine(), SharpCheck.ReduceOp.Average), all.mean([0]));
        Expect(SharpCheck.Distributed.AllReduce(Mine(), SharpCheck.ReduceOp.Product), all.prod(0L));
        Expect(SharpCheck.Distributed.AllReduce(Mine().to(int64), SharpCheck.ReduceOp.Max), all[size - 1]);
        Expect(SharpCheck.Distributed.AllReduce(Mine().to(bfloat16), SharpCheck.ReduceOp.Min), all[0]);
        Expect(SharpCheck.Distributed.AllReduce(Mine().sum()), all.sum());
        Expect(stack(SharpCheck.Distributed.AllGather(Mine().view(2, 2).t())), all.view(size, 2, 2).transpose(1, 2));
        Expect(SharpCheck.Distributed.Broadcast(Mine(), size - 1), all[size - 1]);
        var strided = Mine();
        SharpCheck.Distributed.Broadcast(strided[TensorIndex.Slice(step: 2)]);
        Expect(strided, tensor(new float[] { 1, 2 + rank, 3, 4 + rank }));
        SharpCheck.Distributed.AllReduce(empty(0, device: device(place)));
        SharpCheck.Distributed.Barrier();
    }
    try { SharpCheck.Distributed.Broadcast(ones(1), size); return 1; } catch (ArgumentOutOfRangeException) { }
    Console.Write($"[{rank} of {size}]");
    return 0;
"""


@pytest.mark.parametrize("ranks", [None, 3])
def test_collectives_work_in_place_and_the_twins_follow(compare, ranks):
    report = compare(COLLECTIVES, ranks=ranks)

    assert (report.verdict, report.findings, report.unchecked, report.ranks) == (Verdict.AGREES, (), (), ranks), report
    size = ranks or 1
    assert sorted(report.output[1:-1].split("][")) == [f"{rank} of {size}" for rank in range(size)]


def test_collectives_work_with_no_oracle(write):
    report = sharpcheck.run(write(COLLECTIVES), ranks=2, timeout=180)

    assert (report.verdict, report.ranks) == (Verdict.RAN, 2), report


def test_the_ranks_findings_are_merged(compare):
    report = compare(
        """
        var model = Linear(2, 2);
        var optimizer = optim.SGD(model.parameters(), 0.1);
        if (SharpCheck.Distributed.Rank == 1) init.trunc_normal_(zeros(100), std: 0.02);
        model.call(ones(2)).sum().backward();
        optimizer.zero_grad();
        """,
        ranks=2,
    )

    assert [(each.line, each.ranks) for each in report.findings] == [(4, (1,)), (6, (0, 1))]
    assert report.exit_code == 1
    assert "on ranks 0 and 1." in str(report)
