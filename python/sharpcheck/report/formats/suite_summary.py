"""The lines that close the text report of a test suite."""

from collections import Counter
from collections.abc import Iterator, Sequence

from sharpcheck.model.report import ProgramReport, Verdict
from sharpcheck.report.escaping import printable
from sharpcheck.report.formats.text import versions_lines

_MOST_NAMED = 30


def lines_of(reports: Sequence[ProgramReport]) -> Iterator[str]:
    """There are none for programs that are not suites."""
    suites: dict[str, list[ProgramReport]] = {}
    for report in reports:
        if report.test is not None:
            suites.setdefault(report.program, []).append(report)
    for program, tests in suites.items():
        yield ""
        failing = [test for test in tests if test.exit_code]
        yield from (printable(f"{test.verdict:>11}  {test.test}") for test in failing[:_MOST_NAMED])
        if len(failing) > _MOST_NAMED:
            yield f"{'':13}... and {len(failing) - _MOST_NAMED} more"
        yield from map(printable, versions_lines(max(tests, key=lambda test: (test.calls.seen, bool(test.versions)))))
        counts = Counter(test.verdict for test in tests)
        verdicts = ", ".join(
            f"{counts[verdict]} {_word(verdict, counts[verdict])}" for verdict in Verdict if counts[verdict]
        )
        seen, compared = sum(test.calls.seen for test in tests), sum(test.calls.compared for test in tests)
        calls = f"; {compared} of {seen} calls compared" if seen else ""
        yield printable(f"{program}: {len(tests)} test{'s' * (len(tests) != 1)}: {verdicts}{calls}.")


def _word(verdict: Verdict, count: int) -> str:
    return verdict.value if count == 1 else verdict.value.removesuffix("s")
