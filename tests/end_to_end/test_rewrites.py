"""A small sample of benchmarks/rewrites."""

import importlib
import itertools
from dataclasses import replace

import pytest

from support.paths import ROOT

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "benchmarks")
    programs, trials = (importlib.import_module(f"rewrites.{name}") for name in ("programs", "trials"))

pytestmark = pytest.mark.xdist_group("rewrites")
ALL_AT_ONCE = f"radam-learning-rate-twice:1:device+{'+'.join(programs.ROUTES)}"


@pytest.fixture(scope="module")
def rewritten():
    return programs.rewrite([programs.Recipe.parse(ALL_AT_ONCE), *itertools.islice(programs.draw(seed=1), 6)])


def test_a_difference_is_found_through_every_kind_of_rewrite_at_once(rewritten):
    outcome, report = trials.trial(rewritten[0])

    assert (str(rewritten[0].recipe), rewritten[0].kinds) == (ALL_AT_ONCE, rewritten[0].recipe.kinds)
    assert outcome is trials.Outcome.RIGHT, report


def test_rewritten_programs_keep_their_verdict(rewritten):
    outcomes = {str(each.recipe): trials.trial(each)[0] for each in rewritten[1:]}

    assert {outcome for outcome in outcomes.values() if outcome.is_kept} == {trials.Outcome.RIGHT}, outcomes


def test_a_rewrite_that_changes_the_output_is_discarded(rewritten):
    changed = replace(rewritten[0], source=rewritten[0].source.replace("0.01", "0.02"))

    assert trials.trial(changed)[0] is trials.Outcome.CHANGED
