"""Takes a built suite to its reports."""

import difflib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from sharpcheck.capture.program import suite_filters
from sharpcheck.capture.program.built import Built
from sharpcheck.features.suites import outcomes, scheduling
from sharpcheck.features.suites.suite import Case, Suite
from sharpcheck.model import verdict
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options
from sharpcheck.model.report import Problem, ProgramReport, Verdict
from sharpcheck.runner.feature import RunJob
from sharpcheck.runner.review import Review

_MOST_WORKERS = 8
_NO_TEST = re.compile(r" finds no test in it\. A test is | matches none of its \d+ tests\. |^this is a library,")


def reports_of(built: Built, options: Options, review: Review, run: RunJob) -> Iterator[ProgramReport]:
    """One for each test, by class and method. A last one, which names no test, holds what concerns the whole suite."""
    whole = ProgramReport(built.program, Verdict.RAN, notices=built.notices)
    try:
        suite = Suite(replace(built, notices=()), options)
        cases, listing = suite.discover(run)
        if listing.problems:
            problems = [
                replace(each, message=f"while its tests were listed, {each.message}") for each in listing.problems
            ]
            outcome = Verdict.FAILED if listing.verdict is Verdict.DIFFERS else listing.verdict
            yield verdict.with_problems(replace(whole, sources=built.sources), outcome, problems)
            return
        chosen = _chosen(cases, options, suite)
    except UsageError as error:
        yield verdict.with_problems(whole, Verdict.REFUSED, [Problem(str(error))])
        return

    reports = []
    for report in _in_order(suite, chosen, built, options, review, run):
        reports.append(report)
        yield report
    whole = replace(whole, sources=built.sources)
    if suite.unlisted:
        problems = [
            Problem(f"{suite.framework_name} could not list all of its tests. {reason}") for reason in suite.unlisted
        ]
        yield verdict.with_problems(whole, Verdict.FAILED, problems)
        return
    whole = review.of_suite(whole, reports, [case.name for case in cases])
    if options.oracle and not any(report.calls.compared or report.exit_code for report in reports):
        yield replace(whole, verdict=Verdict.UNCHECKED, message="None of its tests had a call compared.")
    elif whole.notices:
        yield replace(whole, message="These notices concern the whole suite.")


def has_nothing_to_run(report: ProgramReport) -> bool:
    return any(_NO_TEST.search(problem.message) for problem in report.problems)


def _chosen(cases: Sequence[Case], options: Options, suite: Suite) -> list[Case]:
    if options.arguments:
        raise UsageError("a test suite takes no arguments after `--`. Choose its tests with --filter.")
    if options.ranks is not None:
        raise UsageError("a test runs in one process, so --ranks cannot be used with a suite.")
    if not cases:
        raise UsageError(" ".join([f"{suite.framework_name} finds no test in it.", *(suite.unlisted or [suite.hint])]))
    chosen = list(cases)
    filters = {"--filter": options.filter, f"the TestCaseFilter of {suite.settings.path}": suite.settings.filter}
    for origin, expression in filters.items():
        if expression is not None:
            matches, before = suite_filters.parse(expression, origin), chosen
            if not (chosen := [case for case in before if matches(case.properties)]):
                names = [case.properties["fullyqualifiedname"][0].partition("(")[0] for case in before]
                [nearest] = difflib.get_close_matches(expression, names, n=1, cutoff=0)
                raise UsageError(
                    f"{origin} {expression!r} matches none of its {len(before)} tests. A condition can name "
                    f"FullyQualifiedName, DisplayName or a trait, as in 'FullyQualifiedName~{nearest}'."
                )
    # As under `dotnet test`, NUnit's explicit tests run if a filter has chosen nothing else.
    if not any(filters.values()) or not all(case.explicit_reason for case in chosen):
        chosen = [replace(case, skip_reason=case.skip_reason or case.explicit_reason) for case in chosen]
    if options.trace is not None and len(chosen) > 1:
        raise UsageError(f"a trace holds one run, and there are {len(chosen)} tests. Choose one with --filter.")
    return chosen


def _in_order(
    suite: Suite, cases: Sequence[Case], built: Built, options: Options, review: Review, run: RunJob
) -> Iterator[ProgramReport]:
    # Rich takes a while to import, and only a suite needs it.
    from sharpcheck.features.suites.progress import ProgressBar

    def execute(case: Case) -> tuple[ProgramReport, list[dict[str, str]]]:
        if case.skip_reason is not None:
            return ProgramReport(built.program, Verdict.SKIPPED, case.skip_reason), []
        return suite.execute(case, run)

    # Tests on real GPUs would compete for their memory.
    width = min(os.cpu_count() or 1, _MOST_WORKERS) if suite.is_parallel and options.devices != "real" else 1
    bar = ProgressBar(len(cases), wanted=options.output != "capture")
    done: dict[Case, ProgramReport] = {}
    with closing(scheduling.as_finished(cases, execute, width)) as finished:
        for due in cases:
            while due not in done:
                with bar.shown():
                    case, (report, messages) = next(finished)
                report = replace(report, test=case.name)
                if case.skip_reason is None:
                    report = outcomes.with_failures(report, messages, oracle=options.oracle)
                    report = outcomes.concluded(report, messages, review)
                done[case] = report
                bar.count(done[case])
            yield done.pop(due)
