"""A port that does not train is compared up to what each program reads out."""

import re

import numpy
import pytest

import sharpcheck
from sharpcheck.features.ports.weights import mistakes
from support.paths import ROOT

PREDICTIONS = ROOT / "benchmarks" / "port_mutants" / "predictions"
PORT = """using TorchSharp; using static TorchSharp.torch; using static TorchSharp.torch.nn; manual_seed(1);
var model = Sequential(Linear(6, 12), ReLU(), Linear(12, 5)); var x = randn(40, 6); var y = arange(40) % 5;
{0}
{1}
"""
ORIGINAL = """import torch; from torch import nn
model = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 5)); x = torch.randn(40, 6); y = torch.arange(40) % 5
{0}
{1}
"""
TRAINING = (
    "var sgd = optim.SGD(model.parameters(), 0.5); functional.cross_entropy(model.call(x), y).backward(); sgd.step();",
    "sgd = torch.optim.SGD(model.parameters(), 0.5); nn.functional.cross_entropy(model(x), y).backward(); sgd.step()",
)
SOFTMAX = (
    "var e = model.call(x)[0].data<float>().Select(each => Math.Exp(each * {})).ToArray(); "
    'Console.WriteLine(string.Join(" ", e.Select(each => $"{{each / e.Sum():P2}}")));'
)
ACCURACY = "Console.WriteLine(model.call(x).{}(1).eq(y).sum().item<long>() / 40.0);"
MEAN_ACCURACY = "print((model(x).argmax(1) == y).float().mean().item())"
LABELS = "for (var i = 0; i < {}; i++) Console.WriteLine((DayOfWeek)model.call(x[i]).argmax().item<long>());"
DAYS = "print([['Sunday', 'Monday', 'Tuesday', 'Wednesday', 'Thursday'][each] for each in model(x).argmax(1)])"

# The last line of each program, the verdict, and the finding at the port's.
ENDINGS = {
    "softmax in plain code": (SOFTMAX.format(1), "print(model(x).softmax(1)[0])", "agrees", None),
    "wrong in plain code": (SOFTMAX.format(9), "print(model(x).softmax(1)[0])", "unchecked", None),
    "softmax left out": ("model.call(x[..4]).print();", "print(model(x[:4]).softmax(1))", "differs", "SC1040"),
    "transposed": ("model.call(x)[..5].t().print();", "print(model(x)[:5])", "differs", "SC1040"),
    "labels one by one": (LABELS.format(40), DAYS, "agrees", None),
    "a label too few": (LABELS.format(39), DAYS, "unchecked", None),
    "an extra log": (ACCURACY.format("argmax"), f"{MEAN_ACCURACY}; print(model(x).std())", "agrees", "SC2045"),
}
# The program, an edit of the port, and the code. The finding must name the edited line, if only as its cause.
MISTAKES = {
    "a position with a cache": (
        "decoder",
        "arange(start, start + x.size(1))",
        "arange(2 * start, 2 * start + x.size(1))",
        "SC1040",
    ),
    "inside attention": ("decoder", "softmax(2)", "softmax(1)", "SC1040"),
    "a channel's mean": ("photo", "0.45f", "0.46f", "SC1041"),
    "pooling over padding": ("search", "(x * weights).sum(1)", "x.sum(1)", "SC1040"),
    "a temperature": ("sampler", "/ 0.8", "/ 0.81", "SC1040"),
    "a token too few": ("sampler", "step < 6", "step < 5", "SC1048"),
    "no module": ("bare", "-0.8, 0.8", "-0.8, 0.7", "SC1040"),
    "the same labels": ("experts", "x * 0.2", "x * 0.201", "SC1041"),
    "a scale that a norm hides": ("half", "* 1.5)", "/ 1.5)", "SC1041"),
    "half precision": ("half", "0.5 *", "0.55 *", "SC1040"),
}


@pytest.fixture
def compare(tmp_path):
    def of_sources(port, original, **options):
        (tmp_path / "Port.cs").write_text(port)
        (tmp_path / "original.py").write_text(original)
        return sharpcheck.compare(tmp_path / "Port.cs", against=tmp_path / "original.py", timeout=180, **options)

    return of_sources


