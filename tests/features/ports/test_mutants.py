"""A small sample of `pixi run port-mutants`."""

from itertools import islice

from support.paths import ROOT


def test_no_port_that_prints_other_results_agrees(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from port_mutants import trials

    # Each further program would have to be run unchanged too.
    mutants = (each for each in trials.drawn(0) if each.program.stem == "by_hand" and not each.mutation.is_in_report)
    reports = ((str(each), each.trial()[1]) for each in mutants)
    verdicts = {name: report.verdict for name, report in islice((each for each in reports if each[1]), 4)}

    assert list(verdicts.values()) == ["differs"] * 4, verdicts
