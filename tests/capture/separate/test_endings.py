"""If either process dies, the other ends, and what has been found is kept."""

import psutil
import pytest

from sharpcheck import Code, Verdict

FINDING = """
    var model = Linear(2, 1);
    var optimizer = optim.SGD(model.parameters(), 0.1);
    model.call(ones(2)).sum().backward();
    optimizer.zero_grad();
    Console.WriteLine(Environment.ProcessId);
    """


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("ending", "says"),
    [
        ('Environment.FailFast("stop");', "crashed with signal SIGABRT, from Environment.FailFast"),
        (
            'System.Diagnostics.Process.Start("sleep", "600"); System.Diagnostics.Process.GetCurrentProcess().Kill();',
            "SIGKILL",
        ),
        ("Environment.Exit(3);", "ended with exit code 3"),
        ("ones(2, device: CUDA).bytes = new byte[8];", "through a pointer"),
    ],
)
def test_a_program_that_dies_keeps_its_findings(compare, ending, says):
    report = compare(FINDING + ending, capture="separate")

    assert report.warnings[0].code is Code.ZEROS_FOR_NONE
    assert says in report.message
    assert not is_running(int(report.output))


def test_a_call_that_ends_the_process_is_a_finding_after_it_has_agreed_many_times(compare):
    report = compare("for (var left = 9; ; left--) ones(2, 2).matmul(ones(left > 0 ? 2 : 3, 2));", capture="separate")

    assert [each.code for each in report.errors] == [Code.ABORT]


def test_a_program_that_makes_no_calls_ends_with_its_checker(compare):
    kills_checker = """
        var parent = int.Parse(File.ReadAllText("/proc/self/stat").Split(')')[^1].Split(' ')[2]);
        System.Diagnostics.Process.GetProcessById(parent).Kill();
        Thread.Sleep(Timeout.Infinite);
    """
    report = compare(FINDING + kills_checker, capture="separate")

    assert (report.verdict, report.warnings[0].code) == (Verdict.FAILED, Code.ZEROS_FOR_NONE)
    assert not is_running(int(report.output))


def test_a_program_is_stopped_after_its_steps(compare):
    endless = "while (true) { model.call(ones(2)).sum().backward(); optimizer.step(); }"
    report = compare(FINDING + endless, capture="separate", steps=3)

    assert (report.stopped_after, report.problems) == (3, ())
    assert not is_running(int(report.output))
