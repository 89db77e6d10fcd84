"""`sharpcheck compare` and `sharpcheck run`."""

import argparse
import sys
from collections.abc import Callable
from functools import partial

from sharpcheck import api
from sharpcheck.report import json_form
from sharpcheck.report.model import ProgramReport, exit_code_of


def main(options: argparse.Namespace) -> int:
    as_json, has_oracle = options.format == "json", options.command == "compare"
    execute = _comparer(options) if has_oracle else api.run
    reports = []
    for program in options.programs:
        report = execute(
            program,
            arguments=options.arguments,
            devices=options.devices,
            torchsharp=options.torchsharp,
            references=options.reference,
            timeout=options.timeout,
            output="stderr" if as_json else "stdout",
        )
        reports.append(report)
        if not as_json:
            # Under `run`, standard output is the program's alone.
            print(report, file=sys.stdout if has_oracle else sys.stderr, flush=True)
    if as_json:
        print(json_form.render(reports))
    return exit_code_of(reports)


def _comparer(options: argparse.Namespace) -> Callable[..., ProgramReport]:
    return partial(
        api.compare,
        keep_values=False,
        strict=options.strict,
        baseline=options.baseline,
        update_baseline=options.update_baseline,
    )
