"""`sharpcheck compare` and `sharpcheck run`."""

import argparse
import sys
from functools import partial

from sharpcheck import fixes
from sharpcheck.cli.printing import Printer
from sharpcheck.errors import UsageError
from sharpcheck.options import Options
from sharpcheck.ranks import torchrun
from sharpcheck.report.model import exit_code_of
from sharpcheck.running import reports_of

_COMPARE_ONLY = ("steps", "strict", "baseline", "update_baseline", "trace", "against", "map")


def main(given: argparse.Namespace) -> int:
    has_oracle = given.command == "compare"
    if has_oracle and given.trace is not None and len(given.programs) > 1:
        raise UsageError("a trace holds one run. Give --trace one program at a time.")
    printer = Printer(given.format, given.output, beside_program=has_oracle)
    options = Options(
        oracle=has_oracle,
        arguments=given.arguments,
        devices=given.devices,
        ranks=given.ranks,
        torchsharp=given.torchsharp,
        references=given.reference,
        filter=given.filter,
        timeout=given.timeout,
        output=printer.program_output,
        **{name: getattr(given, name) for name in _COMPARE_ONLY if has_oracle},
    )
    check = reports_of if given.before is None else partial(fixes.reports_of, before=given.before)
    reports = (report for program in given.programs for report in check(program, options))
    if torchrun.speaks():
        exit_code = printer.show(reports)
    else:
        # What stopped this rank before it could join the job may not have stopped the others.
        done = list(reports)
        print(*(each for each in done if each.ranks is None), sep="\n", end="", file=sys.stderr)
        exit_code = exit_code_of(done)
    sys.stdout.flush()
    torchrun.leave()
    return exit_code
