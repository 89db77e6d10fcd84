"""A rank that dies or waits in vain ends the job, with its number and its line."""

import json
import os
import socket
import subprocess
import sys

import pytest

import sharpcheck
from sharpcheck import Verdict
from support.paths import ROOT

SAMPLE = ROOT / "samples/ddp-set/broken.cs"
PROGRAM = """
    File.WriteAllText(Path.Combine(args[0], $"{{Environment.ProcessId}}.pid"), "");
    var (rank, x) = (SharpCheck.Distributed.Rank, ones(2));
    var model = SharpCheck.Distributed.DataParallel(Linear(2, 1).to(device($"cuda:{{rank}}")));
    if (rank == 1) {{ {one} }}
    else {{ {zero} }}
"""
REDUCE = "SharpCheck.Distributed.AllReduce(x);"
CASES = {
    "throws": (
        'throw new Exception("no data");',
        REDUCE,
        [((1,), 5)],
        "on rank 1, the program threw Exception: no data",
    ),
    "crashes": ('x.sum(); Environment.FailFast("");', "while (true) { }", [((1,), 5)], "crashed with signal SIGABRT"),
    "ends early": ("x.sum();", REDUCE, [((0,), 6)], "Rank 1 has ended, after line 5."),
    "calls another": (
        "SharpCheck.Distributed.AllReduce(ones(3));",
        REDUCE,
        [((0,), 6), ((1,), 5)],
        "Rank 1 waits in AllReduce(float32[3], op: Sum), at line 5.",
    ),
    "has one batch less": (
        "",
        "model.call(x.cuda()).sum().backward();",
        [((0,), 6)],
        "on rank 0, it waits in DataParallel's averaging of gradients",
    ),
}


def assert_none_is_left(folder):
    pids = [int(path.stem) for path in folder.glob("*.pid")]
    assert len(pids) == 2
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@pytest.mark.parametrize(
    ("execute", "case"),
    [
        *((sharpcheck.compare, case) for case in CASES),
        (sharpcheck.run, "crashes"),
        (sharpcheck.run, "has one batch less"),
    ],
)
def test_the_rank_and_the_line_are_named(write, tmp_path, execute, case):
    one, zero, places, words = CASES[case]
    report = execute(write(PROGRAM.format(one=one, zero=zero)), arguments=[str(tmp_path)], ranks=2, timeout=180)

    assert (report.verdict, [(each.ranks, each.line) for each in report.problems]) == (Verdict.FAILED, places), report
    assert words in report.message
    assert_none_is_left(tmp_path)


def test_a_timeout_tells_who_was_waiting(compare, tmp_path):
    program = PROGRAM.format(one="x.sum(); Thread.Sleep(-1);", zero=REDUCE)
    report = compare(program, arguments=[str(tmp_path)], ranks=2, timeout=10)

    assert [(each.ranks, each.line) for each in report.problems] == [((0,), 6), ((1,), 5)], report
    assert "waiting for the other ranks, in AllReduce" in report.problems[0].notes[0]
    assert_none_is_left(tmp_path)


def test_under_torchrun_rank_0_gives_the_merged_report():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    done = subprocess.run(
        [sys.executable, "-m", *launcher, "-m", "sharpcheck", "compare", SAMPLE, "--format=json"],
        capture_output=True,
        text=True,
        timeout=300,
    )
    [program] = json.loads(done.stdout)["programs"]

    assert (done.returncode, program["verdict"], program["ranks"]) == (1, "differs", 2), done.stderr
    assert [(each["code"], each["ranks"]) for each in program["findings"]] == [("SC1030", [0, 1])]
