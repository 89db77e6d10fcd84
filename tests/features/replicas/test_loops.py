"""Many small training loops to a program. Comments in the programs say what must be found, and nothing else may be."""

import re
from pathlib import Path

import pytest

import sharpcheck
from sharpcheck import Code, Verdict

PROGRAMS = Path(__file__).parent / "programs"
USINGS = (
    "using SharpCheck; using TorchSharp; using TorchSharp.Modules; using static TorchSharp.torch; "
    "using static TorchSharp.torch.nn; using static Loop; "
)
FINDING = re.compile(r'// (SC\d+) (?:\^(\d+) )?"(.*)"$')
UNCHECKED = re.compile(r'// "(.*)"$')


@pytest.fixture
def program(tmp_path):
    def assemble(name):
        path = tmp_path / f"{name}.cs"
        path.write_text(USINGS + (PROGRAMS / path.name).read_text() + (PROGRAMS / "common.cs").read_text())
        return path

    return assemble


def comments(path, pattern):
    lines = enumerate(path.read_text().splitlines(), 1)
    return {number: found.groups() for number, line in lines if (found := pattern.search(line))}


def of_these_rules(report):
    return [each for each in report.findings if each.severity == "error" or "SC2020" <= each.code < "SC2030"]


@pytest.mark.parametrize("name", ["right_reductions", "right_updates", "right_data"])
def test_right_loops_raise_no_alarm(program, name):
    report = sharpcheck.compare(program(name), timeout=600)

    assert (report.verdict, of_these_rules(report), report.unchecked) == (Verdict.AGREES, [], ()), str(report)


@pytest.mark.parametrize("name", ["mistakes", "shards", "wrong_data", "rows"])
def test_each_mistake_is_found_early_on_its_line(program, name):
    path = program(name)
    expected, report = comments(path, FINDING), sharpcheck.compare(path, timeout=600)
    found = of_these_rules(report)

    assert (report.verdict, report.problems) == (Verdict.DIFFERS, ()), str(report)
    assert sorted((each.line, each.code) for each in found) == [(at, code) for at, (code, *_) in expected.items()]
    for finding in found:
        _, distance, words = expected[finding.line]
        assert words in " ".join((finding.message, *finding.notes))
        is_about_all = finding.code in (Code.UNUSED_SAMPLES, Code.NEVER_UPDATED)
        assert is_about_all or re.search(r"cuda:\d|cpu", finding.message + finding.subject)
        if distance:
            assert finding.cause_line == finding.line - int(distance), finding
        # These are found with no regard to steps, and so have the count of the whole program.
        if finding.code not in (Code.REPLICAS_SHARE, Code.REPLICA_DEVICE, Code.UNLIKE_GRADS_COMBINED):
            assert finding.step in (1, 2)
    assert all("after their first error" in each.reason for each in report.unchecked), report


def test_the_same_batch_is_noticed_with_no_declaration(program):
    path = program("undeclared")
    report = sharpcheck.compare(path, timeout=600)

    assert [(each.line, each.code) for each in report.findings] == [
        (*comments(path, FINDING), Code.SAME_GRADS_COMBINED)
    ]


@pytest.mark.parametrize(("dtype", "rate"), [("BFloat16", "0.005"), ("Float32", "1e-7")])
def test_rounding_hides_no_small_update_and_raises_no_alarm(program, dtype, rate):
    path = program("small_updates")
    expected = comments(path, FINDING)
    report = sharpcheck.compare(path, arguments=[dtype, rate, "3", "0"], timeout=600)
    found = {each.line: each for each in of_these_rules(report)}

    assert {at: each.code for at, each in found.items()} == {at: code for at, (code, *_) in expected.items()}, report
    assert all(expected[at][2] in " ".join((each.message, *each.notes)) for at, each in found.items()), report
    assert all("after their first error" in each.reason for each in report.unchecked), report


def test_what_cannot_be_checked_is_said(program):
    path = program("unchecked")
    expected, report = comments(path, UNCHECKED), sharpcheck.compare(path, timeout=600)

    assert report.verdict is Verdict.UNCHECKED, str(report)
    assert sorted(each.line for each in report.unchecked) == list(expected)
    for entry in report.unchecked:
        [words] = expected[entry.line]
        assert entry.essential and words in entry.reason, entry
