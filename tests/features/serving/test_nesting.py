"""`Oracle.Compare` in a program that sharpcheck is running."""

import sharpcheck
from sharpcheck import Code, Verdict

PROGRAM = """
var size = 3;
if (args.Length == 0) SharpCheck.Oracle.Compare(() => {
    Console.WriteLine($"{ones(size).numel()} on {cuda.device_count()}");
    ones(1).cuda(device("cuda:1")); // sharpcheck: accept SC1003
});
else SharpCheck.Oracle.Compare(() => { clamp_min_(-ones(size), 0); });
"""


def test_a_program_agrees_when_its_bodies_do(compare):
    report = compare(PROGRAM, devices=2)

    assert (report.verdict, report.output, report.notices) == (Verdict.AGREES, "3 on 2\n", ())
    assert report.calls.compared == report.calls.seen > 0
    assert [each.found.line for each in report.accepted] == [5]


def test_a_difference_in_a_body_is_the_programs(compare):
    report = compare(PROGRAM, arguments=["differ"])

    assert report.verdict is Verdict.DIFFERS
    assert [(finding.code, finding.line) for finding in report.findings] == [(Code.STATE_VALUE, 7)]
    assert [problem.message for problem in report.problems] == ["the program threw DifferenceException."]


def test_a_body_is_compared_even_under_run(write):
    report = sharpcheck.run(write(PROGRAM), arguments=["differ"], timeout=180)

    assert report.verdict is Verdict.FAILED
    assert "DifferenceException" in report.message and "error SC1008" in report.message
