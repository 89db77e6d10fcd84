"""Pipes, standard input, the connection between two workers, and Ctrl-C."""

import os
import signal
import subprocess

import pytest

from sharpcheck.system import interruption, pipes, sockets
from support.children import comes_true, python

COPIES_TWICE = """
import os
from sharpcheck.runner.worker import standard_input
for _ in range(2):
    with standard_input.copy() as given:
        print(sum(map(len, iter(lambda: os.read(given, 999), b""))), end=" ")
with standard_input.copy():
    print("unread", end="")
"""
DATA = b"\r\n\x1a" * 100_000


def test_each_worker_gets_all_of_a_pipe():
    assert python(COPIES_TWICE, stdin=subprocess.PIPE).communicate(DATA)[0] == b"300000 300000 unread"


def test_each_worker_gets_all_of_a_file(tmp_path):
    (tmp_path / "data").write_bytes(DATA)
    with (tmp_path / "data").open("rb") as file:
        assert python(COPIES_TWICE, stdin=file).communicate()[0] == b"300000 300000 unread"


def test_a_pipe_has_news_when_it_has_data_or_has_ended():
    reading, writing = pipes.wide_pipe()
    assert not pipes.has_news(reading)
    pipes.write_all(writing, b"\n")
    assert pipes.has_news(reading) and os.read(reading, 9) == b"\n" and not pipes.has_news(reading, 0.01)
    os.close(writing)
    assert pipes.has_news(reading)
    os.close(reading)


def test_two_processes_meet_at_a_folder_with_a_long_name(tmp_path):
    (folder := tmp_path / ("long" * 28)).mkdir()
    with pytest.raises(OSError):
        sockets.connect_to(folder)
    answers = "line = sockets.accept_in(pathlib.Path(sys.argv[1])); line.send(2 * line.recv())"
    with python(f"import sys, pathlib; from sharpcheck.system import sockets; {answers}", folder):
        assert comes_true(lambda: sockets.is_listening(folder))
        with sockets.connect_to(folder) as line:
            line.send(DATA)
            assert line.recv() == 2 * DATA
            with pytest.raises((EOFError, OSError)):
                line.recv()


def test_the_first_ctrl_c_of_a_run_is_a_request_and_the_second_is_not():
    try:
        with interruption.on_ctrl_c(), interruption.heeded():
            signal.raise_signal(signal.SIGINT)
            assert interruption.reason() == interruption.BY_USER
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
    finally:
        interruption.withdraw(interruption.BY_USER)


def test_any_text_can_be_printed_to_a_pipe():
    prints = "from sharpcheck.system import console; console.allow_any_text(); print('\\u6a21\\udcff', end='')"

    assert python(prints).communicate()[0] == "模\\udcff".encode()
