"""Ranks that call Broadcast and AllReduce themselves are held to the rules for replicas."""

import pytest

from sharpcheck import Code, Verdict

LOOP = """ using SharpCheck; using static SharpCheck.Distributed;
    var gpu = device($"cuda:{{Rank}}"); manual_seed(Rank);
    var model = {model}.to(gpu); var all = model.parameters().ToArray();
    {start}
    var optimizer = {optimizer};
    for (var step = 1; step <= 4; step++) {{
        manual_seed(step); var (x, y) = ({data});
        model.zero_grad(); {backward}
        {reduce}
        {step}
        {then}
    }}
"""
MODEL, START, OPTIMIZER, DATA, BACKWARD, REDUCE, STEP, THEN = 3, 4, 5, 7, 8, 9, 10, 11
EACH = "using (no_grad()) foreach (var p in all) "
USUAL = {
    "model": "Sequential(Linear(4, 5), Tanh(), Linear(5, 2))",
    "start": EACH + "Broadcast(p);",
    "optimizer": "optim.SGD(all, 0.1, momentum: 0.9)",
    "data": "randn(12, 4).chunk(WorldSize)[Rank].to(gpu), randn(12, 2).chunk(WorldSize)[Rank].to(gpu)",
    "backward": "F.mse_loss(model.call(x), y).backward();",
    "reduce": "foreach (var p in all) AllReduce(p.grad, ReduceOp.Average);",
    "step": "optimizer.step();",
    "then": "",
}
SUM = "foreach (var p in all) AllReduce(p.grad);"
FIRST_LAYER = {key: USUAL[key].replace("in all", "in all[..2]") for key in ("start", "reduce")}


def program(**changes):
    return LOOP.format(**USUAL | changes)


CORRECT = {
    "accumulation, a flat bucket, clipping and a metric": {
        "backward": "foreach (var (a, b) in x.chunk(2).Zip(y.chunk(2))) (F.mse_loss(model.call(a), b) / 2).backward();",
        "reduce": "var flat = AllReduce(cat(all.Select(p => p.grad.flatten()).ToList())) / WorldSize; "
        "foreach (var (p, g) in all.Zip(flat.split(all.Select(p => p.numel()).ToArray()))) p.grad.copy_(g.view_as(p));",
        "step": "nn.utils.clip_grad_norm_(all, 0.1); optimizer.step();",
        "then": "AllReduce(x.mean());",
    },
    "losses that are sums, and each rank steps some parameters": {
        "optimizer": "optim.Adam(all.Where((_, at) => at % WorldSize == Rank), 0.01)",
        "backward": "F.mse_loss(model.call(x), y, Reduction.Sum).backward();",
        "reduce": SUM,
        "then": "using (no_grad()) for (var at = 0; at < all.Length; at++) Broadcast(all[at], at % WorldSize);",
    },
    "weights that are averaged now and then": {
        "reduce": "AllReduce(x.mean());",
        "then": "if (step % 3 == 0) " + EACH + "AllReduce(p).div_(WorldSize);",
    },
    "a model for each rank": {"start": "", "reduce": "", "then": "AllReduce(model.call(x).mean().detach());"},
    "a declared sum, and a head for each rank": {
        "start": FIRST_LAYER["start"] + "Expect.Replicas([(Module)model[0]], summed: true);",
        "reduce": SUM.replace("in all", "in all[..2]"),
    },
}


@pytest.mark.parametrize("changes", CORRECT.values(), ids=CORRECT)
def test_correct_training_agrees(compare, changes):
    report = compare(program(**changes), ranks=2)

    assert (report.verdict, report.findings, report.unchecked) == (Verdict.AGREES, (), ()), report


MISTAKES = {
    "the broadcast misses a parameter": (
        {"start": USUAL["start"].replace("in all", "in all[..3]")},
        (Code.REPLICAS_START_UNEQUAL, MODEL, START, "2.bias on rank 1 differs"),
    ),
    "the reduction misses a parameter": (
        {"reduce": USUAL["reduce"].replace("in all", "in all[..3]")},
        (Code.PARALLEL_UPDATE, STEP, REDUCE, "2.bias on cuda:0 from its own gradient alone"),
    ),
    "a rank is left in eval()": (
        {"model": "Sequential(Linear(4, 2), BatchNorm1d(2))", "then": "if (Rank == 0) model.eval();"},
        (Code.TRAINS_IN_EVAL, BACKWARD, THEN, "in eval() on rank 0"),
    ),
    "clipping comes first": (
        {"backward": USUAL["backward"] + "nn.utils.clip_grad_norm_(all, 0.1);"},
        (Code.PARALLEL_UPDATE, STEP, BACKWARD, "clipped before they were reduced"),
    ),
    "nothing is reduced": ({"reduce": ""}, (Code.RANKS_PART, STEP, None, "after step(), ranks 0 and 1 differ")),
    "weights are summed": (
        {"reduce": "", "then": "if (step % 2 == 0) " + EACH + "AllReduce(p);"},
        (Code.PARALLEL_UPDATE, THEN, None, "2 times the mean"),
    ),
    "a wrapper's mean is divided again": (
        {
            "start": "var wrapper = DataParallel(model);",
            "backward": USUAL["backward"].replace("model", "wrapper"),
            "reduce": "foreach (var p in all) p.grad.div_(WorldSize);",
        },
        (Code.PARALLEL_UPDATE, STEP, REDUCE, "0.5 times the one-device gradient"),
    ),
    "one rank has a scheduler": (
        {
            "optimizer": USUAL["optimizer"] + "; var rates = optim.lr_scheduler.StepLR(optimizer, 1)",
            "then": "if (Rank == 1) rates.step();",
        },
        (Code.RANKS_PART, STEP, THEN, "after step(), ranks 0 and 1 differ"),
    ),
    "both get one part": (
        {"data": USUAL["data"].replace("[Rank]", "[0]")},
        (Code.SAME_SAMPLES, BACKWARD, DATA, "the same samples"),
    ),
    "uneven parts": (
        {"data": USUAL["data"].replace("12", "5")},
        (Code.UNEVEN_PARTS, REDUCE, DATA, "1.5 times as much"),
    ),
    "a layer is left to each rank": (FIRST_LAYER, (Code.RANKS_TRAIN_APART, BACKWARD, None, "its own 2.weight")),
}


@pytest.mark.parametrize(("changes", "expected"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_one_finding_with_its_cause(compare, changes, expected):
    report = compare(program(**changes), ranks=2)

    assert [(each.code, each.line, each.cause_line) for each in report.findings] == [expected[:3]], report
    assert expected[3] in report.findings[0].message


def test_ranks_that_are_stopped_before_they_combine_anything_are_unchecked(compare):
    report = compare(program(**CORRECT["weights that are averaged now and then"]), ranks=2, steps=2)

    assert (report.verdict, report.findings) == (Verdict.UNCHECKED, ()), report
    assert "stopped before" in report.unchecked[0].reason
