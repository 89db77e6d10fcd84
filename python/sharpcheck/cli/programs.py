"""`sharpcheck compare` and `sharpcheck run`."""

import argparse
import sys
from collections.abc import Iterator
from functools import partial

from sharpcheck import fixes
from sharpcheck.cli import watching
from sharpcheck.cli.printing import Printer
from sharpcheck.errors import UsageError
from sharpcheck.options import Options
from sharpcheck.ranks import torchrun
from sharpcheck.report.model import ProgramReport, exit_code_of
from sharpcheck.running import reports_of
from sharpcheck.system import memory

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
        max_memory=None if given.max_memory is None else memory.parse(given.max_memory),
        output=printer.program_output,
        history=has_oracle and printer.wants_history,
        **{name: getattr(given, name) for name in _COMPARE_ONLY if has_oracle},
    )
    printer.protect(given.programs, options)
    check = reports_of if given.before is None else partial(fixes.reports_of, before=given.before)

    def reports() -> Iterator[ProgramReport]:
        for program in given.programs:
            yield from check(program, options)

    if given.watch:
        named = (*given.programs, *given.reference, given.torchsharp, getattr(given, "against", None))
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
