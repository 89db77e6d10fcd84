"""A small sample of `pixi run device-mutants`."""

from support.paths import ROOT


def test_a_mutant_counts_if_its_weights_end_unlike_one_devices(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from device_mutants.__main__ import Outcome, outcome_of
    from device_mutants.mutations import mutations_of
    from device_mutants.trials import Effect, completed, styles

    [style] = [each for each in styles() if each.path.stem == "stack_mean"]
    [mutation] = [each for each in mutations_of(style.source) if ".sum(" in each.new[0]]
    right, _ = style.trial(completed(style.source), Effect.UNLIKE)
    wrong, report = style.trial(completed(mutation.applied(style.source)), Effect.UNLIKE)

    assert (right, wrong) == (Effect.LIKE, Effect.UNLIKE)
    assert outcome_of(report, mutation, style) is Outcome.ON_ITS_LINE
