"""Sums up a finding so that it can be recognised in another program."""

from pathlib import Path

from sharpcheck.engine.checks.comparison import Mismatch
from sharpcheck.engine.lockstep import Lockstep
from sharpcheck.engine.observers.observer import Observer
from sharpcheck.features.repro import sightings
from sharpcheck.features.repro.sightings import Sighting, Symptom
from sharpcheck.model import events
from sharpcheck.model.findings import Code


class Witness(Observer):
    """Notes each finding, even one that the report would merge with another."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen: set[tuple[events.Site, Symptom]] = set()

    def start(self, lockstep: Lockstep) -> None:
        lockstep.log.watchers.append(self._note)

    def _note(self, site: events.Site, mismatches: list[Mismatch], cause: events.Site | None) -> None:
        sighting = sighting_of(site, mismatches, cause)
        if (site, sighting.symptom) not in self._seen:
            self._seen.add((site, sighting.symptom))
            sightings.append(self._path, sighting)


def sighting_of(site: events.Site, mismatches: list[Mismatch], cause: events.Site | None) -> Sighting:
    first = mismatches[0]
    pytorch = first.values[1] if first.values else None
    is_finite = pytorch is None or pytorch.is_quantized or bool(pytorch.to_dense().isfinite().all())
    # These are noticed by whichever call comes next.
    is_standing = first.code is Code.OPTIMIZER_PARAMETERS or (first.code is Code.REGISTRATION and not is_listing(first))
    call = ("", "") if is_standing else (site.name, site.receiver_type)
    symptom = Symptom(first.code, _gist(first), *call, is_finite)
    return Sighting(symptom, site.file, site.line, site.member, cause.line if cause else None)


def is_listing(mismatch: Mismatch) -> bool:
    return mismatch.torchsharp.startswith("lists ")


def _gist(mismatch: Mismatch) -> str:
    match mismatch.code:
        case Code.ONLY_TORCHSHARP_THROWS | Code.REGISTRATION | Code.SHARING:
            text = mismatch.torchsharp
        case Code.ONLY_PYTORCH_THROWS:
            text = mismatch.pytorch
        case Code.SCHEDULE | Code.DEFAULT_ARGUMENT | Code.OPTIMIZER_STATE:
            return mismatch.subject.split()[0]
        case Code.GRAD_VALUE | Code.ZEROS_FOR_NONE:
            return f"{mismatch.torchsharp == 'None'} {mismatch.pytorch == 'None'}"
        case Code.RANDOM_STREAM:
            return sightings.UNSEEDED if mismatch.pytorch == "seeded" else ""
        case _:
            return ""
    return sightings.gist_of(text)
