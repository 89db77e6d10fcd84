"""Long runs, as the entries that they would write."""

import math
import pickle
import random

import pytest

from sharpcheck import ProgramReport, Verdict, render_html
from sharpcheck.features.history import journal
from sharpcheck.features.history.ledger import Ledger
from sharpcheck.model.history import (
    GRAD,
    ITSELF,
    ListedTensor,
    Measure,
    Module,
    Point,
    Row,
    SourceCall,
    TensorSlot,
    extremes,
)
from sharpcheck.model.series import Series

pytestmark = pytest.mark.xdist_group("page")

MAKE, MOVE, BACKWARD, CLEAR = (SourceCall("a.cs", line, f"call{line}()") for line in range(1, 5))


def put(call, step, modules, part, device):
    return call, step, {Row(TensorSlot(module, "weight"), part): device for module in modules}, False, False


def history_of(entries):
    ledger = Ledger()
    for entry in entries:
        ledger.place(*entry)
    return ledger.closed()


@pytest.mark.parametrize("seed", range(3))
def test_thinning_keeps_the_ends_and_every_kind_of_spike(seed):
    draw = random.Random(seed)
    values = {step: (value := draw.uniform(1, 2), value) for step in range(1, 10_001)}
    odd = [(50.0, 50.0), (0.001, 0.001), (math.nan, math.nan), (1.5, 1.6)]
    spikes = {2500 * at + draw.randint(2, 2400): pair for at, pair in enumerate(odd)}
    series = Series(256, extremes)
    for step, pair in (values | spikes).items():
        series.add(Point(step, *pair))

    steps = [point.step for point in series.records()]
    assert {1, 10_000, *spikes} <= set(steps)
    assert steps == sorted(set(steps))
    assert len(steps) < 600


def test_a_loop_over_replicas_has_a_column_for_each_call():
    entries = [
        entry
        for module in range(8)
        for entry in (put(MAKE, None, [module], ITSELF, "cpu"), put(MOVE, None, [module], ITSELF, f"cuda:{module}"))
    ]
    history = history_of(entries)

    devices = [[history.devices[each - 1] for each in moment.devices] for moment in history.moments]
    assert devices == [["cpu"] * 8, [f"cuda:{index}" for index in range(8)]]


def test_a_stray_grad_is_kept_among_a_flood_of_moments(show):
    def entries():
        yield put(MAKE, None, range(501), ITSELF, "cpu")
        yield put(BACKWARD, 1, [250], GRAD, "cpu")
        for step in range(1, 501):
            yield put(MOVE, step, [step], ITSELF, "cuda:0")

    history = history_of(entries())
    page = show(ProgramReport("a.cs", Verdict.AGREES, histories=(history,)))

    assert len(history.moments) < 60
    assert "step 250" in "".join(page.visible(".timeline thead th"))
    assert page.visible("td.stray") == ["cpu \N{MULTIPLICATION X} left behind"]
    assert page.evaluate("(it => it.scrollWidth <= it.clientWidth)(document.querySelector('.devices > .scroll'))")


def test_ten_thousand_steps_of_a_large_model_make_a_small_page(show):
    layers, draw, ledger, sizes = range(1, 601), random.Random(0), Ledger(), {}
    modules = {each: Module("Linear", (), (ListedTensor("weight", (4, 4), False),)) for each in layers}
    ledger.add_modules(modules | {0: Module("Sequential", tuple((str(each), each) for each in layers), ())})
    ledger.place(*put(MAKE, None, layers, ITSELF, "cpu"))
    ledger.place(*put(MAKE, None, layers, ITSELF, "cuda:0"))
    for step in range(1, 10_001):
        ledger.place(*put(CLEAR, step, layers[:2], GRAD, None))
        ledger.place(*put(BACKWARD, step, layers if step == 1 else layers[:2], GRAD, "cuda:0"))
        ledger.add_loss(BACKWARD, Point(step, loss := draw.random() + 100 / step, loss))
        ledger.add_error(Measure.WEIGHTS, Point(step, 0.25 if step == 7777 else draw.random() * 1e-7))
        if step in (1000, 10_000):
            sizes[step] = len(pickle.dumps(ledger))
    report = ProgramReport("a.cs", Verdict.AGREES, histories=(ledger.closed(),))
    page = show(report)

    assert sizes[10_000] < sizes[1000] * 1.1
    assert len(render_html(report)) < 60_000
    assert "The worst is 0.25, in the weights of step 7,777." in page.each("figcaption")
    assert len(page.each(".tree li")) == 3
    assert "10,000 times" in page.each(".timeline thead th")[-2]


def test_a_journal_that_is_cut_anywhere_gives_all_before_the_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "_MOST_ENTRY_BYTES", 2000)
    path = tmp_path / "history"
    writer = journal.LedgerFile(path)
    for step in range(1, 100):
        writer.write(Ledger.add_loss, BACKWARD, Point(step, 1.0, 1.0))
    before = path.stat().st_size
    writer.write(Ledger.add_loss, BACKWARD, Point(100, 1.0, 1.0))
    whole = path.read_bytes()

    assert before < len(whole) < 8000
    for size in range(before, len(whole) + 1):
        path.write_bytes(whole[:size])
        [history] = journal.read(path)
        assert len(history.losses[BACKWARD]) == (100 if size == len(whole) else 99)
