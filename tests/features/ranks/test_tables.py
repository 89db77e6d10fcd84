"""Expect.Shards, where each rank has one shard."""

import pytest

from sharpcheck import Code, Verdict

BY_ROW = """ using SharpCheck; using static SharpCheck.Distributed;
    manual_seed(0); var (shard, head) = (Parameter(randn(12, 6).chunk(2)[Rank].clone()), Linear(6, 2));
    Expect.Shards([shard], dim: 0); Expect.Replicas([head]);
    var optimizer = optim.SGD([shard, .. head.parameters()], 0.1);
    for (var step = 1; step <= 3; step++) {
        var (ids, y) = (randint(12, [16]), randn(16, 2)); shard.grad = null; head.zero_grad();
        var part = shard.index_select(0, (ids - Rank * 6).clamp(0, 5)) * ids.floor_divide(6).eq(Rank).unsqueeze(1);
        var rows = AllReduce(part.detach().clone()).chunk(2)[Rank].clone().requires_grad_();
        F.mse_loss(head.call(rows), y.chunk(2)[Rank]).backward();
        part.backward([cat(AllGather(rows.grad)) / 2]);
        foreach (var p in head.parameters()) AllReduce(p.grad, ReduceOp.Average);
        optimizer.step();
    }
"""
LOOKUP, GATHER, SHARD_BACKWARD, STEP = 7, 8, 10, 12


def test_a_table_that_trains_as_one_agrees(compare):
    report = compare(BY_ROW, ranks=2)

    assert (report.verdict, report.findings, report.unchecked) == (Verdict.AGREES, (), ()), report


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("Rank * 6", "Rank * 5", (Code.GATHERED_ROWS, GATHER, LOOKUP)),
        ("cat(AllGather(rows.grad))", "cat([rows.grad, rows.grad])", (Code.SHARD_UPDATE, STEP, SHARD_BACKWARD)),
    ],
    ids=["a wrong offset", "the other ranks' grads are not fetched"],
)
def test_a_mistake_is_found_with_its_cause(compare, old, new, expected):
    report = compare(BY_ROW.replace(old, new), ranks=2)

    assert [(each.code, each.line, each.cause_line) for each in report.findings] == [expected], report
