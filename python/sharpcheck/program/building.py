"""Chooses how to build what the user has given."""

from pathlib import Path

from sharpcheck.options import Options
from sharpcheck.program import assembly, single_file
from sharpcheck.program.built import Built


def build(program: str, options: Options, folder: Path) -> Built:
    """Raises RefusedError or UsageError for what is wrong with the program."""
    if Path(program).suffix.lower() == ".dll":
        return assembly.build(program, options, folder)
    return single_file.build(program, options, folder)
