"""Calls that are bound at run time through `dynamic` are checked as those that the compiler binds."""

import sharpcheck
from sharpcheck import Verdict
from support.paths import ROOT

PROGRAM = ROOT / "tests/cases/dynamic.cs"


def found(report):
    return [(each.line, each.column, each.code, each.call, each.message) for each in report.findings]


def test_dynamic_changes_nothing_in_a_report_or_in_its_replay(tmp_path):
    typed, trace = tmp_path / "typed.cs", tmp_path / "run.trace"
    typed.write_text(PROGRAM.read_text().replace("dynamic ", "var     "))

    expected, report = sharpcheck.compare(typed, timeout=180), sharpcheck.compare(PROGRAM, trace=trace, timeout=180)

    assert (report.verdict, report.unchecked) == (Verdict.DIFFERS, ())
    assert [each.line for each in report.findings] == [51, 52, 53, 54, 55]
    assert (found(report), report.calls) == (found(expected), expected.calls)
    assert report.output == sharpcheck.run(PROGRAM, output="capture", timeout=180).output
    assert found(sharpcheck.replay_trace(trace)) == found(report)
