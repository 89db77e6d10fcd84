"""`sharpcheck doctor`: shows the installation, and what to do about each thing that is wrong with it."""

import argparse
import json
import subprocess

from sharpcheck.capture.program import toolchain
from sharpcheck.model.report import Verdict
from sharpcheck.report.escaping import printable
from sharpcheck.system import processes
from sharpcheck.system.installation import REINSTALL

_PATIENCE_SECONDS = 120


def main(options: argparse.Namespace) -> int:
    build = str(toolchain.find(options.torchsharp).assembly) if toolchain.is_version(options.torchsharp) else None
    # In a child, so that a library which crashes as it loads still leaves the lines before it.
    process = processes.start(
        "sharpcheck.runner.worker.probe",
        str(options.devices),
        build or options.torchsharp or "",
        stdout=subprocess.PIPE,
    )
    try:
        output, _ = process.communicate(timeout=_PATIENCE_SECONDS)
    except subprocess.TimeoutExpired as expired:
        output = expired.output or b""
    finally:
        processes.stop(process)
    rows = [json.loads(line) for line in output.decode(errors="replace").splitlines() if line.startswith('["')]
    if process.returncode:
        rows.append(["Checks", False, f"stopped with {processes.describe_exit(process.returncode)}. {REINSTALL}"])
    for name, is_fine, text in rows:
        print(f"{'ok   ' if is_fine else 'WRONG'}  {name:<14} {printable(text)}")
    wrong = sum(not is_fine for _, is_fine, _ in rows)
    print(f"{wrong} problem{'s' * (wrong > 1)} to fix." if wrong else "No problems found.")
    return Verdict.BROKEN.exit_code if wrong else 0
