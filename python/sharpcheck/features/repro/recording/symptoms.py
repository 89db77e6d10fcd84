"""Sums up a finding so that it can be recognised in another program."""

from pathlib import Path

from sharpcheck.engine.checks.comparison import Draft, Topic
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.features.repro import sightings
from sharpcheck.features.repro.sightings import Sighting, Symptom
from sharpcheck.model import events
from sharpcheck.model.findings import Code


class SightingWriter(Observer):
    """Notes each finding, even one that the report would merge with another."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen: set[tuple[events.Site, Symptom]] = set()

    def start(self, run_state: RunState) -> None:
        run_state.log.watchers.append(self._note)

    def _note(self, site: events.Site, drafts: list[Draft], cause: events.Site | None) -> None:
        sighting = sighting_of(site, drafts, cause)
        if (site, sighting.symptom) not in self._seen:
            self._seen.add((site, sighting.symptom))
            sightings.append(self._path, sighting)


def sighting_of(site: events.Site, drafts: list[Draft], cause: events.Site | None) -> Sighting:
    first = drafts[0]
    pytorch = first.values[1] if first.values else None
    is_finite = pytorch is None or pytorch.is_quantized or bool(pytorch.to_dense().isfinite().all())
    # These are noticed by whichever call comes next.
    is_standing = first.code is Code.OPTIMIZER_PARAMETERS or (
        first.code is Code.REGISTRATION and first.topic is not Topic.LENGTH
    )
    call = ("", "") if is_standing else (site.name, site.receiver_type)
    symptom = Symptom(first.code, _gist(first), *call, is_finite)
    return Sighting(symptom, site.file, site.line, site.member, cause.line if cause else None)


def _gist(draft: Draft) -> str:
    match draft.code:
        case Code.ONLY_TORCHSHARP_THROWS | Code.REGISTRATION | Code.SHARING:
            text = draft.torchsharp
        case Code.ONLY_PYTORCH_THROWS:
            text = draft.pytorch
        case Code.SCHEDULE | Code.DEFAULT_ARGUMENT | Code.OPTIMIZER_STATE:
            return draft.key or draft.subject
        case Code.GRAD_VALUE | Code.ZEROS_FOR_NONE:
            return " ".join(str(side is None) for side in draft.values or ())
        case Code.RANDOM_STREAM:
            return sightings.UNSEEDED if draft.topic is Topic.SEEDING else ""
        case _:
            return ""
    return sightings.gist_of(text)
