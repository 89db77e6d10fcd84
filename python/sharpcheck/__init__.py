"""Runs a TorchSharp program beside PyTorch, and reports the first line where the two differ.

Importing this package imports neither torch nor .NET. Programs run in a worker process.
"""

import importlib
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from sharpcheck.api import check_fix, compare, compare_tests, render_html, replay_trace, reproduce, run, run_tests
else:

    def __getattr__(name: str) -> object:
        """A worker imports this package too, and has no use for all that builds programs."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("sharpcheck.api"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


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
