"""Workers, by each start method that this system has."""

import contextlib
import os
import signal
import sys

import pytest

from sharpcheck.system import memory, processes, workers
from support.children import SLEEPS, STARTS_ANOTHER, comes_true, has_ended, python
from support.paths import ROOT

COMMAND = ("support.plain_worker",)


@pytest.fixture(autouse=True, params=["spawn", "fork"] if sys.platform == "linux" else ["spawn"])
def method(request, monkeypatch):
    monkeypatch.setenv(workers.START_METHOD, request.param)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)


@pytest.fixture
def start(tmp_path_factory):
    """Gives the worker, and its output and errors."""
    with contextlib.ExitStack() as stack:

        def started(code, given=b"", with_dotnet=False):
            folder = tmp_path_factory.mktemp("größer job")
            (folder / "job.py").write_text(code, encoding="utf-8")
            (folder / "input").write_bytes(given)
            reading, writing = os.pipe()
            with (folder / "input").open("rb") as file:
                worker = workers.start(COMMAND, folder, [file.fileno(), writing, writing], with_dotnet=with_dotnet)
            os.close(writing)
            stack.callback(worker.stop)
            return worker, stack.enter_context(os.fdopen(reading, "rb"))

        yield started


def exit_code_of(worker):
    assert comes_true(lambda: worker.wait_for(0.1) or worker.exit_code is not None)
    return worker.exit_code


def test_each_job_has_a_process_and_streams_of_its_own(start):
    echo = "os.write(1, sys.stdin.buffer.read()); os.write(2, b'!'); os._exit(7)"
    jobs = [start(echo, b"%d\r\n\x1a\n" % number) for number in range(3)]

    assert [output.read() for _, output in jobs] == [b"%d\r\n\x1a\n!" % number for number in range(3)]
    assert [exit_code_of(worker) for worker, _ in jobs] == [7, 7, 7]
    assert len({worker.pid for worker, _ in jobs}) == 3


def test_only_a_job_that_asks_gets_a_spare_with_dotnet(start):
    workers.warm_up(COMMAND, with_dotnet=True)
    says = "print(os.environ.get('HAS_DOTNET'), end='')"

    assert [start(says, with_dotnet=wanted)[1].read() for wanted in (False, True)] == [b"None", b"yes"]


def test_a_spare_does_not_need_the_folder_in_which_it_was_asked_for(start, tmp_path):
    with contextlib.chdir(tmp_path):
        workers.warm_up(COMMAND, with_dotnet=True)
    tmp_path.rmdir()

    assert start("print(os.path.isdir(os.getcwd()), end='')", with_dotnet=True)[1].read() == b"True"


def test_what_a_worker_starts_has_its_streams_and_ends_with_it(start):
    worker, output = start(STARTS_ANOTHER)
    other = int(output.readline())
    worker.stop()

    assert output.read() == b"" and comes_true(lambda: has_ended(other))
    assert worker.exit_code is not None


def test_a_crash_is_passed_on_and_named(start):
    code, words = (0xC0000005, "exit code 0xC0000005") if os.name == "nt" else (-signal.SIGSEGV, "signal SIGSEGV")
    worker, _ = start(f"from sharpcheck.system import processes; processes.end_as({int(code)})")

    assert exit_code_of(worker) == code
    assert (processes.has_crashed(code), processes.has_crashed(3), processes.describe_exit(code)) == (
        True,
        False,
        words,
    )


def test_memory_counts_what_a_worker_has_started(start):
    takes = f"kept = b'x' * (200 << 20); print(flush=True); {SLEEPS}"
    worker, output = start(f"import subprocess; subprocess.run([sys.executable, '-c', {takes!r}])")
    output.readline()
    worker.wait_for(0)

    assert 200 << 20 < memory.held_by_family(worker.pid) < 500 << 20


def test_all_end_when_their_owner_is_killed(tmp_path):
    (tmp_path / "job.py").write_text(STARTS_ANOTHER)
    owns = f"kept = workers.start({COMMAND}, sys.argv[1], [1, 1, 2], with_dotnet=False)"
    with python(f"import sys; from sharpcheck.system import workers; {owns}; {SLEEPS}", tmp_path) as owner:
        other = int(owner.stdout.readline())
        owner.kill()

        assert owner.stdout.read() == b"" and comes_true(lambda: has_ended(other))
