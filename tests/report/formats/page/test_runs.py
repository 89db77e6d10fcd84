"""Pages of real runs."""

import pytest

import sharpcheck
from sharpcheck import Code
from sharpcheck.cli import main
from sharpcheck.model.history import Measure
from support.paths import SAMPLES

pytestmark = pytest.mark.xdist_group("page")

STALE_GRADS = str(SAMPLES / "stale-grads/broken.cs")
LEFT_BEHIND = "cuda:0 \N{MULTIPLICATION X} left behind"

_PATH = """(function path(item) {
    const outer = item.parentElement.closest('li');
    return (outer ? path(outer) + '/' : '') + item.querySelector('code').textContent;
})(it.closest('li'))"""


def timeline(page):
    """Each row's name, and then its text in each column."""
    cells = "[...it.querySelectorAll('td')].flatMap(cell => Array(cell.colSpan).fill(cell.textContent))"
    return page.each(".devices > .scroll tbody tr", f"[it.querySelector('.part').textContent, ...{cells}]")


def first_differences(page):
    return page.each(".tree .first", f"it.checkVisibility() && {_PATH}")


def line_above(page, selector):
    return page.each(selector, "it.previousElementSibling.textContent.trim()")


def test_a_grad_left_behind_is_seen_in_a_run_and_in_its_replay(show, tmp_path):
    path, trace = tmp_path / "page.html", str(tmp_path / "run.trace")
    for command in (["compare", STALE_GRADS, "--trace", trace], ["replay", trace, "--on", "cpu"]):
        assert main([*command, "--format", "html", "--output", str(path)]) == 1
        page = show(path=path)

        assert timeline(page) == [
            ["parameter", "cpu", "cuda:0", "cuda:0", "cpu", "cuda:1", "cuda:1"],
            ["grad", "none", "none", "cuda:0", LEFT_BEHIND, LEFT_BEHIND, LEFT_BEHIND],
        ]
        assert page.each("td.stray", "it.getBoundingClientRect().bottom < innerHeight") == [True]
        assert first_differences(page) == ["Affine/scale", "Affine/shift"]
        assert line_above(page, ".card.error[id]") == ["model.to(CPU);"]
        path.unlink()


def test_the_error_is_taken_before_the_twins_are_made_equal(compare, show):
    source = """
        manual_seed(0);
        var model = Sequential(("hidden", Linear(4, 4)), ("out", Linear(4, 1)));
        var optimizer = optim.Adam(model.parameters(), 0.01);
        for (var step = 1; step <= 6; step++)
        {
            model.zero_grad();
            var output = model.call(ones(2, 4));
            var loss = step == 4 ? F.kl_div(output, full(2, 1, 0.5f)) : output.square().mean();
            Console.WriteLine($"{output[0].item<float>():R} {loss.item<float>():R}");
            loss.backward();
            optimizer.step();
        }
    """
    report, plain = compare(source, history=True), compare(source)
    [history] = report.histories
    assert history.remarks == ()
    [losses] = history.losses.values()
    outputs, printed = zip(*(map(float, line.split()) for line in report.output.splitlines()), strict=True)

    assert (plain.histories, plain.output, plain.calls) == ((), report.output, report.calls)
    assert [each.value for each in losses] == pytest.approx(printed)
    # TorchSharp takes the target for a logarithm, and PyTorch does not.
    expected = 0.5 * (-0.69314718 - outputs[3])
    assert [each.other for each in losses] == pytest.approx([*printed[:3], expected, *printed[4:]], rel=1e-5)
    error = abs(expected - printed[3]) / max(abs(expected), abs(printed[3]))
    assert [each.value for each in history.errors[Measure.RESULTS]] == pytest.approx([0, 0, 0, error, 0, 0], rel=1e-5)
    # That backward could not be compared, so it has no point. Adam's updates differ by rounding alone.
    assert [each.step for each in history.errors[Measure.GRADS]] == [1, 2, 3, 5, 6]
    assert 0 < max(each.value for each in history.errors[Measure.WEIGHTS]) < 1e-6
    assert show(report).each(".flag text") == ["first difference, step 4"] * 2


