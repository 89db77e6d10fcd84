"""`sharpcheck replay`."""

import argparse

from sharpcheck.cli.printing import Printer
from sharpcheck.errors import UsageError
from sharpcheck.trace.replaying import TARGETS, replay_trace


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("traces", nargs="+", metavar="FILE", help="a trace that `compare --trace` has saved")
    command.add_argument("--on", choices=TARGETS, help="what stands for the run's GPUs (by default, virtual ones)")
    command.add_argument("--devices", choices=("real",), help="use the machine's real GPUs")
    command.add_argument("--timeout", type=float, metavar="SECONDS", help="the limit for each trace")


def main(given: argparse.Namespace) -> int:
    if given.arguments:
        raise UsageError("a replay runs no program, so it takes no arguments after --.")
    options = {
        name: getattr(given, name) for name in ("on", "devices", "timeout", "strict", "baseline", "update_baseline")
    }
    printer = Printer(given.format, given.output)
    return printer.show(replay_trace(path, keep_values=False, **options) for path in given.traces)
