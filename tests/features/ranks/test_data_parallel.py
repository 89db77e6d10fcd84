"""PyTorch's DistributedDataParallel around TorchSharp modules, and the rule that ranks train as one model."""

import pytest

import sharpcheck
from sharpcheck import Code, Verdict

LOOP = """
    var rank = SharpCheck.Distributed.Rank;
    var gpu = device({device});
    manual_seed(rank);
    var net = {model}.to(gpu);
    var model = SharpCheck.Distributed.DataParallel(net{options});
    {setup}
    var optimizer = {optimizer};
    for (var step = 1; step <= 3; step++) {{
        var x = randn(4 + rank, 3).to(gpu);
        model.zero_grad();
        {backward}
        {step}
    }}
    {after}
    class Branches : Module<Tensor, (Tensor, Tensor)> {{
        readonly Linear left = Linear(3, 2), right = Linear(3, 2), never = Linear(3, 2);
        public Branches() : base("branches") => RegisterComponents();
        public override (Tensor, Tensor) forward(Tensor x) => (left.call(x).sigmoid(), right.call(x));
    }}
"""
SETUP_LINE, BACKWARD_LINE, STEP_LINE = 7, 12, 13
USUAL = {
    "device": '$"cuda:{rank}"',
    "model": "Sequential(Linear(3, 4), BatchNorm1d(4), Dropout(0.2), Linear(4, 1))",
    "options": "",
    "setup": "",
    "optimizer": "optim.Adam(model.parameters(), 0.01)",
    "backward": "model.call(x).square().mean().backward();",
    "step": "optimizer.step();",
    "after": "",
}
BRANCHES = {"model": "new Branches()", "options": ", findUnusedParameters: true"}
BY_HAND = "using (no_grad()) foreach (var p in net.parameters()) "
HALF = {"model": "Linear(3, 16).to(bfloat16)", "backward": "model.call(x.to(bfloat16)).square().mean().backward();"}


def program(**changes):
    return LOOP.format(**USUAL | changes)


CORRECT = {
    "uneven batches, BatchNorm and dropout, then rank 0 alone": (
        3,
        {"after": "if (rank == 0) { net.eval(); net.call(ones(2, 3).to(gpu)); " + BY_HAND + "p.zero_(); }"},
    ),
    "accumulation and clipping on the CPU": (
        2,
        {
            "device": '"cpu"',
            "optimizer": "optim.SGD(net.parameters(), 0.1, momentum: 0.9)",
            "backward": "using (model.no_sync()) model.forward(-x).sum().backward(); model.call(x).sum().backward();",
            "step": "nn.utils.clip_grad_norm_(model.parameters(), 0.5); optimizer.step();",
        },
    ),
    "half precision": (3, HALF),
    "each rank uses another output": (
        2,
        BRANCHES | {"backward": "var (a, b) = model.call(x); (rank == 0 ? a : b).sum().backward();"},
    ),
    "one rank steps, and sends its weights": (
        8,
        {"step": "if (rank == 5) optimizer.step(); " + BY_HAND + "SharpCheck.Distributed.Broadcast(p, 5);"},
    ),
}


@pytest.mark.parametrize(("ranks", "changes"), CORRECT.values(), ids=CORRECT)
def test_correct_training_agrees(compare, ranks, changes):
    report = compare(program(**changes), ranks=ranks)

    assert (report.verdict, report.unchecked) == (Verdict.AGREES, ()), report
    assert {each.code for each in report.findings} <= {Code.RANDOM_STREAM, Code.UNEVEN_PARTS}, report


@pytest.mark.parametrize("name", ["accumulation and clipping on the CPU", "each rank uses another output"])
def test_correct_training_agrees_under_the_separate_capture(compare, name):
    report = compare(program(**CORRECT[name][1]), ranks=2, capture="separate")

    assert (report.verdict, report.unchecked, report.capture) == (Verdict.AGREES, (), "separate"), report


