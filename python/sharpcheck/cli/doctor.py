"""`sharpcheck doctor`: shows the installation, and what to do about each thing that is wrong with it."""

import argparse
import json
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from sharpcheck.capture.bridge import files
from sharpcheck.capture.program import captures, libtorch, toolchain
from sharpcheck.model.errors import InstallationError, SharpcheckError
from sharpcheck.model.options import Options
from sharpcheck.model.report import Verdict
from sharpcheck.plugins import RUNNER
from sharpcheck.report.escaping import printable
from sharpcheck.system import installation, processes, scratch

_PATIENCE_SECONDS = 120
_ORDER = ("Python", "PyTorch", ".NET", "TorchSharp", "libtorch", "Shared", "Separate")
_PROGRAM = "TorchSharp.torch.ones(2).sum();"

Row: TypeAlias = tuple[str, bool, str]
"""What was checked, whether it is fine, and what was found."""


def main(options: argparse.Namespace) -> int:
    if toolchain.version_in(options.torchsharp):
        # One that cannot be had is wrong usage, and no fault of the installation.
        toolchain.find(options.torchsharp)
    rows = list(_rows(Options(devices=options.devices, torchsharp=options.torchsharp, capture="separate")))
    rows.sort(key=lambda row: _ORDER.index(row[0]) if row[0] in _ORDER else len(_ORDER))
    for name, is_fine, text in rows:
        print(f"{'ok   ' if is_fine else 'WRONG'}  {name:<14} {printable(text)}")
    wrong = sum(not is_fine for _, is_fine, _ in rows)
    print(f"{wrong} problem{'s' * (wrong > 1)} to fix." if wrong else "No problems found.")
    return Verdict.BROKEN.exit_code if wrong else 0


def _rows(options: Options) -> Iterator[Row]:
    name = ".NET"
    try:
        dotnet = files.find_dotnet()
        name = "TorchSharp"
        torchsharp = toolchain.find(options.torchsharp)
        build = toolchain.version_of(torchsharp)
    except SharpcheckError as error:
        yield from _probed(options, None)
        yield name, False, _in_one_line(error)
        return
    try:
        obstacle = next(captures.obstacles_to_sharing(build), None)
    except InstallationError:
        # It has no torch, as the probe will say.
        yield from _probed(options, None)
        return
    yield from _probed(options, None if obstacle else torchsharp.assembly)
    yield ".NET", True, str(dotnet)
    yield "TorchSharp", True, f"{build.version} ({torchsharp.assembly})"
    yield "libtorch", True, f"{installation.pythons_torch().version} in Python, {build.libtorch} wanted by TorchSharp"
    if obstacle:
        yield "Shared", True, f"this faster capture is not used: {obstacle}"
    try:
        yield "Separate", *_separate(options, build)
    except SharpcheckError as error:
        yield "Separate", False, _in_one_line(error)


def _separate(options: Options, build: files.TorchSharpBuild) -> tuple[bool, str]:
    if libtorch.at_hand(build, Path.cwd()) is None:
        return (
            True,
            f"not tried, since libtorch {build.libtorch} is not here yet. The first run that needs it fetches it",
        )
    with scratch.folder() as folder:
        (path := folder / "doctor.cs").write_text(_PROGRAM)
        [report] = RUNNER.reports_of(path, replace(options, timeout=_PATIENCE_SECONDS))
    if report.verdict is not Verdict.AGREES or report.devices is None:
        return False, _in_one_line(report.message or report)
    gpus = f"{report.devices.count} {report.devices.kind} GPUs"
    return True, f"this capture works, on {report.versions['dotnet']}, and a program sees {gpus}"


def _probed(options: Options, shared: Path | None) -> Iterator[Row]:
    # In a child, so that a library which crashes as it loads still leaves the lines before it.
    process = processes.start(
        "sharpcheck.runner.worker.probe", str(options.devices), str(shared or ""), stdout=subprocess.PIPE
    )
    try:
        output, _ = process.communicate(timeout=_PATIENCE_SECONDS)
    except subprocess.TimeoutExpired as expired:
        output = expired.output or b""
    finally:
        process.stop()
    yield from (json.loads(line) for line in output.decode(errors="replace").splitlines() if line.startswith('["'))
    if process.returncode:
        yield "Checks", False, f"stopped with {processes.describe_exit(process.returncode)}. {installation.REINSTALL}"


def _in_one_line(what: object) -> str:
    return " ".join(str(what).split("\n"))
