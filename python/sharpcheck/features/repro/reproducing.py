"""From a program to the pair that shows one of its findings."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sharpcheck.features.repro import choosing, folders, issue, verification, workshop
from sharpcheck.features.repro.errors import ReproductionError
from sharpcheck.features.repro.model import Reproduction
from sharpcheck.features.repro.printing import csharp, python
from sharpcheck.features.repro.script import Script, gpus_in
from sharpcheck.features.repro.shrinking import search
from sharpcheck.features.repro.shrinking.reductions import openings, whole_slice
from sharpcheck.features.repro.shrinking.slicing import sliced
from sharpcheck.features.repro.shrinking.trials import Trials
from sharpcheck.features.repro.sightings import Goal, Probe, Sighting
from sharpcheck.features.repro.workshop import Workshop
from sharpcheck.model.errors import InstallationError, UsageError
from sharpcheck.model.findings import Code, Finding
from sharpcheck.model.options import Options, StrPath
from sharpcheck.model.report import ProgramReport, Verdict
from sharpcheck.runner.running import Runner
from sharpcheck.system.libraries import CUDA_BUNDLE

_MOST_PASSES = 3
_SHORT = 16


def reproduce(
    runner: Runner, path: StrPath, options: Options, choice: choosing.Choice, folder: StrPath | None
) -> Reproduction:
    runner.check(options)
    if folder is not None:
        folders.require_new(Path(folder))
    with runner.built(path, options) as program:
        if isinstance(program, ProgramReport):
            raise (InstallationError if program.verdict is Verdict.BROKEN else UsageError)(program.message)
        report, sightings = workshop.recorded(runner, program, options)
        finding = choice.among(report)
        try:
            reproduction = _Attempt(finding, sightings, Workshop(runner, program, options)).result()
        except ReproductionError as error:
            place = f"{finding.code} at {finding.file}({finding.line},{finding.column})"
            raise ReproductionError(
                f"{place} could not be reproduced: {error}{choosing.others(report, finding)}"
            ) from None
    if folder is not None:
        folders.write(Path(folder), reproduction)
    return reproduction


@dataclass(frozen=True)
class _Recording:
    report: ProgramReport
    sighting: Sighting


class _Attempt:
    def __init__(self, finding: Finding, sightings: list[Sighting], shop: Workshop) -> None:
        target = next((each for each in sightings if each.is_of(finding)), None)
        if target is None and finding.code is Code.ABORT:
            raise ReproductionError("the call ends the process before it can be recorded.")
        if target is None:
            raise ReproductionError("it comes too late in the run to be recorded. Shorten the program.")
        if target.obstacle is not None:
            raise ReproductionError(f"the call cannot be written down apart from the program, since {target.obstacle}.")
        self._finding, self._target, self._shop = finding, target, shop
        self._goal = Goal.of(target, sightings)

    def result(self) -> Reproduction:
        failures = []
        for recording in self._recordings():
            for probe in recording.sighting.probes:
                try:
                    return self._verified(recording, probe)
                except ReproductionError as failure:
                    failures.append(failure)
        raise failures[0] if failures else ReproductionError("no line of plain code could be found that prints it.")

    def _recordings(self) -> Iterator[_Recording]:
        """Of ever larger programs, in case the smallest does not bear running on its own."""
        trials = Trials(self._shop, self._goal)
        full = whole_slice(self._target)
        first = full and search.first_survivor(openings(self._target, full), full, trials)
        if not first:
            raise ReproductionError(
                "TorchSharp's calls alone do not give it. It may depend on the program's own overrides, hooks, threads "
                "or data." + (f" One attempt did not compile: {trials.complaint}" if trials.complaint else "")
            )
        script = first
        recordings: list[_Recording] = []
        # A new recording knows the shapes as they now are, and ends at the finding.
        for _ in range(_MOST_PASSES):
            smaller = search.shrunk(script, trials)
            if (recordings and smaller is script) or (recording := self._record(smaller)) is None:
                break
            recordings.append(recording)
            script = sliced(recording.sighting.script) or smaller
            if len(script) < _SHORT and not any(step.place[3].startswith("layer ") for step in smaller):
                break
        yield from reversed(recordings)
        if recording := self._record(first):
            yield recording

    def _record(self, script: Script) -> _Recording | None:
        source = self._shop.polished(csharp.code(self._goal.arranged(script)).program())
        report, sightings = self._shop.record(source)
        sighting = self._goal.find(sightings)
        return _Recording(report, sighting) if sighting and sighting.script else None

    def _verified(self, recording: _Recording, probe: Probe) -> Reproduction:
        script = self._goal.arranged(sliced(probe.steps) or probe.steps)
        gpus = max(gpus_in(script), default=-1) + 1
        report = recording.report
        remark = issue.needs(gpus)
        header = [f"#:package {CUDA_BUNDLE if gpus else 'TorchSharp-cpu'}@{report.versions['torchsharp']}"]
        header += [f"// {remark} On Windows, the package is TorchSharp-cuda-windows."] if gpus else []
        code = self._shop.polished(csharp.code(script).program())
        header += [f"#:package TorchVision@{report.versions['torchsharp']}"] if "torchvision." in code else []
        sources = ("\n".join([*header, code]), python.program(script, remark))
        outcomes = (
            verification.outcome_of(self._shop.run(sources[0])),
            verification.run_python(sources[1], gpus, self._shop.options),
        )
        verification.verify(self._goal.symptom, probe, *outcomes)
        shown = next((each for each in report.findings if recording.sighting.is_of(each)), self._finding)
        outputs = (str(outcomes[0]), str(outcomes[1]))
        return Reproduction(
            self._finding,
            *sources,
            *outputs,
            gpus,
            issue.text(shown, sources, outputs, gpus, report, self._shop.is_own_build),
        )
