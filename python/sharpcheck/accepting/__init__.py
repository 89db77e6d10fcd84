"""Sets aside the findings that the user has accepted, by a comment or in a baseline."""

from sharpcheck.accepting.baseline import Baseline
from sharpcheck.accepting.sorting import of_suite, set_aside
from sharpcheck.accepting.tokens import without_comments

__all__ = ["Baseline", "of_suite", "set_aside", "without_comments"]