def sources_of(name):
    return [(PREDICTIONS / f"{name}{suffix}").read_text() for suffix in (".cs", ".py")]


def codes_of(report):
    return [each.code for each in report.findings if each.original and each.code not in ("SC2040", "SC2041")]


@pytest.mark.parametrize(
    ("name", "capture"), [("decoder", None), ("search", None), ("sampler", None), ("half", None), ("bare", "separate")]
)
def test_a_right_port_agrees(compare, name, capture):
    report = compare(*sources_of(name), capture=capture)

    assert (report.verdict, codes_of(report)) == ("agrees", []), str(report)
    assert re.search(r": \d+ results agree;", str(report))


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_found_on_its_line(compare, mistake):
    name, old, new, code = MISTAKES[mistake]
    port, original = sources_of(name)
    report = compare(port.replace(old, new), original)

    [finding] = report.errors
    assert finding.code == code
    assert port[: port.index(old)].count("\n") + 1 in (finding.line, finding.cause_line), str(report)
    assert finding.original.line is not None


@pytest.mark.parametrize("ending", ENDINGS)
def test_what_follows_the_model(compare, ending):
    port, original, verdict, code = ENDINGS[ending]
    report = compare(PORT.format("", port), ORIGINAL.format("", original))

    assert (report.verdict, codes_of(report)) == (verdict, [code] if code else []), str(report)


@pytest.mark.parametrize(("choice", "errors"), [("argmax", []), ("argmin", [("SC1040", 4)])])
def test_an_accuracy_after_training(compare, choice, errors):
    report = compare(PORT.format(TRAINING[0], ACCURACY.format(choice)), ORIGINAL.format(TRAINING[1], MEAN_ACCURACY))

    assert ([(each.code, each.line) for each in report.errors], report.port.steps) == (errors, 1), str(report)
    assert report.verdict == ("differs" if errors else "agrees")


def test_a_weight_in_another_form_is_blamed_only_if_the_results_differ(compare):
    port = "var fc = Linear(3, 3, false); using (no_grad()) fc.weight.copy_(arange(9f).view(3, 3).t());"
    original = "fc = nn.Linear(3, 3, False); fc.weight.data = torch.arange(9.0).view(3, 3)"
    wrong, right = (
        compare(PORT.format(port, "fc.call(x[..2, ..3]).print();"), ORIGINAL.format(original, f"print({call})"))
        for call in ("fc(x[:2, :3])", "nn.functional.linear(x[:2, :3], fc.weight.T)")
    )

    assert [(each.line, each.message.partition(".")[2]) for each in wrong.errors] == [(3, "weight is transposed")]
    assert right.verdict == "agrees", str(right)


WEIGHT, OTHER = numpy.random.default_rng(0).standard_normal((2, 4, 4)).astype("f")


@pytest.mark.parametrize(
    ("port", "its_other", "words"),
    [
        (WEIGHT.T, OTHER + 1, "is transposed"),
        (WEIGHT[[0, 2, 1, 3]], OTHER + 1, "has the original's elements, permuted along dimension 0"),
        (OTHER, WEIGHT, "is swapped with key"),
        (OTHER, OTHER + 1, "has the values of key"),
        (WEIGHT.astype("e").astype("f"), OTHER + 1, "has been cast to float16 in the port, and not in the other"),
        (WEIGHT / 8, OTHER + 1, "is the original's times 0.125"),
        (WEIGHT + 1, OTHER + 1, None),
    ],
)
def test_what_a_wrong_weight_is(port, its_other, words):
    assert mistakes.describe(port, WEIGHT, {"key": (its_other, OTHER)}, 1e-7) == words


def test_the_page_shows_where_the_error_jumps(compare, tmp_path):
    port, original = sources_of("photo")
    report = compare(port.replace(".tanh()", ".sigmoid()"), original, history=True)
    page = sharpcheck.render_html(report)

    layers = [(each.line, each.differs, each.error < 1e-5) for each in report.port.layers]
    assert layers[:5] == [(24, False, True), (24, False, True), (26, False, True), (26, True, False), (27, True, False)]
    assert page.count("jumps here") == 1
    assert re.search(r"sharpcheck compare \S*Port.cs --timeout 180 --against \S*original.py", page)
    assert str(tmp_path) not in page
    assert "<h3>Devices" not in page
