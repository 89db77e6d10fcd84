"""What the worker tells of a finding, beyond the report."""

import itertools
import pickle
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from sharpcheck.features.repro.printing.classes import with_classes
from sharpcheck.features.repro.script import Script, TensorFacts, Variable
from sharpcheck.features.repro.stand_ins import seeded
from sharpcheck.model.findings import Code, Finding

Inputs: TypeAlias = dict[Variable, tuple[TensorFacts, list[Any]]]

UNSEEDED = "the GPU is not seeded"
_GIST_LENGTH = 70


def gist_of(message: str) -> str:
    """Without the sizes, addresses and devices, which change as a program shrinks."""
    return " ".join(re.findall(r"[A-Za-z_]+", re.sub(r"\b(cpu|cuda|state_dict for \w+)\b", "", message)))[:_GIST_LENGTH]


@dataclass(frozen=True)
class Symptom:
    """What stays the same about a finding while its program shrinks."""

    code: Code
    gist: str
    call: str = ""
    receiver: str = ""
    """This and `call` are empty where any will do."""
    is_finite: bool = True
    """Whether PyTorch's values are. A NaN that shrinking has brought in would be another matter."""

    @property
    def kind(self) -> tuple[Code, str]:
        return self.code, self.gist

    def fits(self, other: "Symptom") -> bool:
        return (
            (self.kind, self.is_finite) == (other.kind, other.is_finite)
            and self.call in ("", other.call)
            and self.receiver in ("", other.receiver)
        )


@dataclass(frozen=True)
class Probe:
    """The last lines of both programs, which print what differs."""

    steps: Script
    label: str = ""
    expected: str | None = None
    """What the twin had for it, where that is known."""
    rounding: float = 0.0
    """By how much printing can change a number, relative to it."""


@dataclass(frozen=True)
class Sighting:
    symptom: Symptom
    file: str
    line: int
    member: str
    cause_line: int | None
    script: Script = ()
    """All that the program had done by then."""
    obstacle: str | None = None
    """Why the call itself cannot be written down."""
    inputs: Inputs = field(default_factory=dict)
    """The small tensors that the call was given."""
    probes: tuple[Probe, ...] = ()
    """Each comes with the whole script."""

    def is_of(self, finding: Finding) -> bool:
        mine = (self.symptom.code, self.line, self.member, self.cause_line)
        same_file = self.file in ("", finding.file)
        return same_file and mine == (finding.code, finding.line, finding.call, finding.cause_line)


@dataclass(frozen=True)
class Goal:
    """A smaller program must give the same finding, for the same reason."""

    symptom: Symptom
    allowed: frozenset[tuple[Code, str]]
    """What had been found before it. Anything else would be a difference that shrinking has brought in."""
    cause: tuple[Code, str] | None

    @staticmethod
    def of(target: Sighting, sightings: list[Sighting]) -> "Goal":
        earlier = list(itertools.takewhile(lambda each: each is not target, sightings))
        kinds = (each.symptom.kind for each in earlier if each.line == target.cause_line)
        # These two are seen only if some call happens to show them first.
        cause = next((kind for kind in kinds if kind[0] not in (Code.REGISTRATION, Code.RANDOM_STREAM)), None)
        return Goal(target.symptom, frozenset(each.symptom.kind for each in earlier), cause)

    def find(self, sightings: list[Sighting]) -> Sighting | None:
        seen: set[tuple[Code, str]] = set()
        for sighting in sightings:
            if self.symptom.fits(sighting.symptom) and self.cause in (None, *seen):
                return sighting
            if sighting.symptom.kind not in self.allowed:
                return None
            seen.add(sighting.symptom.kind)
        return None

    def arranged(self, script: Script) -> Script:
        """Ready to be printed. What it adds must not be the very thing that the finding is about."""
        script = seeded(script, gpus_too=self.symptom.gist != UNSEEDED)
        return with_classes(script, implicit_buffers=self.symptom.kind != (Code.REGISTRATION, "a buffer"))


def append(path: Path, sighting: Sighting) -> None:
    """At once, since the program may crash later."""
    with path.open("ab") as file:
        file.write(pickle.dumps(sighting))


def read(path: Path) -> list[Sighting]:
    found: list[Sighting] = []
    # The worker may have been stopped as it wrote, or before.
    with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
        while True:
            found.append(pickle.load(file))
    return found
