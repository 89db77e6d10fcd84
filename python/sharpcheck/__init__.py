"""Runs a TorchSharp program beside PyTorch, and names the line where they part.

Importing this package imports neither torch nor .NET. Programs run in a worker process.
"""

from sharpcheck.api import compare, render_html, run
from sharpcheck.errors import InstallationError, SharpcheckError, UsageError
from sharpcheck.findings import Code, Finding, Frame, Item, KnownDifference, OriginalPlace, Severity, Unchecked
from sharpcheck.fixes import check_fix
from sharpcheck.report.fix import Fix
from sharpcheck.report.model import (
    Acceptance,
    Accepted,
    Calls,
    Devices,
    Notice,
    NoticeKind,
    Problem,
    ProgramReport,
    Repair,
    Verdict,
)
from sharpcheck.report.port import Port
from sharpcheck.repro.errors import ReproductionError
from sharpcheck.repro.model import Reproduction
from sharpcheck.repro.reproducing import reproduce
from sharpcheck.suite_api import compare_tests, run_tests
from sharpcheck.trace.replaying import replay_trace

__version__ = "0.1.0"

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
