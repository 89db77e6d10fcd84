"""pixi run port-mutants [--seed N] [--count N]"""

import argparse
import secrets
from collections import Counter
from typing import TypeVar

from sharpcheck.model.report import Verdict

from .trials import Effect, drawn

MOST_UNCHECKED = 0.03


def main() -> int:
    parser = argparse.ArgumentParser(description="Counts the verdicts of `--against` on ports with one mistake.")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="repeats a run; random by default")
    parser.add_argument("--count", type=int, default=100, help="wrong ports to judge (default: %(default)s)")
    arguments = parser.parse_args()
    if arguments.count < 1:
        parser.error("--count must be 1 or more")
    effects: Counter[Effect] = Counter()
    verdicts: Counter[Verdict] = Counter()
    in_reports: Counter[Verdict] = Counter()
    for mutant in drawn(arguments.seed):
        effect, report = mutant.trial()
        effects[effect] += 1
        if report is None:
            continue
        (in_reports if mutant.mutation.is_in_report else verdicts)[report.verdict] += 1
        said = report.errors[0].code if report.errors else report.message or ""
        print(f"{report.verdict:9} {mutant}  [{said}]", flush=True)
        if verdicts.total() == arguments.count:
            break
    unchecked = verdicts[Verdict.UNCHECKED] / max(verdicts.total(), 1)
    print(f"\nSeed {arguments.seed}. Mutants drawn: {_listed(effects)}.")
    print(f"With a mistake in the data, the model or the training: {_listed(verdicts)}.")
    print(f"Unchecked: {unchecked:.1%}. The bar is {MOST_UNCHECKED:.0%}, and none that agrees.")
    print(f"With a mistake in a figure that is only printed, which is not compared: {_listed(in_reports)}.")
    is_met = verdicts.total() == arguments.count and not verdicts[Verdict.AGREES] and unchecked <= MOST_UNCHECKED
    return 0 if is_met else 1


Kind = TypeVar("Kind", Effect, Verdict)


def _listed(counts: Counter[Kind]) -> str:
    return f"{counts.total()} ({', '.join(f'{name}: {count}' for name, count in counts.most_common()) or 'none'})"


if __name__ == "__main__":
    raise SystemExit(main())
