"""A test suite stands for one run of each of its tests."""

from collections.abc import Iterator

from sharpcheck.capture.program.built import Built
from sharpcheck.features.suites.running import reports_of
from sharpcheck.model.options import Options
from sharpcheck.model.report import ProgramReport
from sharpcheck.runner.feature import Feature, RunJob
from sharpcheck.runner.review import Review


class Suites(Feature):
    def expand(self, program: Built, options: Options, review: Review, run: RunJob) -> Iterator[ProgramReport] | None:
        return reports_of(program, options, review, run) if program.framework else None
