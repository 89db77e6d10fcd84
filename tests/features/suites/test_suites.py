import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

import sharpcheck
from sharpcheck import Code, NoticeKind, Verdict
from sharpcheck.cli import main

pytestmark = [pytest.mark.xdist_group("projects"), pytest.mark.usefixtures("root")]


def verdicts(reports):
    return {report.test and report.test.removeprefix("Suite."): report.verdict.value for report in reports}


def test_each_test_has_a_verdict_of_its_own(built):
    reports = sharpcheck.compare_tests(built("Xunit2"), filter="FullyQualifiedName!~Endless&FullyQualifiedName!~Decays")
    by_name = {report.test.removeprefix("Suite."): report for report in reports}

    assert list(verdicts(reports).items()) == [
        ("Bad.Aborts", "differs"),
        ("Bad.Exits", "failed"),
        ("Bad.Fails", "failed"),
        ("Bad.Rows", "failed"),
        ("Bad.Throws", "failed"),
        ("Differences.Drifts", "differs"),
        ("Good.Moves", "agrees"),
        ("Good.Scales(factor: 1)", "agrees"),
        ("Good.Scales(factor: 2)", "agrees"),
        ("Good.Scales(factor: 3)", "skipped"),
        ("Plain.Adds", "ran"),
        ("Plain.Waits", "skipped"),
        ("Untidy.Passes", "failed"),
    ]
    for name, expected in {
        "Bad.Aborts": "Xunit2/Tests.cs(45,29): error: the test crashed with signal SIGABRT.",
        "Bad.Exits": "ended before its framework had a result",
        "Bad.Fails": "Xunit2/Tests.cs(54,9): error: the test failed: two is not three\nOutput:\n  about to fail",
        "Bad.Rows": "In Suite.Bad.Rows(row: [2]",
        "Bad.Throws": "PyTorch",
        "Plain.Waits": "Not today.",
        "Untidy.Passes": "the test's cleanup threw IOException: cannot clean up",
    }.items():
        assert expected in by_name[name].message
    drifts = by_name["Differences.Drifts"]
    assert [(each.code, each.file, each.line) for each in drifts.findings] == [
        (Code("SC1010"), "Xunit2/Differences.cs", 21)
    ]
    assert [each.found.line for each in drifts.accepted] == [19]


def test_a_timeout_ends_only_its_own_test(built):
    reports = sharpcheck.run_tests(built("Xunit2"), filter="Endless|Needs=gpu", timeout=8)

    assert verdicts(reports) == {"Endless.Sleeps": "failed", "Good.Moves": "ran"}
    assert "the test did not end within 8 seconds" in reports[0].message


def test_a_suite_that_compared_nothing_does_not_pass(built, capfd):
    assert main(["compare", str(built("Xunit2")), "--filter", "Moves", "--devices", "0"]) == Verdict.UNCHECKED.exit_code

    printed = capfd.readouterr()
    assert "Suite.Good.Moves: skipped. There is no GPU." in printed.out
    assert printed.out.endswith("Xunit2.dll: 1 test: 1 skipped.\n")
    assert printed.err == ""


def test_a_baseline_goes_by_test(built, tmp_path):
    baseline, dll = tmp_path / "baseline.json", built("Xunit2")
    sharpcheck.compare_tests(dll, filter="Decays", baseline=baseline, update_baseline=True)
    recorded = json.loads(baseline.read_text())
    [entries] = recorded["programs"].values()
    assert [(each["test"], each["code"]) for each in entries] == [("Suite.Differences.Decays", "SC2002")]
    entries += [entries[0] | {"test": "Suite.Gone"}, entries[0] | {"test": "Suite.Plain.Adds"}]
    baseline.write_text(json.dumps(recorded))

    decays, whole = sharpcheck.compare_tests(dll, filter="Decays", baseline=baseline, strict=True)

    assert (decays.verdict, len(decays.accepted), decays.notices) == (Verdict.AGREES, 1, ())
    # Neither the entry nor the comment of a test that was left out is called unused.
    [notice] = whole.notices
    assert (notice.kind, "Suite.Gone" in notice.message) == (NoticeKind.UNUSED_BASELINE_ENTRY, True)


def test_xunit_3(built):
    reports = sharpcheck.compare_tests(built("Xunit3"))

    assert verdicts(reports) == {
        "Tests.Counts(size: 1)": "agrees",
        "Tests.Counts(size: 2)": "failed",
        "Tests.Gives_up": "skipped",
    }
    assert reports[1].message.startswith("Xunit3/Tests.cs(12,9): error: the test failed: Assert.Equal() Failure")
    assert reports[2].message == "Halfway."


def test_what_cannot_apply_is_refused(built):
    [nothing] = sharpcheck.compare_tests(built("Xunit2"), filter="Good.Movs")
    assert (nothing.verdict, nothing.test) == (Verdict.REFUSED, None)
    assert "matches none of its 15 tests" in nothing.message and "Suite.Good.Moves" in nothing.message

    assert "compare_tests" in sharpcheck.compare(built("Xunit2")).message
    assert "this is a program" in sharpcheck.compare_tests(built("App"), filter="A")[0].message


def test_a_terminal_gets_a_progress_bar(built):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "sharpcheck", "run", built("Xunit2"), "--filter", "Plain", "--format", "json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while more := os.read(ours, 4096):
                shown += more
        document = json.load(process.stdout)
    os.close(ours)

    assert b"0/2" in shown
    assert [each["verdict"] for each in document["programs"]] == ["ran", "skipped"]
