"""Runs a TorchSharp program beside PyTorch, and reports the first line where the two differ.

Importing this package imports neither torch nor .NET. Programs run in a worker process.
"""

from sharpcheck.api import check_fix, compare, compare_tests, render_html, replay_trace, reproduce, run, run_tests
from sharpcheck.features.repro.errors import ReproductionError
from sharpcheck.features.repro.model import Reproduction
from sharpcheck.model.errors import InstallationError, SharpcheckError, UsageError
from sharpcheck.model.findings import Code, Finding, Frame, Item, KnownDifference, OriginalPlace, Severity, Unchecked
from sharpcheck.model.port import Port
from sharpcheck.model.report import (
    Acceptance,
    Accepted,
    Calls,
    Devices,
    Fix,
    Notice,
    NoticeKind,
    Problem,
    ProgramReport,
    Repair,
    Verdict,
)
from sharpcheck.model.version import VERSION
from sharpcheck.report.formats import text as _text

__version__ = VERSION

ProgramReport.as_text = _text.render

__all__ = [
    "Acceptance",
    "Accepted",
    "Calls",
    "Code",
    "Devices",
    "Finding",
    "Fix",
    "Frame",
    "InstallationError",
    "Item",
    "KnownDifference",
    "Notice",
    "NoticeKind",
    "OriginalPlace",
    "Port",
    "Problem",
    "ProgramReport",
    "Repair",
    "Reproduction",
    "ReproductionError",
    "Severity",
    "SharpcheckError",
    "Unchecked",
    "UsageError",
    "Verdict",
    "check_fix",
    "compare",
    "compare_tests",
    "render_html",
    "replay_trace",
    "reproduce",
    "run",
    "run_tests",
]
