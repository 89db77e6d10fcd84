"""pixi run device-mutants [--seed N] [--count N] [--rewrites N] [--only STYLE...] [--save FOLDER]"""

import argparse
import enum
import random
import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from port_mutants.mutations import Mutation
from rewrites.programs import ROUTES, Original, Recipe, rewrite

from sharpcheck.model.findings import Code, Finding
from sharpcheck.model.report import ProgramReport, Verdict

from .mutations import DROPPED, lines_of, mutations_of
from .trials import Effect, Style, completed, styles

LEAST_ON_THEIR_LINE = 0.95


class Outcome(enum.StrEnum):
    ON_ITS_LINE = "on its line"
    DROPPED = "found, and its line is gone"
    ELSEWHERE = "found on another line"
    UNCHECKED = "no finding, and no `agrees`"
    MISSED = "agrees with no finding"


def main() -> int:
    parser = argparse.ArgumentParser(description="Counts the mistakes in multi-device training that are found.")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="repeats a run; random by default")
    parser.add_argument("--count", type=int, default=200, help="wrong programs to judge (default: %(default)s)")
    parser.add_argument("--rewrites", type=int, default=50, help="right programs to judge (default: %(default)s)")
    parser.add_argument("--only", nargs="+", metavar="STYLE", choices=[each.path.stem for each in styles()])
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="save each program that is named in the output")
    arguments = parser.parse_args()
    if min(arguments.count, arguments.rewrites) < 0:
        parser.error("--count and --rewrites must not be negative")
    chosen = [each for each in styles() if each.path.stem in (arguments.only or [each.path.stem])]
    print(f"Seed {arguments.seed}, {len(chosen)} styles.", flush=True)
    are_quiet = judge_rewrites(chosen, random.Random(arguments.seed), arguments.rewrites, arguments.save)
    are_found = judge_mutants(chosen, random.Random(arguments.seed), arguments.count, arguments.save)
    return 0 if are_quiet and are_found else 1


def judge_rewrites(chosen: list[Style], generator: random.Random, count: int, folder: Path | None) -> bool:
    """The styles as they are, and then rewritten."""
    programs = [(style, style.path.stem, completed(style.source)) for style in chosen]
    drawn = [chosen[at % len(chosen)] for at in range(count)]
    recipes = [
        Recipe(
            Original(style.path.stem, completed(style.source), Verdict.AGREES),
            generator.randrange(10**6),
            tuple(generator.sample(ROUTES, generator.randint(2, 4))),
        )
        for style in drawn
    ]
    rewritten = zip(drawn, rewrite(recipes) if recipes else [], strict=True)
    programs += [(style, str(each.recipe), each.source) for style, each in rewritten]
    results: Counter[str] = Counter()
    for at, (style, name, source) in enumerate(programs):
        effect = style.effect_of(style.report_on(source, oracle=False).output or "")
        report = style.report_on(source) if effect is Effect.LIKE else None
        if report is None and at < len(chosen):
            raise SystemExit(f"{name} is not a right program: it {effect}.")
        is_alarm = report is not None and bool(report.errors or _about_devices(report))
        result = "discarded" if report is None else "false alarm" if is_alarm else str(report.verdict)
        results[result] += 1
        if report is not None and result != Verdict.AGREES:
            _show(f"{result}: {name}", report, source, folder, name.replace(":", "-"))
    print(f"Right programs: {_listed(results)}.\n", flush=True)
    return not results["false alarm"]


def judge_mutants(chosen: list[Style], generator: random.Random, count: int, folder: Path | None) -> bool:
    mutants = [(style, each) for style in chosen for each in dict.fromkeys(mutations_of(style.source))]
    effects: Counter[str] = Counter()
    outcomes: Counter[str] = Counter()
    # A run that is interrupted still shows its figures.
    with suppress(KeyboardInterrupt):
        for style, mutation, effect in _tried(generator.sample(mutants, len(mutants)), count) if count else ():
            effects[effect] += 1
            if effect is Effect.UNLIKE:
                report = style.report_on(source := completed(mutation.applied(style.source)))
                outcomes[outcome := outcome_of(report, mutation, style)] += 1
                if outcome not in (Outcome.ON_ITS_LINE, Outcome.DROPPED):
                    name = f"{style.path.stem}-line{mutation.line}-{effects.total()}"
                    _show(f"{outcome}: {name}, {mutation}", report, source, folder, name)
            if outcomes.total() == count:
                break
    on_line = outcomes[Outcome.ON_ITS_LINE] / max(1, outcomes.total() - outcomes[Outcome.DROPPED])
    print(f"Drawn from {len(mutants)} mutants: {_listed(effects)}.\nWrong programs: {_listed(outcomes)}.")
    print(f"Of those that have a line, {on_line:.1%} are found on it.")
    print(f"The bar is {LEAST_ON_THEIR_LINE:.0%}, and that none agrees with no finding.")
    return outcomes.total() == count and not outcomes[Outcome.MISSED] and (on_line >= LEAST_ON_THEIR_LINE or not count)


def _tried(mutants: list[tuple[Style, Mutation]], count: int) -> Iterator[tuple[Style, Mutation, Effect]]:
    """In their order, and `count` at a time."""
    for start in range(0, len(mutants), count):
        lot, effects = mutants[start : start + count], {}
        for style in dict.fromkeys(style for style, _ in lot):
            own = [pair for pair in lot if pair[0] == style]
            effects |= zip(own, style.effects_of([mutation.applied(style.source) for _, mutation in own]), strict=True)
        yield from ((*pair, effects[pair]) for pair in lot)


def outcome_of(report: ProgramReport, mutation: Mutation, style: Style) -> Outcome:
    found = _about_devices(report)
    if not found:
        return Outcome.MISSED if report.verdict is Verdict.AGREES else Outcome.UNCHECKED
    if mutation.kind == DROPPED:
        return Outcome.DROPPED
    named = {line for each in found for line in (each.line, each.cause_line)}
    return Outcome.ON_ITS_LINE if named & lines_of(mutation, style.source) else Outcome.ELSEWHERE


def _about_devices(report: ProgramReport) -> list[Finding]:
    """TorchSharp's own differences, such as in zero_grad(), say nothing about the mistake."""
    return [
        each
        for each in report.findings
        if Code.REPLICAS_START_UNEQUAL <= each.code < Code.PORT_VALUE
        or Code.UNLIKE_GRADS_COMBINED <= each.code < Code.PORT_START
    ]


def _show(title: str, report: ProgramReport, source: str, folder: Path | None, name: str) -> None:
    found = _about_devices(report) or report.errors
    said = [f"{each.code} at line {each.line}, cause {each.cause_line}: {each.message}" for each in found]
    print(title, *said or [report.message or report.verdict], sep="\n    ", flush=True)
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.cs").write_text(source)


def _listed(counts: Counter[str]) -> str:
    return f"{counts.total()} ({', '.join(f'{name}: {count}' for name, count in counts.most_common()) or 'none'})"


if __name__ == "__main__":
    raise SystemExit(main())
