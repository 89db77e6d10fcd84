"""A replay gives what the live run gave, however that ended."""

import json
import shutil
import zipfile

import pytest

import sharpcheck
from sharpcheck import Verdict, cli
from sharpcheck.report.formats.json_form import to_json
from support import forging
from support.paths import ROOT

SAMPLES = [path for path in sorted(ROOT.glob("samples/*/*.cs")) if "Distributed" not in path.read_text()]


@pytest.fixture
def trace(tmp_path):
    (tmp_path / "traces").mkdir()
    return tmp_path / "traces" / "run.trace"


def assert_replays_alike(live, trace, **options):
    again = sharpcheck.replay_trace(trace, **options)
    assert to_json(again) == to_json(live)
    assert str(again) == str(live)
    assert list(trace.parent.iterdir()) == [trace]
    return again


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_sample_replays_as_it_ran(sample, trace):
    live = sharpcheck.compare(sample, trace=trace, timeout=180)
    assert live.calls.compared
    assert_replays_alike(live, trace)


def test_every_kind_of_event_replays_as_it_ran_and_recording_changes_nothing(trace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = forging.RECORDED / "everything.cs"
    live = sharpcheck.compare(program, trace=trace)
    again = assert_replays_alike(live, trace)

    assert to_json(sharpcheck.compare(program)) == to_json(live)
    for one, other in zip(again.errors[0].arrays(), live.errors[0].arrays(), strict=True):
        assert (one == other).all()
    assert not any(blob.startswith(b"PK") for blob in forging.read(trace)[2]), "libtorch's archives hold pickles"


def test_a_trace_of_format_1_still_opens():
    """Never record this file again: it stands for the traces that users have kept."""
    report = sharpcheck.replay_trace(forging.EVERYTHING)

    assert forging.read(forging.EVERYTHING)[0]["format"] == 1
    assert [(each.code, each.line) for each in report.findings] == [
        ("SC2009", 34),
        ("SC2001", 33),
        ("SC2002", 41),
        ("SC1008", 53),
    ]
    assert [each.line for each in report.unchecked] == [54, 56]
    assert (report.calls.seen, report.calls.compared, report.problems[0].line) == (92, 90, 56)
    assert report.errors[0].stack
    assert "53 | init.xavier_normal_(empty(16, 16));" in str(report)


@pytest.mark.parametrize(
    ("ending", "options", "words"),
    [
        ("Environment.Exit(7);", {}, "exit code 7"),
        ("System.Diagnostics.Process.GetCurrentProcess().Kill();", {}, "SIGKILL"),
        ("Thread.Sleep(-1);", {"timeout": 8}, "did not end within"),
    ],
    ids=["exit", "crash", "timeout"],
)
def test_a_bad_ending_is_kept_with_what_came_before(compare, trace, ending, options, words):
    live = compare(f"init.xavier_normal_(empty(40, 40));\nones(2).sum();\n{ending}", trace=trace, **options)

    assert (words in live.message, len(live.errors)) == (True, 1)
    assert_replays_alike(live, trace)


def test_a_default_may_be_a_character(compare, trace):
    assert assert_replays_alike(compare("linalg.eigvalsh(eye(2));", trace=trace), trace).verdict is Verdict.AGREES


TRAINING = """
    manual_seed(0);
    var frozen = randn(256, 256);
    var layer = Linear(256, 1);
    var optimizer = optim.SGD(layer.parameters(), 0.001);
    for (var step = 0; step < 20; step++) {
        optimizer.zero_grad();
        layer.call(frozen.t().view(256, 16, 16).flatten(1)).sum().backward();
        optimizer.step();
    }
"""


def test_unchanged_data_is_stored_once_and_a_stop_is_kept(compare, trace):
    live = compare(TRAINING, trace=trace, steps=10)

    assert assert_replays_alike(live, trace).stopped_after == 10
    assert [len(blob) for blob in forging.read(trace)[2]].count(256 * 256 * 4) == 1


def test_comments_strictness_and_baselines_work_without_the_program(write, trace, tmp_path):
    program = write(TRAINING + "init.xavier_normal_(empty(40, 40)); // sharpcheck: accept SC1008 known\n")
    baseline = tmp_path / "baseline.json"
    live = sharpcheck.compare(program, trace=trace, baseline=baseline, update_baseline=True)
    program.unlink()
    plain = sharpcheck.replay_trace(trace)

    assert (plain.verdict, len(plain.warnings), len(plain.accepted)) == (Verdict.AGREES, 1, 1)
    assert sharpcheck.replay_trace(trace, strict=True).verdict is Verdict.DIFFERS
    accepted = sharpcheck.replay_trace(trace, strict=True, baseline=baseline)
    assert (accepted.verdict, accepted.accepted) == (Verdict.AGREES, live.accepted)


def test_the_command_takes_several_traces_and_any_format(tmp_path, capfd):
    missing = str(tmp_path / "missing.trace")
    assert cli.main(["replay", str(forging.EVERYTHING), missing, "--format", "json"]) == 1
    programs = json.loads(capfd.readouterr().out)["programs"]
    assert [(each["program"], each["verdict"]) for each in programs] == [
        ("everything.cs", "differs"),
        (missing, "refused"),
    ]
    assert cli.main(["replay", str(forging.EVERYTHING), "--format", "sarif"]) == 1
    assert "SC1008" in [each["ruleId"] for each in json.loads(capfd.readouterr().out)["runs"][0]["results"]]


def test_a_trace_replaces_only_a_trace_and_only_when_it_is_whole(write, trace, capfd):
    program, other = write("ones(2).sum();"), write("ones(3).sum();")
    assert cli.main(["compare", "--trace", str(other), str(program)]) == 2
    assert cli.main(["compare", "--trace", str(trace), str(other), str(program)]) == 2
    assert cli.main(["compare", "--trace", str(trace.parent / "no" / "run.trace"), str(program)]) == 2
    errors = capfd.readouterr().err
    assert all(words in errors for words in ("is not a trace", "one program at a time", "cannot be written"))
    assert "ones(3)" in other.read_text()

    shutil.copy(forging.EVERYTHING, trace)
    assert sharpcheck.compare(write("no such code"), trace=trace).verdict is Verdict.REFUSED
    assert trace.read_bytes() == forging.EVERYTHING.read_bytes()
    sharpcheck.compare(program, trace=trace)
    assert b"ones(2)" in zipfile.ZipFile(trace).read("trace.json")


def test_a_trace_does_not_pass_for_runs_that_it_lacks(compare, trace):
    body = "try { SharpCheck.Oracle.Compare(() => { init.xavier_normal_(empty(40, 40)); }); } catch (Exception) { }"
    report = compare(f"ones(2).sum(); {body}", trace=trace)

    assert (report.verdict, len(report.errors), trace.exists()) == (Verdict.REFUSED, 1, False)
    assert "Oracle.Compare" in report.message


def test_a_run_that_the_format_cannot_hold_keeps_its_findings(compare, trace):
    report = compare(
        """
        init.xavier_normal_(empty(40, 40));
        Module<Tensor, Tensor> nested = Identity();
        for (var level = 0; level < 101; level++) nested = Sequential(nested);
        """,
        trace=trace,
    )

    assert (report.verdict, len(report.errors)) == (Verdict.REFUSED, 1)
    assert "was not saved: a value is over the limit of 100 levels" in report.message
    assert list(trace.parent.iterdir()) == []
