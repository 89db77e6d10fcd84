"""The formats of a report. Beside text, each is a module with `render(reports) -> str`, listed here."""

import importlib
from collections.abc import Sequence

from sharpcheck.model.report import ProgramReport

FORMATS = {"json": "json_form", "sarif": "sarif", "junit": "junit", "html": "page.document"}


def render(name: str, reports: Sequence[ProgramReport]) -> str:
    """A format is imported only when it is wanted, since the page's libraries are slow to load."""
    return str(importlib.import_module(f"{__name__}.{FORMATS[name]}").render(reports))
