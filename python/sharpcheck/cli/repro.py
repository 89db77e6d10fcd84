"""`sharpcheck repro`."""

import argparse
import sys
from pathlib import Path

from sharpcheck.cli.options import options_in
from sharpcheck.features.repro.errors import ReproductionError
from sharpcheck.features.repro.model import Reproduction
from sharpcheck.model.report import Verdict
from sharpcheck.plugins import RUNNER
from sharpcheck.report.escaping import printable
from sharpcheck.report.formats.text import headline

_PURPOSE = "turn a finding into a minimal C# program, the same program in PyTorch, and the text of an issue"
_EXIT_CODES = """exit codes:
  0  the folder was written
  2  wrong usage, a folder that exists, or no finding that can be reproduced
  3  no pair of programs could be made that shows the finding
  4  a fault in sharpcheck or its installation"""


def add_command(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    usage = "sharpcheck repro PROGRAM [options] [-- program arguments]"
    command = commands.add_parser("repro", help=_PURPOSE, description=_PURPOSE, usage=usage, epilog=_EXIT_CODES)
    command.add_argument("program", metavar="PROGRAM", help="a source file, a project, a .dll, or - for stdin")
    command.add_argument("--output", dest="folder", metavar="FOLDER", help="the folder to make; by default, NAME-repro")
    command.add_argument("--code", metavar="CODE", help="take the first finding with this code, such as SC2001")
    command.add_argument("--line", type=int, metavar="N", help="take the first finding on this line")


def main(given: argparse.Namespace) -> int:
    # These are slow to import, and no other command needs them.
    from sharpcheck.features.repro.choosing import Choice
    from sharpcheck.features.repro.reproducing import reproduce

    name = "paste" if given.program == "-" else Path(given.program).resolve().stem
    folder = Path(f"{name}-repro" if given.folder is None else given.folder)
    try:
        made = reproduce(RUNNER, given.program, options_in(given), Choice(given.code, given.line), folder)
    except ReproductionError as error:
        print(f"sharpcheck: error: {printable(str(error))}", file=sys.stderr)
        return Verdict.FAILED.exit_code
    print("\n".join(map(printable, _lines(made, folder))))
    return 0


def _lines(made: Reproduction, folder: Path) -> list[str]:
    from sharpcheck.features.repro import issue
    from sharpcheck.features.repro.folders import ISSUE_FILE
    from sharpcheck.features.repro.verification import PYTHON_FILE
    from sharpcheck.features.repro.workshop import CSHARP_FILE

    lines = [headline(made.finding)]
    for name, source, output in (
        (CSHARP_FILE, made.csharp, made.csharp_output),
        (PYTHON_FILE, made.python, made.python_output),
    ):
        lines.append(f"{folder / name} ({len(source.splitlines())} lines) gives:")
        lines += [f"   {line}" for line in output.splitlines()]
    return [*lines, f"{folder / ISSUE_FILE} is ready to file. {issue.needs(made.gpus)}".rstrip()]
