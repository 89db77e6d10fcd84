"""`sharpcheck replay`."""

import argparse

from sharpcheck.cli.options import add_report_options, options_in
from sharpcheck.cli.printing import Printer
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import TARGETS
from sharpcheck.plugins import RUNNER
from sharpcheck.runner.traces.replaying import report_of


def add_command(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    command = commands.add_parser("replay", help="check a saved trace again, without .NET")
    command.add_argument("traces", nargs="+", metavar="FILE", help="a trace that `compare --trace` has saved")
    command.add_argument(
        "--on",
        choices=TARGETS,
        help="what stands for the run's GPUs (by default virtual GPUs, or else labels)",
    )
    command.add_argument("--devices", choices=("real",), help="use the machine's real GPUs")
    add_report_options(command)


def main(given: argparse.Namespace) -> int:
    if given.arguments:
        raise UsageError("a replay runs no program, so it takes no arguments after --.")
    printer = Printer(given.format, given.report_file)
    options = options_in(given, history=printer.wants_history)
    printer.protect(given.traces, options)
    return printer.show(report_of(RUNNER.run_task, path, options, given.on, given.devices) for path in given.traces)
