"""Piped input reaches every program that reads it, and is left alone by those that do not."""

import os
import subprocess
import time
from contextlib import contextmanager

import pytest

from sharpcheck import NoticeKind, Verdict
from sharpcheck.runner.worker import standard_input

READS = 'ones(1); Console.Write($"[{Console.In.ReadToEnd()}]");'


@contextmanager
def as_input(descriptor):
    saved = os.dup(0)
    os.dup2(descriptor, 0)
    try:
        yield
    finally:
        os.dup2(saved, 0)
        os.close(saved)


@contextmanager
def piped_from(script):
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE) as producer:
        with as_input(producer.stdout.fileno()):
            yield
        producer.kill()


def test_each_program_and_each_rank_reads_all_of_a_pipe(compare):
    counts = 'ones(1); Console.Write($"[{Console.In.ReadToEnd().Length}]");'
    with piped_from("head -c 300000 /dev/zero"):
        assert [compare(counts, **options).output for options in ({}, {"ranks": 2})] == ["[300000]", "[300000]" * 2]


def test_each_program_reads_a_file_from_where_it_stands(compare, tmp_path):
    (tmp_path / "data").write_text("heading data")
    with (tmp_path / "data").open("rb", buffering=0) as file, as_input(file.fileno()):
        file.seek(8)
        assert [compare(READS).output for _ in range(2)] == ["[data]"] * 2


def test_a_program_that_does_not_read_leaves_the_pipe_to_the_shells_loop(compare):
    with piped_from("echo next.cs"):
        assert compare("ones(1);").verdict is Verdict.AGREES
        assert os.read(0, 99) == b"next.cs\n"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(standard_input, "PATIENCE_SECONDS", 0.1)


def test_a_slow_command_of_a_pipeline_is_waited_for(compare, tmp_path, impatient):
    waiting = tmp_path / "waiting"
    with piped_from(f"until [ -e '{waiting}' ]; do sleep 0.1; done; sleep 1; printf late"):
        report = compare(f'File.WriteAllText("{waiting}", ""); {READS}')

    assert (report.output, report.notices) == ("[late]", ())


def test_an_inherited_pipe_that_stays_silent_counts_as_empty_and_that_is_said(compare, impatient):
    reading, writing = os.pipe()
    with as_input(reading):
        report = compare(READS)
    os.close(reading), os.close(writing)

    assert (report.output, [each.kind for each in report.notices]) == ("[]", [NoticeKind.NO_INPUT])


def test_a_copy_that_nobody_reads_does_not_hold_up_the_end():
    with piped_from("yes"), standard_input.copy() as given:
        assert os.read(given, 4) == b"y\ny\n"
        time.sleep(0.1)
