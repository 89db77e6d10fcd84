"""`sharpcheck compare` and `sharpcheck run`."""

import argparse
import sys
from collections.abc import Iterator
from functools import partial

from sharpcheck.cli import watching
from sharpcheck.cli.options import options_in
from sharpcheck.cli.printing import Printer
from sharpcheck.features.fixes import checking
from sharpcheck.features.ranks import torchrun
from sharpcheck.features.suites import solutions
from sharpcheck.model.errors import UsageError
from sharpcheck.model.report import ProgramReport, exit_code_of
from sharpcheck.plugins import RUNNER


def main(given: argparse.Namespace) -> int:
    has_oracle = given.command == "compare"
    printer = Printer(given.format, given.report_file, beside_program=has_oracle)
    options = options_in(given, output=printer.program_output, history=has_oracle and printer.wants_history)
    if options.trace is not None and len(given.programs) > 1:
        raise UsageError("a trace holds one run. Give --trace one program at a time.")
    RUNNER.check(options)
    printer.protect(given.programs, options)
    check = RUNNER.reports_of if given.before is None else partial(checking.reports_of, RUNNER, before=given.before)

    def reports() -> Iterator[ProgramReport]:
        for program in given.programs:
            yield from solutions.reports_of(check, program, options)

    if given.watch:
        named = (*given.programs, *options.references, options.torchsharp, options.against)
        return watching.watch(filter(None, named), lambda learn: printer.show(reports(), learn))
    if torchrun.speaks():
        exit_code = printer.show(reports())
    else:
        # What stopped this rank before it could join the job may not have stopped the others.
        done = list(reports())
        print(*(each for each in done if each.ranks is None), sep="\n", end="", file=sys.stderr)
        exit_code = exit_code_of(done)
    sys.stdout.flush()
    torchrun.leave()
    return exit_code
