"""pixi run rewrites [--seed N] [--count N] [--without KIND...] [--only ID...] [--save FOLDER]"""

import argparse
import itertools
import secrets
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.table import Table

from sharpcheck import Verdict

from .programs import KINDS, ROUTES, Recipe, Rewritten, draw, rewrite
from .trials import Outcome, trial

MOST_UNCHECKED = 0.03
BATCH = 50

console = Console(markup=False, highlight=False, soft_wrap=True)


def main() -> int:
    parser = argparse.ArgumentParser(description="Counts the verdicts that change when a program is only rewritten.")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="repeats a run; random by default")
    parser.add_argument("--count", type=int, default=100, help="programs to keep (default: %(default)s)")
    parser.add_argument("--without", nargs="+", default=[], choices=KINDS, help="kinds of rewrite to leave out")
    parser.add_argument("--only", nargs="+", type=Recipe.parse, metavar="ID", help="print these and their reports")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="save each program that is named in the output")
    arguments = parser.parse_args()
    if arguments.count < 1:
        parser.error("--count must be 1 or more")
    if set(ROUTES) <= set(arguments.without):
        parser.error("--without must leave a rewrite that fits any program")
    if arguments.only:
        return study(arguments.only, arguments.save)
    return measure(arguments.seed, arguments.count, set(KINDS) - set(arguments.without), arguments.save)


def study(recipes: list[Recipe], folder: Path | None) -> int:
    for program in rewrite(recipes):
        outcome, report = trial(program)
        console.print(f"{program.recipe} ({outcome})\n{program.source}\n{report or ''}\n")
        save(program, folder)
    return 0


def measure(seed: int, count: int, kinds: set[str], folder: Path | None) -> int:
    console.print(f"Seed {seed}.")
    outcomes: Counter[tuple[Outcome, Verdict]] = Counter()
    applied: Counter[str] = Counter()
    kept: Counter[Outcome] = Counter()
    for program in programs(draw(seed, kinds), min(BATCH, 2 * count)):
        outcome, report = trial(program)
        outcomes[outcome, program.recipe.original.truth] += 1
        if outcome is not Outcome.RIGHT:
            said = report and outcome.is_kept and (report.errors[0].message if report.errors else report.message)
            console.print(f"{outcome}: {program.recipe}" + (f"\n    {said.splitlines()[0]}" if said else ""))
            save(program, folder)
        if outcome.is_kept:
            kept[outcome] += 1
            applied.update(program.kinds)
        if kept.total() == count:
            break
    table = Table("", "wrong programs", "right programs")
    for outcome in Outcome:
        table.add_row(outcome, str(outcomes[outcome, Verdict.DIFFERS]), str(outcomes[outcome, Verdict.AGREES]))
    console.print(table)
    console.print("Programs with each rewrite:", ", ".join(f"{kind} {applied[kind]}" for kind in KINDS))
    right, unchecked = kept[Outcome.RIGHT], kept[Outcome.UNCHECKED]
    console.print(f"Of {count}, with seed {seed}, {right} keep their verdict and {unchecked} are unchecked.")
    console.print(f"The bar is that at most {MOST_UNCHECKED:.0%} are unchecked, and that all the others keep it.")
    return 0 if right + unchecked == count and unchecked <= MOST_UNCHECKED * count else 1


def programs(recipes: Iterator[Recipe], batch: int) -> Iterator[Rewritten]:
    """Roslyn takes seconds to start, so it is given many at once."""
    return itertools.chain.from_iterable(map(rewrite, itertools.batched(recipes, batch)))


def save(program: Rewritten, folder: Path | None) -> None:
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{program.recipe.original.name}-{program.recipe.seed}.cs").write_text(program.source)


if __name__ == "__main__":
    raise SystemExit(main())
