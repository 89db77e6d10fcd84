"""Tries reductions a batch at a time, and keeps those that the finding survives."""

from collections.abc import Iterable, Iterator

from sharpcheck.features.repro.script import Script
from sharpcheck.features.repro.shrinking.reductions import Reduction, cost, reductions
from sharpcheck.features.repro.shrinking.trials import Trials

_SHORT = 60


def first_survivor(guesses: Iterable[Script], likeliest: Script, trials: Trials) -> Script | None:
    pending = iter(guesses)
    # A short slice most often survives, and to try its reductions in the same run saves one.
    ahead = trials.batch(_singly(likeliest, set(), {})) if len(likeliest) < _SHORT else []
    while trials.has_runs_left and (batch := trials.batch(pending)):
        survivors = trials.survivors([*batch, *ahead])
        if ahead and any(each is likeliest for each in survivors):
            return likeliest
        if found := next((each for each in batch if any(each is survivor for survivor in survivors)), None):
            return found
        ahead = []
    return None


def shrunk(script: Script, trials: Trials) -> Script:
    failed: set[Reduction] = set()
    while trials.has_runs_left:
        made_by: dict[int, Reduction] = {}
        batch = trials.batch(_singly(script, failed, made_by))
        if not batch:
            break
        survivors = sorted(trials.survivors(batch), key=cost)
        passed = [made_by[id(each)] for each in survivors]
        failed |= {made_by[id(each)] for each in batch} - set(passed)
        if survivors:
            together = trials.survivors(trials.batch(_together(survivors[0], passed[1:])))
            script = min([survivors[0], *together], key=cost)
    return script


def _singly(script: Script, failed: set[Reduction], made_by: dict[int, Reduction]) -> Iterator[Script]:
    present = cost(script)
    for reduction in reductions(script):
        smaller = None if reduction in failed else reduction(script)
        if smaller and cost(smaller) < present:
            made_by[id(smaller)] = reduction
            yield smaller


def _together(script: Script, passed: list[Reduction]) -> Iterator[Script]:
    """What has worked alone most often works with the rest. If not, one that spoils it may be all that is wrong."""
    chain = list(_one_after_another(script, passed))
    yield from (smaller for _, smaller in reversed(chain))
    for spoiler, _ in chain[:-1]:
        *_, (_, last) = (None, script), *_one_after_another(script, [each for each in passed if each is not spoiler])
        yield last


def _one_after_another(script: Script, passed: list[Reduction]) -> Iterator[tuple[Reduction, Script]]:
    for reduction in passed:
        if (smaller := reduction(script)) and cost(smaller) < cost(script):
            script = smaller
            yield reduction, script
