"""Writes the folder, and never over anything."""

import os
import shutil
from pathlib import Path

from sharpcheck.features.repro.model import Reproduction
from sharpcheck.features.repro.verification import PYTHON_FILE
from sharpcheck.features.repro.workshop import CSHARP_FILE
from sharpcheck.model.errors import UsageError

ISSUE_FILE = "issue.md"


def require_new(folder: Path) -> None:
    """Before the work, so that none is wasted."""
    if os.path.lexists(folder):
        raise UsageError(f"{folder} exists already. Remove it, or name another folder with --output.")
    above = next(each for each in folder.absolute().parents if os.path.lexists(each))
    if not above.is_dir() or not os.access(above, os.W_OK | os.X_OK):
        raise UsageError(f"{folder} cannot be made, since {above} is not a folder that you can write to.")


def write(folder: Path, reproduction: Reproduction) -> None:
    texts = {CSHARP_FILE: reproduction.csharp, PYTHON_FILE: reproduction.python, ISSUE_FILE: reproduction.issue}
    is_ours = False
    try:
        folder.mkdir(parents=True)
        is_ours = True
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        if is_ours:
            shutil.rmtree(folder, ignore_errors=True)
        raise UsageError(f"{folder} cannot be written: {error.strerror}. Name another with --output.") from error
