"""Calls each mapped overload again and again with no dispose scope, and lists those that leak inside TorchSharp."""

import argparse
import itertools
import re
import sys
import tempfile
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import sharpcheck
from engine.mapping.sweep import running
from engine.mapping.sweep.cases import Generator
from engine.mapping.sweep.values import NoValue
from sharpcheck import Code, Finding, Item
from sharpcheck.features.coverage.classification import Status, classify
from sharpcheck.features.coverage.members import read_api
from sharpcheck.report.catalogue import explain
from sharpcheck.report.catalogue.loading import load_built_in

_ROUNDS = 5
_CASES_IN_A_PROGRAM = 300


def cases_for(patterns):
    """One for each overload, with its optional arguments omitted."""
    api, cases = read_api(), []
    generator = Generator(api)
    for each in classify(api):
        # TorchVision's models take seconds each, and are made of layers that are swept.
        if ".models." in each.member.signature:
            continue
        if each.status is Status.MAPPED and any(fnmatchcase(each.member.signature, one) for one in patterns):
            with suppress(NoValue):
                cases += generator.cases(each.member)[:1]
    return cases


def leaks_in(cases):
    """The members that leak, each with the most tensors that one call leaves."""
    leaks = {}
    while cases:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "sweep.cs"
            path.write_text(running.program(cases, 0, _ROUNDS))
            report = sharpcheck.compare(path, arguments=[folder], devices=1, timeout=900, keep_values=False)
        assert report.ledger is not None, str(report)
        for pile in report.ledger.piles:
            if pile.is_internal and pile.calls >= _ROUNDS - 2:
                leaks[pile.source.member] = max(leaks.get(pile.source.member, 0), round(pile.tensors / pile.calls))
        # A case may end its program.
        cases = cases[int(re.findall(r"^@(\d+) began", report.output, re.MULTILINE)[-1]) + 1 :]
    return leaks


def is_catalogued(member):
    finding = Finding(Code.INTERNAL_LEAK, "", 1, 1, "", (Item("", "", ""),), call=member)
    return bool(explain([finding], load_built_in(), "")[0].known)


def main():
    parser = argparse.ArgumentParser(prog="leak-sweep", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="fnmatch patterns for signatures")
    cases, leaks = cases_for(parser.parse_args().patterns), {}
    for batch in itertools.batched(cases, _CASES_IN_A_PROGRAM):
        for member, count in leaks_in(batch).items():
            if member not in leaks:
                leaks[member] = is_catalogued(member)
                print(f"{member} leaves {count}{'' if leaks[member] else ', and is not in the catalogue'}", flush=True)
    print(f"Of {len(cases)} overloads, {len(leaks)} members leak, and {sum(leaks.values())} are in the catalogue.")
    return not all(leaks.values())


if __name__ == "__main__":
    sys.exit(main())
