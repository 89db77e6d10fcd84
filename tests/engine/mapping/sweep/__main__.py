"""Runs the whole sweep, or a part of it, and prints its faults and its figures."""

import argparse
import sys
from collections import Counter

from engine.mapping.sweep.plan import sweep
from engine.mapping.sweep.running import Fate
from sharpcheck.features.coverage.members import read_api

parser = argparse.ArgumentParser(prog="sweep", description=__doc__)
parser.add_argument("patterns", nargs="*", default=["*"], help="areas, or fnmatch patterns for signatures")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--verbose", action="store_true", help="show the C# of each fault, and what was not reached")
options = parser.parse_args()

done = sweep(read_api(), options.seed, options.patterns)
if not done.members:
    parser.error("no mapped overload matches")
for result in done.results:
    if result.fate.is_fault or (options.verbose and not result.fate.reaches):
        print(f"{result.case} {result.fate}: {result.detail}")
    if result.fate.is_fault and options.verbose:
        print(f"    {result.case.source}")
for member, reason in done.untried.items() if options.verbose else ():
    print(f"{member.signature} is not called: {reason}")

reached = done.reached
for area, count in sorted(Counter(each.area for each in done.members).items()):
    print(f"{area:<16}{sum(each.member in reached for each in done.members if each.area == area):>6} of {count}")
print(f"Reached {len(reached)} of {len(done.members)} mapped overloads ({len(reached) / len(done.members):.1%}).")
fates = Counter(result.fate for result in done.results)
print(f"Of {len(done.results)} calls:", *(f"{fates[fate]:>6}  {fate}" for fate in Fate), sep="\n")
sys.exit(bool(done.faults))
