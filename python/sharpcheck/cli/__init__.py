"""The command line."""

import os
import sys
import traceback
from collections.abc import Sequence

from sharpcheck.cli import coverage, doctor, explain, programs, replay, repro
from sharpcheck.cli.arguments import parse
from sharpcheck.cli.printing import INTERRUPTED
from sharpcheck.model.errors import InstallationError, UsageError
from sharpcheck.model.report import Verdict
from sharpcheck.report.escaping import printable, printable_lines
from sharpcheck.system import console, interruption

_READER_GONE = 141
_COMMANDS = {
    "compare": programs.main,
    "run": programs.main,
    "replay": replay.main,
    "repro": repro.main,
    "explain": explain.main,
    "coverage": coverage.main,
    "doctor": doctor.main,
}


def main(argv: Sequence[str] | None = None) -> int:
    console.allow_any_text()
    options = parse(sys.argv[1:] if argv is None else argv)
    try:
        return _COMMANDS[options.command](options)
    except (UsageError, InstallationError) as error:
        print(f"sharpcheck: error: {printable(str(error))}", file=sys.stderr)
        return (Verdict.REFUSED if isinstance(error, UsageError) else Verdict.BROKEN).exit_code
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _READER_GONE
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:
        # Python's own exit code for this would be 1, which means "differs".
        print(printable_lines(traceback.format_exc()), end="", file=sys.stderr)
        return Verdict.BROKEN.exit_code
    finally:
        interruption.withdraw(interruption.BY_USER, interruption.BY_EDIT)
