"""pixi run port-mutants [--predictions] [--seed N] [--count N]"""

import argparse
import secrets
from collections import Counter
from typing import TypeVar

from sharpcheck.model.report import Verdict

from .trials import PREDICTIONS, PROGRAMS, Effect, drawn

MOST_UNCHECKED, FEWEST_ON_THEIR_LINE = 0.03, 0.9


def main() -> int:
    parser = argparse.ArgumentParser(description="Counts the verdicts of `--against` on ports with one mistake.")
    parser.add_argument("--predictions", action="store_true", help="of ports that do not train")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="repeats a run; random by default")
    parser.add_argument("--count", type=int, default=100, help="wrong ports to judge (default: %(default)s)")
    arguments = parser.parse_args()
    if arguments.count < 1:
        parser.error("--count must be 1 or more")
    effects: Counter[Effect] = Counter()
    verdicts: Counter[Verdict] = Counter()
    in_logs: Counter[Verdict] = Counter()
    located = 0
    for mutant in drawn(arguments.seed, PREDICTIONS if arguments.predictions else PROGRAMS):
        effect, report = mutant.trial()
        effects[effect] += 1
        if report is None:
            continue
        is_in_log = mutant.mutation.is_in_report or mutant.mutation.only_changes_what_is_shown
        (in_logs if is_in_log else verdicts)[report.verdict] += 1
        located += not is_in_log and mutant.is_named_by(report)
        said = f"{report.errors[0].code} at line {report.errors[0].line}" if report.errors else report.message or ""
        print(f"{'found' if mutant.is_named_by(report) else report.verdict:9} {mutant}  [{said}]", flush=True)
        if verdicts.total() == arguments.count:
            break
    unchecked, on_their_line = (each / max(verdicts.total(), 1) for each in (verdicts[Verdict.UNCHECKED], located))
    print(f"\nSeed {arguments.seed}. Mutants drawn: {_listed(effects)}.")
    print(f"With a mistake in what is computed: {_listed(verdicts)}. The bar is none that agrees.")
    print(f"With a mistake in what is only logged: {_listed(in_logs)}.")
    if arguments.predictions:
        print(f"Found on their line: {on_their_line:.1%}. The bar is {FEWEST_ON_THEIR_LINE:.0%}.")
    else:
        print(f"Unchecked: {unchecked:.1%}. The bar is {MOST_UNCHECKED:.0%}.")
    is_met = on_their_line >= FEWEST_ON_THEIR_LINE if arguments.predictions else unchecked <= MOST_UNCHECKED
    return 0 if is_met and verdicts.total() == arguments.count and not verdicts[Verdict.AGREES] else 1


Kind = TypeVar("Kind", Effect, Verdict)


def _listed(counts: Counter[Kind]) -> str:
    return f"{counts.total()} ({', '.join(f'{name}: {count}' for name, count in counts.most_common()) or 'none'})"


if __name__ == "__main__":
    raise SystemExit(main())
