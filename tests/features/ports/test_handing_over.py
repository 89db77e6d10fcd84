"""The original is given the port's random draws, and nothing that either program sets, loads or computes."""

import pytest

import sharpcheck

PORT = """using TorchSharp; using static TorchSharp.torch; using static TorchSharp.torch.nn;
manual_seed(1); var random = new Random(0);
{data}
var (a, b) = (Linear(4, 8), Linear(8, 1)); var model = Sequential(a, Tanh(), b){cast};
using (no_grad()) {{ {init} }}
var optimizer = optim.Adam(model.parameters(), {rate});
for (var step = 0; step < 2; step++) {{
    {batch}
    model.zero_grad(); {loss}.backward(); optimizer.step();
}}
double Normal() => Math.Sqrt(-2 * Math.Log(random.NextDouble())) * Math.Sin(Math.Tau * random.NextDouble());
"""
ORIGINAL = """import random, numpy, torch; from torch import nn
torch.manual_seed(0); random.seed(0); numpy.random.seed(0)
{data}
a, b = nn.Linear(4, 8), nn.Linear(8, 1); model = nn.Sequential(a, nn.Tanh(), b){cast}
with torch.no_grad(): {init}
optimizer = torch.optim.Adam(model.parameters(), {rate})
for step in range(2):
    {batch}
    model.zero_grad(); {loss}.backward(); optimizer.step()
"""
USUAL = {
    "data": ("var X = randn(32, 4); var Y = X.sum(1, true);", "X = torch.randn(32, 4); Y = X.sum(1, True)"),
    "cast": ("", ""),
    "init": ("", "pass"),
    "rate": ("1e-3", "1e-3"),
    "batch": ("var (x, y) = (X, Y);", "x, y = X, Y"),
    "loss": ("functional.mse_loss(model.call(x), y)", "nn.functional.mse_loss(model(x), y)"),
}
HALF = {
    "cast": (".to(bfloat16)", ".bfloat16()"),
    "batch": ("var (x, y) = (X.to(bfloat16), Y.to(bfloat16));", "x, y = X.bfloat16(), Y.bfloat16()"),
}
ON_HOST = (
    "var rows = Enumerable.Range(0, 128).Select(_ => (float)Normal()).ToArray(); var X = tensor(rows).view(32, 4); "
    "var Y = tensor(rows.Chunk(4).Select(each => each.Sum()).ToArray()).view(32, 1);"
)
IN_NUMPY = "rows = numpy.random.randn(32, 4).astype('f'); X, Y = map(torch.tensor, (rows, rows.sum(1)[:, None]{}))"
SWAPS = (
    "var at = Enumerable.Range(0, 32).ToArray(); "
    "for (var i = 31; i > 0; i--) { var j = random.Next(i + 1); (at[i], at[j]) = (at[j], at[i]); } "
    "var x = stack(at.Select(i => X[i])); "
)
PERMUTED = "at = numpy.random.permutation(32); x, y = X[at], Y[at]"
LOADER = "torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, Y), 8, shuffle: true).GetEnumerator();"

