"""Whatever a program does, it ends with its verdict, its last line and the findings so far."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from sharpcheck import Verdict
from sharpcheck.runner.worker import limits

FINDING_AND_LAST_CALL = "\ninit.trunc_normal_(zeros(100), std: 0.02);\nones(1);\n"
ENDINGS = {
    "a stack overflow": ("int Down(int n) => Down(n + 1) + 1; Down(0);", {}, "from a stack overflow"),
    "a native crash": (
        'raise(9); [System.Runtime.InteropServices.DllImport("libc")] static extern int raise(int signal);',
        {},
        "signal SIGKILL, from outside",
    ),
    "a wild pointer": (
        'free(8); [System.Runtime.InteropServices.DllImport("libc")] static extern void free(nint address);',
        {},
        "crashed with signal SIG",
    ),
    "FailFast": ('Environment.FailFast("stop");', {}, "SIGABRT, from Environment.FailFast"),
    "too much memory": (
        "var kept = new List<byte[]>(); while (true) { kept.Add(new byte[1 << 24]); Array.Fill(kept[^1], (byte)1); }",
        {"max_memory": 1 << 30},
        "took more than 1 GB",
    ),
    "a flood of output": (
        "var line = new string('x', 9999); while (true) Console.WriteLine(line);",
        {},
        "more than 64 MB",
    ),
    "a thread that stays": ("new Thread(() => Thread.Sleep(-1)).Start();", {}, "keeps the program from ending"),
}


@pytest.mark.parametrize(("ending", "options", "words"), ENDINGS.values(), ids=ENDINGS)
def test_findings_and_the_last_line_outlive(compare, ending, options, words):
    report = compare(FINDING_AND_LAST_CALL + ending, **options)

    assert (report.verdict, report.errors[0].line, report.problems[0].line) == (Verdict.DIFFERS, 2, 3), str(report)
    assert words in report.message


def test_a_hang_ends_with_no_timeout_too(compare, monkeypatch):
    monkeypatch.setattr(limits, "STALL_SECONDS", 8)
    report = compare(FINDING_AND_LAST_CALL + "Thread.Sleep(-1);", timeout=None)

    assert (report.errors[0].line, report.problems[0].line) == (2, 3)
    assert "no call for 8 seconds" in report.message


def test_a_batch_goes_on_and_leaves_nothing_behind(write, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    programs = [
        write('ones(1); Environment.FailFast("");'),
        write('ones(1); Console.Write($"[{Console.ReadLine() ?? "no input"}]\\u001b[2J");'),
        write("""
            var child = System.Diagnostics.Process.Start("setsid", "sleep 600");
            File.WriteAllText("child.pid", $"{child.Id}");
            Task.Run(() => { while (true) ones(1).Dispose(); });
            ones(1);
            Environment.Exit(0);
        """),
    ]
    # A pipe that stays open, as a CI job's input does.
    reading, writing = os.pipe()
    done = subprocess.run(
        [sys.executable, "-m", "sharpcheck", "compare", *programs, "--format=json"],
        stdin=reading,
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(scratch)},
        timeout=300,
    )
    os.close(reading), os.close(writing)

    assert [each["verdict"] for each in json.loads(done.stdout)["programs"]] == ["failed", "agrees", "agrees"]
    assert "[no input]\\x1b[2J" in done.stderr
    assert not Path(f"/proc/{(tmp_path / 'child.pid').read_text()}").exists()
    assert not list(scratch.iterdir())


def test_a_program_sees_nothing_of_the_one_before(compare):
    probe = """
        var x = randn(2, device: device("cuda:1"));
        Console.Write($"{x.str()} {ones(1).device} {ones(1).dtype} {is_grad_enabled()} {get_num_threads()} {Statics.Count++}");
        Console.Write(Environment.GetEnvironmentVariable("LEFT") + Environment.CurrentDirectory);
        static class Statics { public static int Count; }
    """  # noqa: E501
    before = compare(probe)
    compare("""
        set_default_dtype(float64); set_default_device(device("cuda:1")); randn(9); set_num_threads(7); no_grad();
        Environment.SetEnvironmentVariable("LEFT", "over"); Environment.CurrentDirectory = "/";
    """)
    after = compare(probe)

    assert (before.verdict, after.verdict, after.output) == (Verdict.AGREES, Verdict.AGREES, before.output)


def test_a_program_gets_the_environment_of_its_own_time(compare, monkeypatch):
    program = 'Console.Write(Environment.GetEnvironmentVariable("OLD") + Environment.GetEnvironmentVariable("NEW"));'
    monkeypatch.setenv("OLD", "old")
    assert compare(program).output == "old"
    monkeypatch.delenv("OLD")
    monkeypatch.setenv("NEW", "größer")
    assert compare(program).output == "größer"


def test_unseeded_programs_do_not_all_draw_the_same(compare):
    assert len({compare("Console.Write(randint(1L << 40, [1]).item<long>());").output for _ in range(2)}) == 2
