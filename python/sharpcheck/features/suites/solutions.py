"""A solution stands for each of its programs and suites that uses TorchSharp."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from sharpcheck.capture.program import solution, suite_filters
from sharpcheck.capture.program.solution import Member
from sharpcheck.features.suites.running import has_nothing_to_run
from sharpcheck.model.errors import InstallationError, UsageError
from sharpcheck.model.options import Options, StrPath
from sharpcheck.model.report import ProgramReport
from sharpcheck.report.escaping import printable
from sharpcheck.runner.running import report_of

Check: TypeAlias = Callable[[StrPath, Options], Iterator[ProgramReport]]


def reports_of(check: Check, path: StrPath, options: Options, *, allow_many: bool = True) -> Iterator[ProgramReport]:
    """What is not a solution goes to `check` as it is."""
    try:
        file = solution.solution_in(path)
        members = [] if file is None else _members(file, options, allow_many)
    except (UsageError, InstallationError) as error:
        yield report_of(os.fspath(path), error)
        return
    if file is None:
        yield from check(path, options)
        return
    chosen = [member for member in members if not member.why_left_out]
    idle: list[ProgramReport] = []
    for member in chosen:
        own = replace(options, solution=file)
        if member.is_suite is False:
            own = replace(own, settings=None)
        elif member.is_suite and not all(each.is_suite for each in chosen):
            own = replace(own, arguments=())
        for report in check(member.path, own):
            if has_nothing_to_run(report):
                idle.append(report)
            else:
                yield report
    if len(idle) == len(chosen):
        yield from idle
    elif options.output != "capture":
        left_out = [member for member in members if member.why_left_out]
        left_out += [Member(Path(report.program), why_left_out="no test to run") for report in idle]
        if left_out:
            print(printable(f"sharpcheck: {file}: left out {_named(left_out)}."), file=sys.stderr, flush=True)


def _members(file: Path, options: Options, allow_many: bool) -> list[Member]:
    if options.filter is not None:
        suite_filters.parse(options.filter)
    members = solution.members_of(file, options)
    if options.filter is not None:
        members = [replace(each, why_left_out="not a suite") if each.is_suite is False else each for each in members]
    chosen = [str(member.path) for member in members if not member.why_left_out]
    if not chosen:
        what = "suite" if options.filter is not None else "program or suite"
        raise UsageError(
            f"{file} is a solution with no {what} that uses TorchSharp. It has {_named(members) or 'no project'}."
        )
    single = {"--trace": options.trace, "--against": options.against, "this function": None if allow_many else True}
    if len(chosen) > 1 and (taker := next((name for name, given in single.items() if given is not None), None)):
        raise UsageError(f"{file} is a solution, and {taker} takes one program. Give one of {', '.join(chosen)}.")
    return members


def _named(members: list[Member]) -> str:
    return ", ".join(f"{member.path.stem} ({member.why_left_out})" for member in members)