MISTAKES = {
    "set_ on one parameter": (
        {"step": "optimizer.step(); using (no_grad()) { var p = net.parameters().Last(); p.set_(p * 0.9); }"},
        (
            STEP_LINE,
            "set_() drops the hook that averages the gradient of 3.bias, so ranks 0 and 1 get different gradients",
        ),
    ),
    "a rank skips a step": (
        {"step": "if (rank != 1) optimizer.step();"},
        (STEP_LINE, "step() changes 0.weight and 5 more on rank 0, and not on rank 1"),
    ),
    "a rank skips the last step": (
        {"step": "if (rank == 1 || step < 3) optimizer.step();"},
        (STEP_LINE, "on rank 1, and not on rank 0"),
    ),
    "each rank has its own rate": (
        {"step": BY_HAND + "p.sub_(p.grad * 0.1 * (1 + rank));"},
        (STEP_LINE, "after sub_(), ranks 0 and 1 differ in 0.weight"),
    ),
    "a rank never steps, in half precision": (
        HALF | {"optimizer": "optim.Adam(model.parameters(), 0.001)", "step": "if (rank == 0) optimizer.step();"},
        (STEP_LINE, "on rank 0, and not on rank 1"),
    ),
    "tiny rates differ in the last step, and the wrapper is disposed": (
        {"step": BY_HAND + "p.sub_(p.grad * 1e-6 * (step < 3 ? 1 : 1 + rank));", "after": "model.Dispose();"},
        (STEP_LINE, "after sub_(), ranks 0 and 1 differ"),
    ),
    "the wrapper is bypassed": (
        {"backward": "net.call(x).square().mean().backward();"},
        (STEP_LINE, "after step(), ranks 0 and 1 differ"),
    ),
    "weights are drawn again after wrapping": (
        {"setup": "init.normal_(net.parameters().First());"},
        (SETUP_LINE, "after normal_(), ranks 0 and 1 differ in 0.weight"),
    ),
    "the model moves after wrapping": (
        {"setup": "net.to(CPU); net.to(gpu);", "model": "Linear(3, 1)"},
        (SETUP_LINE, "to() drops the hook that averages the gradient of weight"),
    ),
    "an unused parameter": (
        BRANCHES | {"options": "", "backward": "model.call(x).Item1.sum().backward();"},
        (BACKWARD_LINE, "gets no gradient, so the averaging never ends"),
    ),
}


@pytest.mark.parametrize(("changes", "expected"), MISTAKES.values(), ids=MISTAKES)
def test_what_makes_the_ranks_differ_is_one_finding_at_its_line(compare, changes, expected):
    report = compare(program(**changes), ranks=2)

    assert [(each.code, each.line, each.ranks) for each in report.errors] == [(Code.RANKS_PART, expected[0], (0, 1))], (
        report
    )
    assert expected[1] in report.errors[0].message


def test_an_unused_parameter_stops_the_averaging_under_the_separate_capture_too(compare):
    changes, (line, words) = MISTAKES["an unused parameter"]
    [finding] = compare(program(**changes), ranks=2, capture="separate").errors

    assert (finding.code, finding.line) == (Code.RANKS_PART, line) and words in finding.message


@pytest.mark.parametrize("capture", ["shared", "separate"])
def test_with_no_oracle_the_ranks_end_with_the_weights_of_one_model_on_the_whole_batch(write, capture):
    source = write("""
        var (rank, size) = (SharpCheck.Distributed.Rank, SharpCheck.Distributed.WorldSize);
        var gpu = device($"cuda:{rank}");
        manual_seed(0);
        var (x, y) = (randn(12, 3).chunk(size)[rank].to(gpu), randn(12, 1).chunk(size)[rank].to(gpu));
        manual_seed(rank);
        var model = SharpCheck.Distributed.DataParallel(new Loss().to(gpu));
        var optimizer = optim.SGD(model.parameters(), 0.1, momentum: 0.9);
        for (var step = 0; step < 4; step++) { using var scope = NewDisposeScope(); model.zero_grad(); model.call(x, y).backward(); optimizer.step(); GC.Collect(); }
        if (rank == size - 1) Console.Write(string.Join(" ", model.parameters().SelectMany(p => p.cpu().data<float>())));
        class Loss : Module<Tensor, Tensor, Tensor> {
            readonly Sequential layers = Sequential(Linear(3, 4), Tanh(), Linear(4, 1));
            public Loss() : base("loss") => RegisterComponents();
            public override Tensor forward(Tensor x, Tensor y) => F.mse_loss(layers.call(x), y);
        }
    """)  # noqa: E501
    alone, together = (sharpcheck.run(source, ranks=ranks, capture=capture, timeout=180) for ranks in (None, 3))

    assert (alone.verdict, together.verdict) == (Verdict.RAN, Verdict.RAN), together
    assert len(alone.output.split()) == 21
    assert list(map(float, together.output.split())) == pytest.approx(list(map(float, alone.output.split())), abs=1e-5)


def test_ranks_that_cannot_be_compared_are_unchecked(compare):
    last = "if (step < 3 || rank == 0) optimizer.step();"
    report = compare(program(model="Linear(3, 1)", step=last, after="if (rank == 1) net.to(float64);"), ranks=2)

    assert report.verdict is Verdict.UNCHECKED, report
    assert ["shape or dtype" in each.reason for each in report.unchecked] == [True]
