"""pixi run mutants [--seed N] [--count N] [--only MUTANT:PROGRAM...]"""

import argparse
import random
import secrets
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table

from .trials import Effect, Mutant, Outcome, Subject, laboratory

PROGRAMS = Path(__file__).parents[2] / "tests/cases/agrees"
BAR = 0.98
KEPT = (Effect.OUTPUT, Effect.THROW, Effect.CRASH)

console = Console(markup=False, highlight=False, soft_wrap=True)


def main() -> int:
    parser = argparse.ArgumentParser(description="Counts the mutants of TorchSharp.dll that `compare` catches.")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="repeats a run; random by default")
    parser.add_argument("--count", type=int, default=100, help="mutants to keep (default: %(default)s)")
    parser.add_argument("--only", nargs="+", metavar="MUTANT:PROGRAM", help="print the reports of these instead")
    arguments = parser.parse_args()
    if arguments.count < 1:
        parser.error("--count must be 1 or more")
    return study(arguments.only) if arguments.only else measure(arguments.seed, arguments.count)


def study(pairs: list[str]) -> int:
    wanted = [pair.split(":") for pair in pairs]
    with laboratory([PROGRAMS / name for name in {name for _, name in wanted}]) as (mutants, programs):
        subjects = {subject.name: subject for subject in programs}
        for number, name in wanted:
            outcome, report = subjects[name].outcome_of(mutant := mutants[int(number)])
            console.print(f"{mutant} ({outcome})\n{report}\n")
    return 0


def measure(seed: int, count: int) -> int:
    paths = sorted(PROGRAMS.glob("*.cs"))
    effects: Counter[Effect] = Counter()
    outcomes: Counter[tuple[Effect, Outcome]] = Counter()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with progress, laboratory(paths) as (mutants, programs):
        subjects = list(progress.track(programs, len(paths), description="Clean programs"))
        drawn = list(draw(mutants, subjects, random.Random(seed)))
        methods = {mutant.method for mutant, _ in drawn}
        console.print(f"Seed {seed}. {len(subjects)} programs run {len(drawn)} mutants in {len(methods)} methods.")
        task = progress.add_task("Mutants kept", total=count)
        for mutant, subject in drawn:
            effects[effect := subject.effect_of(mutant)] += 1
            if effect not in KEPT:
                continue
            outcome, report = subject.outcome_of(mutant)
            outcomes[effect, outcome] += 1
            console.print(f"{'caught' if outcome.is_caught else 'MISSED'} {mutant}: {subject.name} {effect}; {outcome}")
            if not outcome.is_caught:
                said = [f"line {each.line}: {each.message}" for each in (*report.errors, *report.problems)]
                console.print(f"    {said[0] if said else report.verdict}")
            progress.advance(task)
            if outcomes.total() == count:
                break
    caught = sum(number for (_, outcome), number in outcomes.items() if outcome.is_caught)
    console.print(table_of(effects, outcomes))
    console.print(f"Caught {caught} of {outcomes.total()}, with seed {seed}. The bar is {BAR:.0%}.")
    return 0 if outcomes.total() == count and caught >= BAR * count else 1


def draw(mutants: list[Mutant], subjects: list[Subject], generator: random.Random) -> Iterator[tuple[Mutant, Subject]]:
    """Every mutant that a program runs, in random order, each with one of the programs that run it."""
    numbers = sorted(set().union(*(subject.covered for subject in subjects)))
    # A place that is run only now and then, by a finalizer, must not shift the order of the others.
    ranks = [(generator.random(), generator.random()) for _ in mutants]
    for number in sorted(numbers, key=ranks.__getitem__):
        running = [subject for subject in subjects if number in subject.covered]
        yield mutants[number], running[int(ranks[number][1] * len(running))]


def table_of(effects: Counter[Effect], outcomes: Counter[tuple[Effect, Outcome]]) -> Table:
    table = Table("Under run", "drawn", *Outcome)
    for effect in Effect:
        cells = [str(outcomes[effect, outcome]) for outcome in Outcome] if effect in KEPT else []
        table.add_row(effect, str(effects[effect]), *cells)
    return table


if __name__ == "__main__":
    raise SystemExit(main())
