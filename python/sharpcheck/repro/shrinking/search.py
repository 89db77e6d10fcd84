"""Tries reductions a batch at a time, and keeps those that the finding survives."""

from collections.abc import Iterable, Iterator

from sharpcheck.repro.script import Script
from sharpcheck.repro.shrinking.reductions import Reduction, cost, reductions
from sharpcheck.repro.shrinking.trials import Trials


def first_survivor(scripts: Iterable[Script], trials: Trials) -> Script | None:
    pending = iter(scripts)
    while trials.has_runs_left and (batch := trials.batch(pending)):
        if survivors := trials.survivors(batch):
            return survivors[0]
    return None


def shrunk(script: Script, trials: Trials) -> Script:
    failed: set[Reduction] = set()
    promising: list[Reduction] = []
    while trials.has_runs_left:
        made_by: dict[int, Reduction] = {}
        batch = trials.batch(_candidates(script, promising, failed, made_by))
        if not batch:
            break
        survivors = sorted(trials.survivors(batch), key=cost)
        passed = [made_by[id(each)] for each in survivors if id(each) in made_by]
        failed |= {made_by[id(each)] for each in batch if id(each) in made_by} - set(passed)
        if survivors:
            script = survivors[0]
            passed = [each for each in passed if each is not made_by.get(id(script))]
        promising = passed
    return script


def _candidates(
    script: Script, promising: list[Reduction], failed: set[Reduction], made_by: dict[int, Reduction]
) -> Iterator[Script]:
    """What has worked alone is tried together first, since it most often works so too."""
    combined = script
    for reduction in promising:
        smaller = reduction(combined)
        if smaller and cost(smaller) < cost(combined):
            combined = smaller
            yield combined
    present = cost(script)
    for reduction in reductions(script):
        smaller = None if reduction in failed else reduction(script)
        if smaller and cost(smaller) < present:
            made_by[id(smaller)] = reduction
            yield smaller
