"""The package's helpers train as one device does, and are checked like any other code."""

import pytest

import sharpcheck
from sharpcheck import Code, Verdict

BOTH = """ using SharpCheck.Training;
    Device[] gpus = [device("cuda:0"), device("cuda:1"), device("cuda:2")];
    Sequential Build() => Sequential(Linear(7, 3), Tanh(), Linear(3, 2));
    Tensor Loss(Sequential model, Tensor x, Tensor y) => F.mse_loss(model.call(x), y, Reduction.{reduction});
    var (summed, alone) = (Reduction.{reduction} == Reduction.Sum, Build());
    var replicas = DataParallel.Replicate(Build, gpus, summed);
    alone.load_state_dict(replicas[0].state_dict());
    var optimizers = replicas.Append(alone).Select(each => optim.SGD(each.parameters(), 0.05, momentum: 0.9)).ToArray();
    var gaps = new List<Tensor>();
    {training}
    gaps.AddRange(replicas.SelectMany(each => each.parameters().Zip(alone.parameters(), (a, b) => a.cpu() - b)));
    Console.Write(gaps.Max(each => each.abs().max().item<float>()));
"""
STEP_LINE = 12
STEPS = """foreach (var size in new[] { 11, 2, 6 }) {
        var (x, y) = (randn(size, 7), randn(size, 2));
        var loss = DataParallel.Step(replicas, optimizers[..3], Loss, x, y, summed);
        alone.zero_grad(); var whole = Loss(alone, x, y); whole.backward(); optimizers[3].step();
        gaps.Add(loss.cpu() / whole - 1);
    }"""
LOOKUPS = """var table = Parameter(randn(12, 7));
    var embedding = new ShardedEmbedding(table, gpus, summed);
    var tables = optim.SGD([table, .. embedding.parameters()], 0.05);
    for (var step = 0; step < 3; step++) {
        var (ids, y) = (randint(12, [11, 2]), randn(11, 2, 2));
        embedding.zero_grad(); alone.zero_grad(); table.grad = null;
        var (rows, ys) = (embedding.call(ids.tensor_split(3)), y.tensor_split(3));
        for (var d = 0; d < 3; d++) { replicas[d].zero_grad(); Loss(replicas[d], rows[d], ys[d].to(gpus[d])).backward(); }
        DataParallel.AllReduceGrads(replicas, [4, 4, 3], summed);
        Loss(alone, table[ids], y).backward();
        foreach (var each in optimizers.Append(tables)) each.step();
    }
    gaps.Add(embedding.Table() - table);"""  # noqa: E501


@pytest.mark.parametrize(
    ("training", "reduction", "capture"),
    [(STEPS, "Mean", "separate"), (STEPS, "Sum", None), (LOOKUPS, "Mean", None)],
    ids=["a mean", "a sum", "a sharded table"],
)
def test_they_train_as_one_device_and_agree(write, training, reduction, capture):
    program = write(BOTH.format(training=training, reduction=reduction))
    plain, checked = sharpcheck.run(program), sharpcheck.compare(program, capture=capture)

    assert (checked.verdict, checked.findings, checked.unchecked) == (Verdict.AGREES, (), ()), checked
    assert max(float(plain.output), float(checked.output)) < 1e-5


@pytest.mark.parametrize(
    ("training", "old", "new", "code"),
    [
        (STEPS, "optimizers[..3]", "optimizers[1..3]", Code.REPLICAS_PART),
        (STEPS, "y, summed)", "y, summed: true)", Code.PARALLEL_UPDATE),
        (
            LOOKUPS,
            "foreach (var each in o",
            "embedding.Shards[1].grad.div_(3); foreach (var each in o",
            Code.SHARD_UPDATE,
        ),
    ],
    ids=["an optimizer is left out", "a mean is taken for a sum", "a shard's grad is changed"],
)
def test_a_broken_use_is_found(compare, training, old, new, code):
    report = compare(BOTH.format(training=training.replace(old, new), reduction="Mean"))

    assert [each.code for each in report.errors] == [code], report
    assert training is LOOKUPS or report.errors[0].line == STEP_LINE


def test_the_sampler_gives_each_rank_its_own_samples(compare):
    report = compare(
        """ using SharpCheck;
        manual_seed(0);
        var (x, y, model) = (randn(11, 3), randn(11, 1), Distributed.DataParallel(Linear(3, 1)));
        var (sampler, optimizer) = (new DistributedSampler(11), optim.SGD(model.parameters(), 0.1));
        foreach (var rows in sampler.Batches(0, 4).Concat(sampler.Batches(1, 4)).Select(each => tensor(each))) {
            model.zero_grad();
            F.mse_loss(model.call(x[rows]), y[rows]).backward();
            optimizer.step();
        }
        long[][] parts = [sampler.Indices(0), sampler.Indices(1), new DistributedSampler(11, false, dropLast: true).Indices(0)];
        var all = parts.Select(each => stack(Distributed.AllGather(tensor(each)), 1).flatten().data<long>()).ToList();
        if (Distributed.Rank == 0) all.ForEach(each => Console.WriteLine(string.Join(" ", each)));
        """,  # noqa: E501
        ranks=2,
    )
    first, second, in_order = ([*map(int, line.split())] for line in report.output.splitlines())

    assert (report.verdict, report.findings) == (Verdict.AGREES, ()), report
    assert sorted(first[:11]) == sorted(second[:11]) == [*range(11)]
    assert first != second and first[11:] == first[:1]
    assert in_order == [*range(10)]
