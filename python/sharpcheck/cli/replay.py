"""`sharpcheck replay`."""

import argparse

from sharpcheck.cli.printing import Printer
from sharpcheck.errors import UsageError
from sharpcheck.options import Options
from sharpcheck.system import memory
from sharpcheck.trace.replaying import TARGETS, replay_trace


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("traces", nargs="+", metavar="FILE", help="a trace that `compare --trace` has saved")
    command.add_argument("--on", choices=TARGETS, help="what stands for the run's GPUs (by default, virtual ones)")
    command.add_argument("--devices", choices=("real",), help="use the machine's real GPUs")
    command.add_argument("--timeout", type=float, metavar="SECONDS", help="the limit for each trace")
    command.add_argument("--max-memory", metavar="SIZE", help="the limit for each trace, such as 4G")


def main(given: argparse.Namespace) -> int:
    if given.arguments:
        raise UsageError("a replay runs no program, so it takes no arguments after --.")
    options = {
        name: getattr(given, name) for name in ("on", "devices", "timeout", "strict", "baseline", "update_baseline")
    }
    options["max_memory"] = None if given.max_memory is None else memory.parse(given.max_memory)
    printer = Printer(given.format, given.output)
    printer.protect(given.traces, Options(baseline=given.baseline, update_baseline=given.update_baseline))
    options["history"] = printer.wants_history
    return printer.show(replay_trace(path, keep_values=False, **options) for path in given.traces)
