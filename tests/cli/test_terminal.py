"""Ctrl-C, --watch and progress, through the real command."""

import ctypes
import json
import os
import pty
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from sharpcheck.features.suites import scheduling, suite

ENDLESS = """
    init.trunc_normal_(zeros(100), std: 0.02);
    Console.WriteLine($"worker {Environment.ProcessId}");
    while (true) ones(1).Dispose();
"""


@contextmanager
def command(*arguments, **options):
    process = subprocess.Popen([sys.executable, "-m", "sharpcheck", "compare", *map(str, arguments)], **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def read_until(descriptor, words):
    seen, deadline = b"", time.monotonic() + 200
    while words.encode() not in seen:
        assert select.select([descriptor], [], [], deadline - time.monotonic())[0], seen
        data = os.read(descriptor, 4096)
        assert data, seen
        seen += data
    return seen.decode()


def test_ctrl_c_gives_the_report_so_far_and_leaves_nothing(write, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ | {"TMPDIR": str(scratch)}}
    with command(write(ENDLESS), write("ones(1);"), "--format=json", **pipes) as process:
        worker = read_until(process.stderr.fileno(), "\n").split()[-1]
        time.sleep(4)
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate(timeout=100)
    [report] = json.loads(output)["programs"]

    assert (process.returncode, report["findings"][0]["line"], report["problems"][0]["line"]) == (130, 2, 4)
    assert "interrupted" in report["message"]
    assert not errors, "progress is for a terminal alone"
    assert not Path(f"/proc/{worker}").exists()
    assert not list(scratch.iterdir())


def test_watch_shows_progress_and_runs_again_when_an_endless_program_is_mended(write):
    path, (ours, theirs) = write(ENDLESS), pty.openpty()
    with command(path, "--watch", stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        read_until(ours, "calls compared, at line 4")
        path.write_text("TorchSharp.torch.ones(1);")
        assert ": agrees" in read_until(ours, "Watching for changes")
        path.write_text("TorchSharp.torch.nn.init.trunc_normal_(TorchSharp.torch.zeros(100), std: 0.02);")
        assert ": differs" in read_until(ours, "Watching for changes")
        process.send_signal(signal.SIGINT)
        assert process.wait(100) == 130
    for descriptor in (ours, theirs):
        with suppress(OSError):
            os.close(descriptor)


# Python notes a signal that comes just before its main thread blocks, and that thread sleeps on. A signal to another
# thread does the same every time.


def test_an_idle_watch_ends_at_a_ctrl_c_that_does_not_wake_it(write):
    with command(write("ones(1);"), "--watch", stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        read_until(process.stderr.fileno(), "Watching for changes")
        time.sleep(0.5)
        other = min({int(task.name) for task in Path(f"/proc/{process.pid}/task").iterdir()} - {process.pid})
        assert ctypes.CDLL(None).tgkill(process.pid, other, signal.SIGINT) == 0
        assert process.wait(30) == 130


def test_a_suite_ends_at_a_ctrl_c_that_does_not_wake_it():
    released, ended = threading.Event(), threading.Event()

    def endless(_):
        time.sleep(0.5)
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        released.wait(30)
        ended.set()

    with pytest.raises(KeyboardInterrupt):
        list(scheduling.as_finished([suite.Case("Endless", "", None, None, {}, "")], endless, 1))
    had_ended = ended.is_set()
    released.set()

    assert not had_ended
