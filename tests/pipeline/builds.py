"""Copies of the released TorchSharp.dll that are changed with Cecil."""

from pathlib import Path

import sharpcheck
from sharpcheck import Verdict
from sharpcheck.bridge.files import HOST

PROGRAMS = Path(__file__).parents[1] / "programs"


def patched(folder, change):
    return _written(folder, "patch_torchsharp.cs", change)


def broken(folder, *faults):
    return _written(folder, "break_torchsharp.cs", *faults)


def _written(folder, program, *arguments):
    report = sharpcheck.run(
        PROGRAMS / program,
        arguments=[str(HOST / "TorchSharp.dll"), str(folder / "TorchSharp.dll"), *arguments],
        references=[HOST / "Mono.Cecil.dll", HOST / "Mono.Cecil.Rocks.dll"],
        timeout=300,
    )
    assert report.verdict is Verdict.RAN, str(report)
    return folder
