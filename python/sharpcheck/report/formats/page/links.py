"""Links within one report's part of the page."""

import re

from sharpcheck.capture.program.tokens import LINE_BREAK
from sharpcheck.model.findings import Finding, Severity, most_serious_first
from sharpcheck.model.report import ProgramReport
from sharpcheck.report.formats.page.markup import Content, Html, tag

MOST_FINDINGS = 200

_PYTHON_LINE_BREAK = re.compile("\r\n|[\r\n]")
_SIGNS = {Severity.ERROR: "\N{MULTIPLICATION X}", Severity.WARNING: "!"}


class Links:
    """It remembers the lines that have been linked to, so that the listing, which is made last, shows them."""

    def __init__(self, report: ProgramReport, prefix: str) -> None:
        self.report, self.prefix = report, prefix
        self.wanted: dict[str, set[int]] = {}
        self.findings = most_serious_first(report.findings)[:MOST_FINDINGS]
        self.first = next((each for each in self.findings if each.severity is Severity.ERROR), None)
        """The difference that the page leads with."""
        self._numbers = {id(each): number for number, each in enumerate(self.findings, 1)}
        # A finding about the exception that ended the program says all that the problem would.
        thrown = {(each.file, each.line) for each in self.findings if each.code.is_about_a_throw}
        self.problems = [each for each in report.problems if (each.file or report.program, each.line) not in thrown]
        self._files = {name: number for number, name in enumerate((*report.sources, *report.original_sources))}
        self._lines: dict[str, list[str]] = {}

    def lines_of(self, file: str) -> list[str]:
        if file not in self._lines:
            if file in self.report.sources:
                lines = LINE_BREAK.split(self.report.sources[file])
            else:
                lines = _PYTHON_LINE_BREAK.split(self.report.original_sources.get(file, ""))
            self._lines[file] = lines if lines[-1] else lines[:-1]
        return self._lines[file]

    def has_line(self, file: str, line: int | None) -> bool:
        return line is not None and 0 < line <= len(self.lines_of(file))

    def line_id(self, file: str, line: int) -> str:
        return f"{self.prefix}-{self._files[file]}-{line}"

    def to_line(self, file: str | None, line: int | None) -> Html:
        file = file or self.report.program
        is_plain = file == self.report.program
        text = file if not line else f"line {line}" if is_plain else f"{file.rpartition('/')[2]}:{line}"
        if line is None or not self.has_line(file, line):
            return tag("span", text)
        self.wanted.setdefault(file, set()).add(line)
        return tag("a", text, href=f"#{self.line_id(file, line)}")

    def finding_id(self, finding: Finding) -> str | None:
        number = self._numbers.get(id(finding))
        return None if number is None else f"{self.prefix}-f{number}"

    def badge(self, finding: Finding, *more: Content) -> Html:
        """A sign as well as a colour tells an error from a warning."""
        target = self.finding_id(finding)
        name = f"{'a' if target else 'span'}.badge.{finding.severity}"
        text = f"{_SIGNS[finding.severity]} {finding.code}"
        return tag(name, text, more, href=target and f"#{target}", title=f"{finding.severity}: {finding.message}")
