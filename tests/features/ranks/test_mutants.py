"""A small sample of `pixi run device-mutants`."""

from support.paths import ROOT


def test_a_mutant_counts_if_its_weights_end_unlike_one_devices(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from device_mutants.__main__ import Outcome, outcome_of
    from device_mutants.mutations import mutations_of
    from device_mutants.trials import Effect, completed, styles

    [style] = [each for each in styles() if each.path.stem == "stack_mean"]
    [mutation] = [each for each in mutations_of(style.source) if ".sum(" in each.new[0]]
    wrong = mutation.applied(style.source)
    broken = [style.source.replace("chunk(N)", each) for each in ("chunk(nothing)", "chunk(0)")]

    effects = style.effects_of([wrong, *broken, style.source])

    assert effects == [Effect.UNLIKE, Effect.REFUSED, Effect.THROWS, Effect.LIKE]
    assert outcome_of(style.report_on(completed(wrong)), mutation, style) is Outcome.ON_ITS_LINE