RIGHT = {
    "numpy's data, a shuffle by hand, and a weight from its own view": {
        "data": (ON_HOST, IN_NUMPY.format("")),
        "batch": (SWAPS + "var y = stack(at.Select(i => Y[i]));", PERMUTED),
        "init": (
            "a.weight.copy_(a.weight.t().flip(0).t().clone()); init.orthogonal_(b.weight); b.bias.mul_(0.5);",
            "a.weight.copy_(a.weight.t().flip(0).t().clone()); nn.init.orthogonal_(b.weight); b.bias.mul_(0.5)",
        ),
    },
    "a loader for a permutation, and numpy's weights": {
        "data": (f"{USUAL['data'][0]} var it = {LOADER}", f"{USUAL['data'][1]}; at = numpy.random.permutation(32)"),
        "batch": (
            "it.MoveNext(); var (x, y) = (it.Current[0], it.Current[1]);",
            "x, y = (each[at[8 * step :][:8]] for each in (X, Y))",
        ),
        "init": ("init.normal_(a.weight, 0, 0.1);", "a.weight.copy_(torch.tensor(numpy.random.randn(8, 4) * 0.1))"),
    },
    "each logs on batches that the other does not draw": {
        "batch": (
            "model.eval(); model.call(X[randint(32, [8])]); model.train(); var at = randint(32, [8]); "
            "var (x, y) = (X[at], Y[at]);",
            "step or print(model(X[torch.randint(32, (6,))]).sum().item()); at = torch.randint(32, (8,)); "
            "x, y = X[at], Y[at]",
        )
    },
    "half precision in another spelling": HALF
    | {"loss": (USUAL["loss"][0], "((b(torch.tanh(x @ a.weight.T + a.bias)) - y) ** 2).mean()")},
}
# The edits, the first error's code, and its line.
WRONG = {
    "one element set": ({"init": ("", "a.bias[0] = 1")}, "SC1046", 4),
    "one number scaled": ({"init": ("", "b.bias.mul_(0.9)")}, "SC1046", 4),
    "a layer that only the original loads": (
        {"init": ("", "torch.save({'bias': torch.arange(8.0)}, 'a.pt'); a.load_state_dict(torch.load('a.pt'), False)")},
        "SC1046",
        4,
    ),
    "a copy that only the original makes": (
        {
            "init": ("", "c.load_state_dict(a.state_dict())"),
            "data": (USUAL["data"][0] + " var c = Linear(4, 8);", USUAL["data"][1] + "; c = nn.Linear(4, 8)"),
            "loss": ("(model.call(x) - c.call(x)).square().mean()", "(model(x) - c(x)).square().mean()"),
        },
        "SC1046",
        3,
    ),
    "set in the port only": ({"init": ("init.zeros_(b.bias);", "pass")}, "SC1046", 5),
    "host draws that reach nothing": (
        {"batch": ("random.Next(); var (x, y) = (X, Y);", "random.random(); x, y = X * 2, Y")},
        "SC1041",
        3,
    ),
    "targets that numpy computes otherwise": ({"data": (ON_HOST, IN_NUMPY.format(" * 1.01"))}, "SC1041", 3),
    "labels not shuffled": ({"batch": (SWAPS + "var y = Y.clone();", PERMUTED)}, "SC1041", 8),
    "a constant for a draw": (
        {"batch": ("random.Next(); var (x, y) = (X + 0.1, Y);", "x, y = X + 0.1 * torch.randn_like(X), Y")},
        "SC1041",
        8,
    ),
    "a rate in half precision": (HALF | {"rate": ("1.1e-3", "1e-3")}, "SC1043", 9),
    "a factor in half precision": (
        HALF | {"loss": (USUAL["loss"][0], "nn.functional.mse_loss(b(a(x).tanh() * 1.02), y)")},
        "SC1040",
        9,
    ),
}


@pytest.fixture
def ported(tmp_path):
    def compare(edits):
        paths = tmp_path / "Port.cs", tmp_path / "original.py"
        for side, (path, template) in enumerate(zip(paths, (PORT, ORIGINAL), strict=True)):
            path.write_text(template.format(**{name: pair[side] for name, pair in (USUAL | edits).items()}))
        return sharpcheck.compare(paths[0], against=paths[1], timeout=180)

    return compare


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_port_agrees(ported, name):
    report = ported(RIGHT[name])

    assert (report.verdict, report.port.steps) == ("agrees", 2), str(report)


@pytest.mark.parametrize("name", WRONG)
def test_a_mistake_is_not_handed_over(ported, name):
    edits, code, line = WRONG[name]
    report = ported(edits)

    assert (report.verdict, [(each.code, each.line) for each in report.errors]) == ("differs", [(code, line)])


def test_a_port_draws_the_same_numbers_as_without_the_checker(write, tmp_path):
    program = write(
        """
        var random = new Counting();
        string[] words = ["a", "b", "c", "d", "e"];
        Mix(words);
        random.Shuffle(words.AsSpan(1));
        await Task.Yield();
        Console.Write($"{string.Concat(words)} {random.Next(9)} {random.NextInt64(3, 9)}");
        Console.Write($" {Grid(1f)[0, 0]} {random.Calls}");
        ones(1);
        void Mix<T>(T[] items) => random.Shuffle(items);
        static T[,] Grid<T>(T item) => new T[,] { { item } };
        class Counting() : Random(1)
        {
            public int Calls;
            public override int Next(int high) => base.Next(high) + Calls++;
        }
        """
    )
    (original := tmp_path / "original.py").write_text("")

    printed = sharpcheck.run(program, timeout=180).output
    assert sorted(printed[:5]) == list("abcde") != list(printed[:5])
    assert sharpcheck.compare(program, against=original, timeout=180).output == printed


def test_a_draw_that_cannot_be_shared_leaves_the_port_unchecked(ported):
    report = ported({"batch": ("var (x, y) = (X * Normal(), Y);", "x, y = X * numpy.random.beta(9, 9), Y")})

    assert (report.verdict, report.errors) == ("unchecked", ())
    assert "the original's random draw at line 8" in report.message


def test_to_accept_a_start_that_the_original_sets_does_not_pass_the_steps(ported):
    report = ported({"init": ("init.ones_(b.bias); // sharpcheck: accept SC1046\n", "b.bias.zero_()")})

    assert (report.verdict, report.port.steps, len(report.accepted)) == ("unchecked", 0, 1), str(report)
