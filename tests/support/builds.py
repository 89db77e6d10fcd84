"""Copies of the released TorchSharp.dll that are changed with Cecil."""

import sharpcheck
from sharpcheck import Verdict
from sharpcheck.capture.bridge.files import HOST
from support.paths import ROOT

PROGRAMS = ROOT / "tests/programs"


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
