"""Chooses the overloads to call, and runs them in programs of a size that compiles quickly."""

import itertools
import random
from dataclasses import dataclass
from fnmatch import fnmatchcase

from engine.mapping.sweep import running
from engine.mapping.sweep.cases import Generator
from engine.mapping.sweep.recipes import recipe_of
from engine.mapping.sweep.values import NoValue
from sharpcheck.features.coverage.classification import Status, classify

_CASES_IN_A_PROGRAM = 600
# A `tensor()` that throws ends its program, and the rest of that is compiled again.
_RISKY_CASES_IN_A_PROGRAM = 40


@dataclass(frozen=True)
class Sweep:
    members: list
    """The mapped overloads that were chosen, whether or not they could be called."""
    untried: dict
    results: list

    @property
    def reached(self):
        return {result.case.member for result in self.results if result.fate.reaches}

    @property
    def faults(self):
        return [result for result in self.results if result.fate.is_fault]


def sweep(api, seed, patterns=("*",), sample=None):
    members = [
        each
        for each in classify(api)
        if each.status is Status.MAPPED
        and any(each.area == pattern or fnmatchcase(each.member.signature, pattern) for pattern in patterns)
    ]
    if sample is not None:
        members = [each for each in members if not recipe_of(each.member).get("slow")]
        members = random.Random(seed).sample(members, min(sample, len(members)))
    generator, cases, untried = Generator(api), [], {}
    for each in members:
        try:
            cases += generator.cases(each.member)
        except NoValue as reason:
            untried[each.member] = str(reason)
    risky = [case for case in cases if _is_risky(case)]
    batches = [
        *itertools.batched(itertools.filterfalse(_is_risky, cases), _CASES_IN_A_PROGRAM),
        *itertools.batched(risky, _RISKY_CASES_IN_A_PROGRAM),
    ]
    return Sweep(members, untried, [result for batch in batches for result in running.run(list(batch), seed)])


def _is_risky(case):
    return case.member.path == "torch.tensor" and "requires_grad" in case.variant
