"""Runs both programs on their own, and makes sure that they differ as the finding says."""

import math
import re
import subprocess
import sys
from dataclasses import dataclass

from sharpcheck.features.repro.errors import ReproductionError
from sharpcheck.features.repro.sightings import Probe, Symptom, gist_of
from sharpcheck.model.findings import Code
from sharpcheck.model.options import Options
from sharpcheck.model.report import ProgramReport, Verdict
from sharpcheck.system import scratch
from sharpcheck.system.installation import PACKAGE, pythons_torch

PYTHON_FILE = "repro.py"

_THREW = "the program threw "
_TOKEN = re.compile(r"-?(?:\d+\.?\d*(?:e[-+]?\d+)?|infinity|inf|∞)|[a-z]\w*(?::\d+)?")
_SYNONYMS = {"byte": "uint8", "complexfloat32": "complex64", "complexfloat64": "complex128", "cuda": "cuda:0"}
# The Python program runs by itself, and the twin was kept in step with TorchSharp, so their last bits can differ.
_DRIFT = 1e-3
_ON_VIRTUAL_GPUS = (
    "import runpy, sys; sys.path.append({root!r}); from sharpcheck.system import devices, labelled_devices; "
    "(devices if devices.are_available() else labelled_devices).install({count}); "
    "runpy.run_path({file!r}, run_name='__main__')"
)


@dataclass(frozen=True)
class ProgramOutput:
    printed: str
    exception: str | None = None
    """Its type and its message."""

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.printed.strip(), self.exception]))


def outcome_of(report: ProgramReport) -> ProgramOutput:
    """Of the C# program."""
    # The first line names the package, which is not downloaded here.
    if repairs := [
        repair for repair in report.repairs if repair.line != 1 or not re.search("TorchSharp[- ]", repair.message)
    ]:
        raise ReproductionError(f"the C# program does not compile as it stands: {repairs[0].message}")
    if report.verdict is Verdict.RAN:
        return ProgramOutput(report.output or "")
    message = report.problems[0].message if report.problems else str(report.message)
    if not message.startswith(_THREW):
        raise ReproductionError(f"the C# program does not run: {message}")
    return ProgramOutput(report.output or "", message.removeprefix(_THREW))


def run_python(source: str, gpus: int, options: Options) -> ProgramOutput:
    """In a new interpreter, which has nothing of sharpcheck's but the virtual GPUs, if it needs them."""
    launcher = _ON_VIRTUAL_GPUS.format(root=str(PACKAGE.parent), count=gpus, file=PYTHON_FILE)
    has_real_gpus = options.devices == "real" and pythons_torch().has_cuda
    start = ["-c", launcher] if gpus and not has_real_gpus else [PYTHON_FILE]
    with scratch.folder() as folder:
        (folder / PYTHON_FILE).write_text(source, encoding="utf-8")
        try:
            done = subprocess.run(
                [sys.executable, "-X", "utf8", *start],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=options.timeout,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise ReproductionError(f"the Python program did not end within {options.timeout:g} seconds.") from None
    if done.returncode == 0:
        return ProgramOutput(done.stdout)
    # The exception follows the last frame, whose lines are indented.
    after_frames = re.split(r'\n  File ".*(?:\n    .*)*', done.stderr)
    if len(after_frames) == 1:
        raise ReproductionError(f"the Python program ended with exit code {done.returncode}.")
    return ProgramOutput(done.stdout, after_frames[-1].strip())


def verify(symptom: Symptom, probe: Probe, csharp: ProgramOutput, python: ProgramOutput) -> None:
    """Raises ReproductionError unless they differ, and in the way of the finding."""
    thrower = {Code.ONLY_TORCHSHARP_THROWS: "C#", Code.ONLY_PYTORCH_THROWS: "Python"}.get(symptom.code)
    for language, outcome in (("C#", csharp), ("Python", python)):
        if language == thrower and outcome.exception is None:
            raise ReproductionError(f"the {language} program no longer throws when it runs on its own.")
        if outcome.exception and (language != thrower or not gist_of(outcome.exception).startswith(symptom.gist)):
            raise ReproductionError(f"the {language} program throws for another reason: {outcome.exception}")
    if thrower:
        return
    ours, theirs = (_tokens(each.printed.strip().removeprefix(probe.label)) for each in (csharp, python))
    # With no value of the twin's to go by, a difference must be well clear of drift.
    if _distance(ours, theirs) <= (_DRIFT / 10 if probe.expected is None else probe.rounding):
        raise ReproductionError(f"the two programs no longer differ when they run on their own. Both print `{python}`.")
    if probe.expected is not None:
        expected = _tokens(probe.expected)
        if _distance(theirs, expected) > max(probe.rounding, min(_DRIFT, _distance(ours, expected) / 10)):
            raise ReproductionError(
                f"the two programs differ for another reason than the finding: on its own, the Python one prints "
                f"{python}, where the comparison had {probe.expected}."
            )


def _tokens(text: str) -> list[float | str]:
    """Without what is only each language's way to print."""
    plain = text.lower().replace("torch.", "").replace("\N{MINUS SIGN}", "-")
    # .NET prints numbers as the user's locale does. Items have a space after their comma.
    words = _TOKEN.findall(re.sub(r"(?<=\d),(?=\d)", ".", plain))
    return [
        float(word.replace("∞", "inf")) if re.match(r"[-\d∞]|inf(inity)?$", word) else _SYNONYMS.get(word, word)
        for word in words
    ]


def _distance(one: list[float | str], other: list[float | str]) -> float:
    """The largest difference, relative to the largest number."""
    if len(one) != len(other):
        return math.inf
    gap = scale = 0.0
    for first, second in zip(one, other, strict=True):
        if isinstance(first, float) and isinstance(second, float) and math.isfinite(first - second):
            gap, scale = max(gap, abs(first - second)), max(scale, abs(first), abs(second))
        elif first != second:
            return math.inf
    return gap / scale if gap else 0.0
