"""With one thread for each side and a second core, the two sides of a long call run at the same time."""

import os

import pytest
import torch
from torch import nn

import sharpcheck
from sharpcheck import Code, Verdict
from sharpcheck.engine.mapping import overlap
from sharpcheck.model.events import Site
from support.builds import broken

# Python imports this as it starts. It leaves a line in a file for each twin that is made on the other thread.
LISTING = """
import sys

def note(code, _):
    if code.co_qualname != "TwinCall._run_deferred":
        return sys.monitoring.DISABLE
    site = sys._getframe(1).f_locals["self"].invocation.site
    with open(__file__ + ".deferred", "a") as file:
        file.write(f"{site.line} {site.name}\\n")

sys.monitoring.use_tool_id(3, "listing")
sys.monitoring.register_callback(3, sys.monitoring.events.PY_START, note)
sys.monitoring.set_events(3, sys.monitoring.events.PY_START)
"""
pytestmark = pytest.mark.xdist_group("overlap")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "sitecustomize.py").write_text(LISTING)
    return folder


@pytest.fixture
def deferred(site, monkeypatch):
    if not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2:
        pytest.skip("it needs two cores")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    (listed := site / "sitecustomize.py.deferred").write_text("")
    return lambda: set(listed.read_text().splitlines())


def test_training_draws_and_prints_as_it_does_alone(write, deferred):
    program = write("""
        manual_seed(1); var (wide, noisy) = (Linear(512, 512), Sequential(Linear(512, 512), Dropout(0.5)));
        var optimizer = optim.Adam(wide.parameters().Concat(noisy.parameters()));
        for (var step = 0; step < 8; step++) { using var scope = NewDisposeScope();
            noisy.train(step is < 3 or > 5);
            var x = wide.call(randn(256, 512));
            var y = noisy.call(x) + F.dropout(x, step < 5 ? 0 : 0.5);
            var z = F.scaled_dot_product_attention(x, x, y, p: step < 5 ? 0 : 0.5);
            var loss = (z.matmul(x.t()).sum() + x.sum() + y.sum()) / 1e6; wide.zero_grad(); noisy.zero_grad();
            loss.backward(); optimizer.step();
            Console.WriteLine($"{loss.item<float>():R} {rand(1).item<float>():R}");
        }
    """)

    report = sharpcheck.compare(program, timeout=180)

    assert (report.verdict, report.findings, report.unchecked) == (Verdict.AGREES, (), ())
    assert report.output == sharpcheck.run(program, timeout=180).output
    assert deferred() >= {"6 call", "7 call", "8 scaled_dot_product_attention", "9 matmul", "10 backward", "10 step"}
    assert not deferred() & {"6 randn", "7 dropout"}


def test_a_fault_that_shows_only_then_is_found(compare, deferred, tmp_path):
    report = compare(
        """
        for (var i = 0; i < 6; i++)
            full(500_000, 2f).atan2(full(500_000, i < 5 ? 2f : 3f));
        """,
        torchsharp=broken(tmp_path, "torch/Tensor atan2 swaps THSTensor_atan2"),
    )

    assert [(each.code, each.line) for each in report.errors] == [(Code.RESULT_VALUE, 3)]
    assert "3 atan2" in deferred()


def test_a_call_that_ends_the_process_still_has_pytorchs_message(compare, deferred):
    report = compare("for (var left = 5; ; left--) ones(400, 400).matmul(ones(left > 0 ? 400 : 3, 400));")

    assert [each.code for each in report.errors] == [Code.ABORT]
    assert "1 matmul" in deferred()


def draws(function):
    before = torch.get_rng_state()
    function()
    return not torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("training", [True, False])
def test_a_layer_that_draws_is_known_to(training):
    rows, pictures = torch.ones(3, 2, 4), torch.ones(2, 2, 6, 6)
    calls = [
        *((kind(0.5), rows) for kind in (nn.Dropout, nn.Dropout1d, nn.AlphaDropout, nn.FeatureAlphaDropout)),
        *((kind(4, 4, 2, dropout=0.5), rows) for kind in (nn.LSTM, nn.GRU, nn.RNN)),
        (nn.RReLU(), -rows),
        (nn.LazyLinear(2), rows),
        (nn.FractionalMaxPool2d(2, 3), pictures),
        (nn.MultiheadAttention(4, 2, 0.5), rows, rows, rows),
        (nn.TransformerEncoderLayer(4, 2, 4), rows),
    ]
    for layer, *given in calls:
        is_known = any(map(overlap._may_draw, layer.train(training).modules()))
        assert is_known >= draws(lambda: layer(*given)) >= training, layer  # noqa: B023


def test_no_operator_that_takes_a_generator_or_a_rate_of_dropout_is_taken_for_one_that_never_draws():
    schemas = [each for each in torch._C._jit_get_all_schemas() if each.name.startswith("aten::")]
    names = {
        each.name.removeprefix("aten::")
        for each in schemas
        if "backward" not in each.name and {"generator", "dropout", "dropout_p"} & {it.name for it in each.arguments}
    }

    def never_draws(name):
        return overlap._never_draws(Site(1, 1, "TorchSharp.torch", name, "static", (), "Tensor"))

    assert {"bernoulli_", "poisson", "lstm"} <= names and never_draws("matmul")
    public = [name for name in (*names, "dropout", "rand_like", "gumbel_softmax") if not name.startswith("_")]
    assert [name for name in public if never_draws(name)] == []
