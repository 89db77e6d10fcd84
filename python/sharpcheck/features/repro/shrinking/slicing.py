"""Keeps of a script what its last step can depend on."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from sharpcheck.features.repro.script import Closure, Script, Step, Variable


def sliced(steps: Sequence[Step]) -> Script | None:
    """None if the last step has lost something that it needs."""
    whole = _runnable(steps, set())
    if not whole or whole[-1].key is not steps[-1].key:
        return None
    return _used(_connected(_used(whole, whole[-1])), whole[-1])


def _runnable(steps: Sequence[Step], defined: set[Variable]) -> list[Step]:
    def cleaned(closure: Closure) -> Closure:
        return replace(closure, body=_used(_runnable(closure.body, set(defined)), None, [closure.result]))

    kept = []
    keys: set[object] = {None}
    for step in steps:
        step = step.with_closures(cleaned)
        if step.follows in keys and defined.issuperset(step.operands):
            kept.append(step)
            keys.add(step.key)
            defined.update(step.results)
    return kept


def _used(steps: Sequence[Step], last: Step | None, wanted: Collection[Variable] = ()) -> Script:
    """Without the steps that only compute what nobody reads."""
    kept, needed = [], set(wanted)
    for step in reversed(steps):
        if step is last or step.has_effect or step.is_pinned or not needed.isdisjoint(step.results):
            kept.append(step)
            needed.update(step.operands)
    return tuple(reversed(kept))


def _connected(steps: Script) -> list[Step]:
    """An effect can reach the last step only through variables that they share, directly or by way of others.

    That covers views, grads, and the parameters that modules and optimizers hold. What has no operands is global.
    """
    touching: dict[object, list[int]] = defaultdict(list)
    links = [[step.key, *step.operands, *step.results, *filter(None, [step.follows])] for step in steps]
    for at, linked in enumerate(links):
        for link in linked:
            touching[link].append(at)
    pending = [at for at, step in enumerate(steps) if step.is_pinned or (step.has_effect and not step.operands)]
    reached = {*pending, len(steps) - 1}
    pending = list(reached)
    while pending:
        for link in links[pending.pop()]:
            found = set(touching.pop(link, ())) - reached
            reached |= found
            pending += found
    return [steps[at] for at in sorted(reached)]
