"""Draws rewrites of the programs whose verdict is known, and has Roslyn make them."""

import json
import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import sharpcheck
from sharpcheck import Verdict
from sharpcheck.capture.bridge.files import HOST
from sharpcheck.system import scratch

HERE = Path(__file__).parent
ROOT = HERE.parents[1]

PLACEMENTS = ("device", "float64", "bfloat16")
ROUTES = ("collection", "sequence", "helper", "field", "lambda", "dynamic", "thread", "async", "logging", "evaluation")
KINDS = PLACEMENTS + ROUTES


@dataclass(frozen=True)
class Original:
    name: str
    source: str
    truth: Verdict


@dataclass(frozen=True)
class Recipe:
    """Its text is the id of a rewritten program."""

    original: Original
    seed: int
    kinds: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.original.name}:{self.seed}:{'+'.join(self.kinds)}"

    @classmethod
    def parse(cls, text: str) -> "Recipe":
        name, seed, kinds = text.split(":")
        if name not in (known := originals()) or not set(kinds.split("+")) <= set(KINDS):
            raise ValueError(text)
        return cls(known[name], int(seed), tuple(kinds.split("+")))


@dataclass(frozen=True)
class Rewritten:
    recipe: Recipe
    source: str
    kinds: tuple[str, ...]
    """Those of the recipe's that the program had a place for."""


def originals() -> dict[str, Original]:
    found = []
    for truth, sample in ((Verdict.DIFFERS, "broken"), (Verdict.AGREES, "fixed")):
        found += [Original(path.stem, path.read_text(), truth) for path in ROOT.glob(f"tests/cases/**/{truth}/*.cs")]
        for path in ROOT.glob(f"samples/*/{sample}.cs"):
            # A job of several processes is another program when it runs alone.
            if "Distributed" not in (source := path.read_text()):
                found.append(Original(f"{path.parent.name}-{sample}", source, truth))
    return {each.name: each for each in sorted(found, key=lambda each: each.name)}


def draw(seed: int, kinds: Collection[str] = KINDS) -> Iterator[Recipe]:
    """Without end. Each original is taken once before any is taken again."""
    generator, pool = random.Random(seed), list(originals().values())
    routes = [kind for kind in ROUTES if kind in kinds]
    while True:
        for original in generator.sample(pool, len(pool)):
            # Half precision may round a real difference away.
            fitting = PLACEMENTS if original.truth is Verdict.AGREES else PLACEMENTS[:-1]
            placement = [kind for kind in [generator.choice(fitting)] if kind in kinds and generator.random() < 0.4]
            chosen = generator.sample(routes, min(len(routes), generator.randint(2, 4)))
            yield Recipe(original, generator.randrange(10**6), (*placement, *chosen))


def rewrite(recipes: Sequence[Recipe]) -> list[Rewritten]:
    with scratch.folder() as folder:
        asked, answered = folder / "requests.json", folder / "answers.json"
        requests = [{"source": each.original.source, "seed": each.seed, "kinds": each.kinds} for each in recipes]
        asked.write_text(json.dumps(requests))
        files = [asked, answered, HERE / "support.cs", HOST / "TorchSharp.dll", HOST / "SharpCheck.dll"]
        report = sharpcheck.run(
            HERE / "rewrite.cs",
            arguments=[str(path) for path in files],
            references=[HOST / "Microsoft.CodeAnalysis.dll", HOST / "Microsoft.CodeAnalysis.CSharp.dll"],
        )
        if report.verdict is not Verdict.RAN:
            raise SystemExit(str(report))
        answers = zip(recipes, json.loads(answered.read_text()), strict=True)
        return [Rewritten(recipe, answer["source"], tuple(answer["kinds"])) for recipe, answer in answers]