def test_the_tree_opens_at_the_first_difference_and_the_timeline_follows_all_that_is_trained(compare, show):
    report = compare(
        """
        var model = Sequential(Enumerable.Range(0, 100).Select(at => (Module<Tensor, Tensor>)new Block(at == 70)));
        model.call(ones(1, 2));
        var loose = Parameter(ones(2, device: CUDA));
        var optimizer = optim.Adam(new[] { loose });
        loose.sum().backward();
        optimizer.step();
        optimizer.to(CPU);
        loose.grad = ones(2, device: device("cuda:1"));

        class Block : Module<Tensor, Tensor>
        {
            readonly Linear up = Linear(2, 2);
            readonly bool odd;
            public Block(bool odd) : base("Block") { this.odd = odd; RegisterComponents(); }
            public override Tensor forward(Tensor x) => odd ? x + F.kl_div(x, full(1, 2, 0.5f)) : up.call(x);
        }
        """,
        history=True,
    )
    page = show(report)

    assert first_differences(page) == ["Sequential/70"]
    assert page.visible(".tree summary code") == ["Sequential", "0 \u2026 69", "70", "up", "71 \u2026 99"]
    assert page.each(".timeline .group b") == ["Outside any module", "Sequential"]
    assert [(row[0], row[-1]) for row in timeline(page)] == [
        ("parameter", "cuda:0"),
        ("grad", "cuda:1 \N{MULTIPLICATION X} left behind"),
        ("exp_avg", "cpu apart"),
        ("exp_avg_sq", "cpu apart"),
        ("parameter", "cpu"),
    ]


def test_what_came_before_a_crash_is_kept_and_other_endings_have_their_place(write, show, tmp_path, capsys):
    crashing = write("""
        var model = Linear(2, 1).to(CUDA);
        var optimizer = optim.SGD(model.parameters(), 0.01);
        for (var step = 1; ; step++)
        {
            model.zero_grad();
            model.call(ones(1, 2, device: CUDA)).sum().backward();
            optimizer.step();
            if (step == 300) System.Diagnostics.Process.GetCurrentProcess().Kill();
        }
    """)
    programs = [crashing, write("\nvar a = missing;"), tmp_path / "absent.cs"]
    assert main(["compare", *map(str, programs), "--format", "html"]) == 2
    (path := tmp_path / "page.html").write_text(capsys.readouterr().out)
    page = show(path=path)

    assert page.each("h1") == ["3 programs: 2 refused, 1 failed"]
    assert page.each("figcaption")[0].startswith("In step 300: TorchSharp")
    assert "300 times" in "".join(page.each(".timeline thead th"))
    assert line_above(page, ".listing .card.error") == ["optimizer.step();", "var a = missing;"]
    assert "absent.cs" in page.visible(".card.error")[-1]


def test_each_rank_has_its_own_history(show):
    report = sharpcheck.compare(SAMPLES / "ddp-set/broken.cs", ranks=2, history=True, timeout=180)
    page = show(report)

    assert report.errors[0].code is Code.RANKS_PART
    assert page.each("h2") == ["Rank 0", "Rank 1"]
    assert [row[-1] for row in timeline(page) if row[0] == "parameter"] == ["cuda:0", "cuda:1"]
    assert first_differences(page)[0] == "DistributedDataParallel/module/0/weight"


def test_replicas_are_told_apart_by_their_devices(show):
    report = sharpcheck.compare(SAMPLES / "replica-init/broken.cs", history=True, timeout=180)

    assert first_differences(show(report)) == [f"Sequential #{number}" for number in range(2, 9)]


def test_a_port_is_shown_beside_its_original(show):
    port = SAMPLES / "port"
    report = sharpcheck.compare(port / "Port.cs", against=port / "original.py", steps=3, history=True, timeout=180)
    page = show(report)

    assert first_differences(page) == ["Model/selfAttention"]
    csharp, python = page.visible("pre.error")
    assert "Math.Sqrt" in csharp
    assert "math.sqrt" in python
    assert page.each("figure h3")[:2] == ["Loss, port and original", "Error against the original"]
    last = report.port.history[-1]
    assert last.loss != last.original_loss
    assert page.each("figcaption")[0] == f"In step 3: port {last.loss:.7g}, original {last.original_loss:.7g}."


def test_a_misplaced_parameter_a_disposed_model_and_a_tensor_that_is_trained_by_hand(compare, show):
    report = compare(
        """
        using var model = new Net();
        model.cpu();
        var weight = ones(2, requires_grad: true);
        for (var step = 0; step < 3; step++)
        {
            (weight * ones(2, requires_grad: true)).sum().backward();
            using (no_grad()) weight.sub_(weight.grad);
        }

        class Net : Module
        {
            readonly Linear fc = Linear(2, 2, device: CUDA);
            public Net() : base("Net") => RegisterComponents();
        }
        """,
        history=True,
    )
    page = show(report)

    assert [each.code for each in report.errors] == [Code.STATE_DEVICE], str(report)
    assert first_differences(page) == ["Net/fc/weight", "Net/fc/bias"]
    assert page.each(".timeline .group code") == ["fc.weight", "fc.bias", "tensor 1 (line 4)"]
    # After the error, the twin is where TorchSharp's parameter is.
    assert timeline(page)[0] == ["parameter", "cuda:0", "cuda:0 \N{MULTIPLICATION X} PyTorch: cpu", "cuda:0"]
