"""Where reports go, and in which form."""

import os
import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options, Output
from sharpcheck.model.report import ProgramReport, exit_code_of
from sharpcheck.report import formats
from sharpcheck.report.formats import suite_summary
from sharpcheck.runner import outputs
from sharpcheck.system import atomic, interruption

INTERRUPTED = 130


class Printer:
    def __init__(self, form: str, output: str | None, *, beside_program: bool = True) -> None:
        """Without `beside_program`, text goes to standard error, and leaves standard output to the program."""
        self._form, self._path = form, None if output is None else Path(output)
        self.wants_history = form == "html"
        self._owns_stdout = form != "text" and output is None
        self._text: TextIO = sys.stdout if beside_program else sys.stderr
        self._run: tuple[Sequence[str], Options] = ((), Options())
        if self._path is not None:
            _require_writable(self._path)

    def protect(self, programs: Sequence[str], options: Options) -> None:
        """Refuses to write over what this run uses: now, and again at its end, since the program may save a file."""
        self._run = (programs, options)
        outputs.require_harmless(programs, options, self._path)

    @property
    def program_output(self) -> Output:
        return "stderr" if self._owns_stdout else "stdout"

    def show(
        self, reports: Iterable[ProgramReport], on_report: Callable[[ProgramReport], None] = lambda _: None
    ) -> int:
        """Returns the exit code. Text is shown as each report comes. After Ctrl-C, those so far are the whole."""
        shown = []
        with interruption.on_ctrl_c(), suppress(KeyboardInterrupt):
            for report in reports:
                on_report(report)
                if interruption.reason() == interruption.BY_EDIT:
                    break
                shown.append(report)
                if not self._owns_stdout:
                    print(report, file=self._text, flush=True)
                if interruption.reason():
                    break
        if isinstance(reports, Generator):
            reports.close()
        if interruption.reason() == interruption.BY_EDIT:
            return exit_code_of(shown)
        for line in () if self._owns_stdout else suite_summary.lines_of(shown):
            print(line, file=self._text)
        if self._owns_stdout:
            print(self._render(shown), flush=True)
        elif self._path is not None:
            outputs.require_harmless(*self._run, self._path)
            try:
                atomic.write(self._path, f"{self._render(shown)}\n".encode(errors="backslashreplace"))
            except OSError as error:
                raise UsageError(f"--output: {self._path} could not be written: {error.strerror}.") from error
        return INTERRUPTED if interruption.reason() == interruption.BY_USER else exit_code_of(shown)

    def _render(self, reports: list[ProgramReport]) -> str:
        if self._form == "text":
            return "\n".join([*map(str, reports), *suite_summary.lines_of(reports)])
        return formats.render(self._form, reports)


def _require_writable(path: Path) -> None:
    """Before the run, which may be long."""
    if path.is_dir():
        raise UsageError(f"--output: {path} is a folder. Give the name of a file.")
    if not path.parent.is_dir():
        raise UsageError(f"--output: there is no folder {path.parent}. Create it first.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"--output: {path} cannot be written. Choose another place.")
