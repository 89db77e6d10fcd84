"""A few rounds of benchmarks/threads."""

import runpy

import pytest

from support.paths import ROOT

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks/threads/verdicts.py"))


@pytest.mark.parametrize("program", BENCHMARK["PROGRAMS"], ids=lambda program: program.stem)
def test_threads_get_the_right_verdict(program):
    assert [str(report) for report in BENCHMARK["wrong_reports"](program, runs=2) if report] == []
