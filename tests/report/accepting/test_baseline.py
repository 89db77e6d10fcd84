import json
import resource
import subprocess
import sys

import pytest

from sharpcheck import Problem, UsageError
from sharpcheck.report.accepting import Baseline
from sharpcheck.report.accepting.entries import BaselineEntry

PROGRAM = "o.zero_grad();\nx.backward();\no.step(1, 2);\n"


@pytest.fixture
def baseline(tmp_path, judge):
    path = tmp_path / "baseline.json"
    judge(PROGRAM, baseline=path, update=True)
    return path


def entries(path, program="a.cs"):
    return json.loads(path.read_text())["programs"][program]


def test_the_format(baseline):
    assert json.loads(baseline.read_text()) == {
        "sharpcheck_baseline": 1,
        "programs": {
            "a.cs": [
                {"code": "SC2001", "call": "zero_grad", "statement": "o.zero_grad();"},
                {"code": "SC1010", "call": "step", "statement": "o.step(1, 2);", "subjects": ["weight"]},
                {"code": "unchecked", "call": "backward()", "statement": "x.backward();"},
            ]
        },
    }


def test_it_survives_shifted_and_reformatted_lines(judge, baseline):
    edited = "a();\r\n\r\nif (b) {\r\n\to.step(1, // One.\r\n 2 );\r\nx.backward(); o\r\n.zero_grad(); }"
    report = judge(edited, baseline=baseline, strict=True)
    assert (report.verdict, len(report.accepted), len(report.accepted_unchecked)) == ("agrees", 2, 1)
    assert not report.notices


def test_the_same_difference_at_one_more_place_is_new(judge, baseline):
    assert [each.line for each in judge(PROGRAM + "o.step(1, 2);", baseline=baseline).findings] == [4]


def test_a_new_subject_is_new_unless_the_finding_lists_the_whole_model(judge, baseline):
    report = judge(PROGRAM, baseline=baseline, subjects=("weight", "bias"))
    assert [each.code for each in report.findings] == ["SC1010"]


def test_another_program_has_its_own_entries(judge, baseline):
    assert judge(PROGRAM, name="other/a.cs", baseline=baseline).verdict == "differs"
    before = entries(baseline)
    judge("o.step();", name="other/a.cs", baseline=baseline, update=True)
    assert (entries(baseline), len(entries(baseline, "other/a.cs"))) == (before, 1)


def test_entries_that_match_nothing_are_reported_and_an_update_removes_them(judge, baseline):
    before = baseline.read_bytes()
    report = judge("o.zero_grad(); x.backward();", baseline=baseline)
    assert (report.verdict, baseline.read_bytes()) == ("agrees", before)
    assert "baseline.json: notice: SC1010 at `o.step(1, 2);` in " in str(report)
    [notice] = judge("o.zero_grad(); x.backward();", baseline=baseline, update=True).notices
    assert notice.message.endswith("0 added, 1 removed.")
    assert len(entries(baseline)) == 2


def test_a_program_that_is_gone_is_reported(judge, baseline, tmp_path):
    (tmp_path / "a.cs").unlink()
    [notice] = judge(PROGRAM, name="b.cs", baseline=baseline).notices
    assert "entries for a.cs, and there is no such file" in notice.message


def test_a_run_that_stopped_early_removes_nothing(judge, baseline):
    judge("x.cuda();", baseline=baseline, update=True, problems=(Problem("it threw"),))
    assert [each["code"] for each in entries(baseline)] == ["SC1003", "SC2001", "SC1010", "unchecked"]


def test_an_update_keeps_reasons_links_and_permissions(judge, baseline, tmp_path):
    baseline.write_text(baseline.read_text().replace('"call": "step"', '"call": "step", "reason": "Größe"'))
    baseline.chmod(0o640)
    (link := tmp_path / "link.json").symlink_to(baseline)
    report = judge(PROGRAM, baseline=link, update=True, subjects=("weight", "bias"))
    assert [each.by.reason for each in report.accepted] == [None, "Größe"]
    assert entries(baseline)[1]["subjects"] == ["bias", "weight"]
    assert (link.is_symlink(), baseline.stat().st_mode & 0o777) == (True, 0o640)


def test_runs_that_overlap_keep_each_others_entries(tmp_path):
    path = tmp_path / "baseline.json"
    runs = {name: Baseline(str(path), updating=True) for name in ("a.cs", "b.cs")}
    for name, run in runs.items():
        run.update(str(tmp_path / name), [BaselineEntry("SC1010", "step", "o.step();")], keep_unmatched=False)
    assert list(json.loads(path.read_text())["programs"]) == ["a.cs", "b.cs"]


def test_a_write_that_fails_halfway_leaves_the_file_as_it_was(baseline, tmp_path):
    before = baseline.read_bytes()
    script = (
        "from sharpcheck.report.accepting import Baseline;"
        "from sharpcheck.report.accepting.entries import BaselineEntry;"
        "entry = BaselineEntry('SC1010', '', '');"
        "Baseline('baseline.json', updating=True).update('b.cs', [entry], keep_unmatched=False)"
    )
    done = subprocess.run(
        [sys.executable, "-B", "-c", script],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert "cannot be written: File too large" in done.stderr
    assert (baseline.read_bytes(), sorted(path.name for path in tmp_path.iterdir())) == (
        before,
        ["a.cs", baseline.name],
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_can_be_saved_on_windows(judge, baseline, encoding):
    baseline.write_bytes(baseline.read_text().replace("\n", "\r\n").encode(encoding))
    assert judge(PROGRAM, baseline=baseline).verdict == "agrees"


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: data[:60], "is not JSON"),
        (lambda data: b"\xe9" + data, "not UTF-8"),
        (lambda data: b'{"format": 1, "programs": []}', "not a baseline"),
        (lambda data: b"[" * 100_000, "nested too deeply"),
        (lambda data: data.replace(b": 1,", b": 2,", 1), "has format 2, and this sharpcheck reads format 1"),
        (lambda data: data.replace(b": 1,", b': "1",', 1), "must be the number 1"),
        (lambda data: data.replace(b"{\n", b"{\n<<<<<<< HEAD\n", 1), "merge conflict (line 2"),
        (lambda data: data.replace(b'"a.cs"', b'"a.cs": [], "a.cs"'), '"a.cs" twice'),
        (lambda data: data.replace(b"SC1010", b"SC101"), 'entry 2 of a.cs has the code "SC101"'),
        (
            lambda data: data.replace(b'"subjects"', b'"subject"'),
            '"subject" is not a key here; the keys are code',
        ),
        (lambda data: data.replace(b'"weight"', b"7"), '"subjects[0]" must be a string'),
        (lambda data: data.replace(b'"call": "step",', b""), 'in entry 2 of a.cs, "call" is missing'),
    ],
)
@pytest.mark.parametrize("update", [False, True])
def test_a_damaged_or_newer_one_is_refused_and_left_alone(judge, baseline, damage, words, update):
    baseline.write_bytes(damaged := damage(baseline.read_bytes()))
    with pytest.raises(UsageError, match=r"baseline\.json.*left as it is") as raised:
        judge(PROGRAM, baseline=baseline, update=update)
    assert words in str(raised.value)
    assert baseline.read_bytes() == damaged
