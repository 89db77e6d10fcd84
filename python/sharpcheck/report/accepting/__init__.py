"""Sets aside the findings that the user has accepted, by a comment or in a baseline."""

from sharpcheck.capture.program.tokens import without_comments
from sharpcheck.report.accepting.baseline import Baseline
from sharpcheck.report.accepting.sorting import of_suite, set_aside

__all__ = ["Baseline", "of_suite", "set_aside", "without_comments"]
