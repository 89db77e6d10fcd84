"""Repeats a program, and tells what is wrong with each of its reports."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from sharpcheck.model.options import Options
from sharpcheck.model.report import ProgramReport, Verdict
from sharpcheck.plugins import RUNNER
from sharpcheck.runner.worker.job import Job

PROGRAMS = [Path(__file__).with_name(name) for name in ("correct.cs", "differing.cs")]
_MARK = re.compile(r"// (SC\d{4})$")


def wrong_reports(program: Path, runs: int, arguments: Sequence[str] = ()) -> Iterator[ProgramReport | None]:
    """None for each run that ends well, compares every call, and has the errors that the source marks and no others."""
    lines = enumerate(program.read_text().splitlines(), 1)
    marked = [(number, found[1], 1) for number, line in lines if (found := _MARK.search(line))]
    verdict = Verdict.DIFFERS if marked else Verdict.AGREES
    options = Options(timeout=60, arguments=arguments)
    with RUNNER.built(program, options) as built:
        for _ in range(runs):
            report = built if isinstance(built, ProgramReport) else RUNNER.run_job(Job(built, options=options))
            errors = sorted((error.line, error.code, error.occurrences) for error in report.errors)
            is_right = (report.verdict, errors) == (verdict, marked) and not (report.unchecked or report.problems)
            yield None if is_right else report
