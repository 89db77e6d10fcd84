"""What a trace leaves out is computed again: exactly where the replay rounds as the run did, and else approximately."""

import struct
from dataclasses import replace

import pytest

import sharpcheck
from sharpcheck import Verdict
from sharpcheck.report.formats.json_form import to_json
from support import forging, in_process
from support.paths import ROOT

STEPS, WEIGHT_BYTES = 60, 4 * 128 * 128
TRAINING = """\
using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var inputs = randn(4096, 128);
var model = Sequential(Linear(128, 128), ReLU());
var optimizer = optim.Adam(model.parameters(), 0.001);
for (var step = 0; step < 60; step++) {
    using var scope = NewDisposeScope();
    optimizer.zero_grad();
    var loss = model.call(inputs.narrow(0, 128 * (step % 32), 128)).t().square().mean();
    loss.backward();
    optimizer.step();
    loss.item<float>();
}
var last = model.call(inputs.narrow(0, 0, 128)).detach();
last.sum().item<float>();
"""


def record(folder, source, **options):
    (program := folder / "training.cs").write_text(source)
    return sharpcheck.compare(program, trace=folder / "run.trace", timeout=180, **options), folder / "run.trace"


@pytest.fixture(scope="module")
def agreeing(tmp_path_factory):
    return record(tmp_path_factory.mktemp("agreeing"), TRAINING)


def sketched_in(value):
    if isinstance(value, dict) and "sketch" in value:
        yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from sketched_in(each)


def rounded_otherwise(trace):
    """No hash matches, so no patch is used, and the twins' optimizer drifts from the program's."""
    described, events, blobs = forging.read(trace)
    for each in sketched_in(events):
        blobs[each["sketch"]] = bytes(32) + blobs[each["sketch"]][32:]
    return events, blobs, described | {"names": None}


def reasons(report, *, essential):
    return [each.reason for each in report.unchecked if each.essential == essential]


def places(report):
    return [(each.code, each.line, each.occurrences) for each in report.findings]


def test_a_training_run_is_small_and_replays_exactly(agreeing):
    live, trace = agreeing
    # Each step makes a batch, two activations, a grad, a weight and two moments.
    assert trace.stat().st_size - 4 * 4096 * 128 < STEPS * 7 * WEIGHT_BYTES / 8
    assert (live.verdict, live.unchecked) == (Verdict.AGREES, ())
    assert to_json(sharpcheck.replay_trace(trace)) == to_json(live)


def test_other_rounding_is_no_finding_and_is_said(agreeing, tmp_path):
    live, trace = agreeing
    report = in_process.replay(forging.write(tmp_path / "t", *rounded_otherwise(trace)))

    assert (report.verdict, places(report), report.calls) == (Verdict.AGREES, places(live), live.calls)
    assert ["only approximately" in each for each in reasons(report, essential=False)] == [True]


def test_values_that_do_not_fit_their_sketch_do_not_pass(agreeing, tmp_path):
    events, blobs, described = rounded_otherwise(agreeing[1])
    number = list(sketched_in(events))[-1]["sketch"]
    numbers = struct.unpack("<68d", blobs[number][32:])
    blobs[number] = bytes(32) + struct.pack("<68d", *(1.05 * each for each in numbers))
    report = in_process.replay(forging.write(tmp_path / "t", events, blobs, described))

    assert (report.verdict, report.errors) == (Verdict.UNCHECKED, ())
    assert "do not fit" in reasons(report, essential=True)[0]


def test_a_value_that_cannot_be_computed_gives_no_false_alarm(agreeing, tmp_path):
    events, blobs, described = rounded_otherwise(agreeing[1])
    site = next(each["site"] for each in events if "detach" in str(each.get("site")))
    site["name"] = "no_such_member"
    report = in_process.replay(forging.write(tmp_path / "t", events, blobs, described))

    assert (report.verdict, report.errors) == (Verdict.UNCHECKED, ())
    assert any("could not compute it" in each for each in reasons(report, essential=True))


def test_what_the_live_run_found_is_never_lost(agreeing, tmp_path):
    events, blobs, described = rounded_otherwise(agreeing[1])
    described["found"].append({"code": "SC1010", "file": described["program"], "line": 14})
    report = in_process.replay(forging.write(tmp_path / "t", events, blobs, described))

    assert report.verdict is Verdict.UNCHECKED
    assert reasons(report, essential=True) == ["the live run found SC1010 here, which this replay cannot show"]


@pytest.mark.parametrize("capture", ["shared", "separate"])
def test_what_differed_is_stored_in_full_and_found_whatever_the_rounding(tmp_path, capture):
    live, trace = record(tmp_path, TRAINING.replace("< 60", "< 4") + "init.xavier_normal_(last);\n", capture=capture)
    described, events, _ = forging.read(trace)
    differed = [each for each in events if each.get("differed")]

    assert (described["capture"], len(live.errors), len(differed)) == (capture, 1, 1)
    assert {"torchsharp", "libtorch", "torch"} <= described["versions"].keys()
    assert any(sketched_in(events))
    assert not any(sketched_in(differed))
    assert to_json(sharpcheck.replay_trace(trace)) == to_json(live)
    again = in_process.replay(forging.write(tmp_path / "t", *rounded_otherwise(trace)))
    assert (places(again), again.errors[0].items) == (places(live), live.errors[0].items)


def test_a_bias_whose_grad_is_all_rounding_is_stored_in_full(tmp_path):
    wide = TRAINING.replace("< 60", "< 3").replace("Linear(128, 128), ReLU()", "Linear(128, 1024), BatchNorm1d(1024)")
    shapes = [each["shape"] for each in sketched_in(forging.read(record(tmp_path, wide)[1])[1])]

    assert [1024, 128] in shapes
    assert [1024] not in shapes


def test_a_trace_of_format_2_still_opens():
    """Never record this file again: it stands for the traces that users have kept."""
    trace = forging.RECORDED / "sketched-format-2.trace"
    described, events, _ = forging.read(trace)
    report = sharpcheck.replay_trace(trace)

    assert described["format"] == 2
    assert any("patch" in each for each in sketched_in(events))
    assert places(report) == [("SC2009", 6, 1), ("SC2001", 11, 4), ("SC1008", 15, 1)]
    assert (report.calls.compared, reasons(report, essential=True)) == (45, [])


def test_a_trace_of_format_1_that_names_state_dict_entries_still_opens():
    """Nor this one, which only release 0.1.0 can write."""
    trace = forging.RECORDED / "entries-format-1.trace"

    assert "'saved': [0]" in str(forging.read(trace)[1])
    assert places(sharpcheck.replay_trace(trace)) == [("SC2008", 7, 1), ("SC1007", 10, 1)]


@pytest.mark.parametrize("verdict", [Verdict.DIFFERS, Verdict.FAILED])
def test_a_port_replays_with_what_was_found_against_its_original(tmp_path, verdict):
    sample, original = ROOT / "samples" / "port", tmp_path / "original.py"
    original.write_text("raise ValueError" if verdict is Verdict.FAILED else (sample / "original.py").read_text())
    live = sharpcheck.compare(sample / "Port.cs", against=original, trace=tmp_path / "t", timeout=180)
    original.unlink()
    again = sharpcheck.replay_trace(tmp_path / "t")

    assert live.verdict is verdict
    assert [each.kind for each in again.notices] == ["not-replayed"]
    assert to_json(replace(again, notices=())) == to_json(live)
    assert str(replace(again, notices=())) == str(live)
