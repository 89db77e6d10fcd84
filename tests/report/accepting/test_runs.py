"""Accepting from end to end, with real programs."""

import json
import subprocess
import sys

import pytest

import sharpcheck
from sharpcheck import cli

TRAINING = """
var head = Linear(2, 1);
var optimizer = optim.Adam(head.parameters());
head.call(ones(2)).sum().backward();
optimizer.step();
optimizer.zero_grad();
"""


def test_accepting_a_cause_does_not_accept_the_error_that_follows(compare):
    comment = "// sharpcheck: accept optimizer-zero-grad-leaves-zeros, SC1010"
    report = compare(f"{TRAINING.rstrip()} {comment}\noptimizer.step();")
    assert [each.found.code for each in report.accepted] == ["SC2001"]
    assert (report.verdict, [(each.code, each.cause_line) for each in report.findings]) == ("differs", [("SC1010", 6)])
    [notice] = report.notices
    assert "is reported at line 7. Accept it there" in notice.message


def test_an_accepted_error_leaves_its_backward_unchecked(compare):
    report = compare("""
        var student = randn(2, 3, requires_grad: true);
        // sharpcheck: accept kl-div-default-log-target
        var loss =
            F.kl_div(student, rand(2, 3), reduction: Reduction.Sum);
        loss.backward();
    """)
    assert (report.verdict, report.findings, report.notices) == ("unchecked", (), ())
    assert "at line 6 could not be compared. `// sharpcheck: accept unchecked`" in report.message


def test_an_accepted_throw_still_fails_the_run(compare):
    report = compare("\nLSTM(4, 5).call(randn(6, 4)); // sharpcheck: accept SC1011")
    assert (report.verdict, len(report.accepted)) == ("failed", 1)
    assert "): error: the program threw" in str(report)


def test_a_baseline_follows_edits_and_a_moved_checkout(write, tmp_path):
    checkout, moved = tmp_path / "checkout", tmp_path / "moved"
    (checkout / "src").mkdir(parents=True)
    program = write(TRAINING + "optimizer.step();").rename(checkout / "src" / "train.cs")
    report = sharpcheck.compare(
        program, baseline=checkout / "known.json", update_baseline=True, strict=True, timeout=180
    )
    assert (report.verdict, len(report.accepted)) == ("agrees", 2)

    edited = program.read_text().replace("var head", "\n\n// A new line.\nvar head")
    program.write_text(edited + "\noptim.AdamW(head.parameters());")
    checkout.rename(moved)
    options = ["train.cs", "--baseline", "../known.json", "--strict", "--format", "json"]
    command = [sys.executable, "-m", "sharpcheck", "compare", *options]
    done = subprocess.run(command, cwd=moved / "src", capture_output=True, timeout=180, check=False)
    [fields] = json.loads(done.stdout)["programs"]
    assert [(each["code"], each["line"]) for each in fields["accepted"]] == [("SC2001", 9), ("SC1010", 10)]
    assert [(each["code"], each["known"][0]["kind"]) for each in fields["findings"]] == [("SC2002", "default")]
    assert (done.returncode, fields["message"], fields["notices"]) == (1, "Warnings fail a strict run.", [])


def test_a_refused_program_does_not_touch_the_baseline(tmp_path):
    report = sharpcheck.compare(tmp_path / "absent.cs", baseline=tmp_path / "known.json", update_baseline=True)
    assert (report.verdict, list(tmp_path.iterdir())) == ("refused", [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--update-baseline"], "Name its file with --baseline"),
        (["--baseline", "absent.json"], "absent.json does not exist. Write it with --update-baseline"),
        (["--baseline", "."], "cannot be read: Is a directory"),
        (["--baseline", ""], "path is empty"),
        (["--baseline", "absent/known.json", "--update-baseline"], "folder is missing"),
        (["--baseline", "program0.cs", "--update-baseline"], "is also an input"),
        (["--baseline", "program0.cs"], "is not JSON"),
    ],
)
def test_a_refused_option_is_clear_under_json(write, tmp_path, monkeypatch, capsys, options, words):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["compare", str(write(TRAINING)), "--format", "json", *options]) == 2
    out, error = capsys.readouterr()
    assert not out
    assert words in error
