"""Joins what its framework says of a test with what the oracle has found in it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from sharpcheck.features.suites.suite import Message
from sharpcheck.model import verdict
from sharpcheck.model.report import Problem, ProgramReport, Verdict
from sharpcheck.runner.review import Review

_FRAME = re.compile(r" in (?P<file>.+):line (?P<line>\d+)$", re.MULTILINE)
_NATIVE_STACK = re.compile(r"\nException raised from .*", re.DOTALL)
_MOST_FAILURES = 5
_MOST_OUTPUT_LINES = 20


def with_failures(report: ProgramReport, messages: Sequence[Message], *, oracle: bool) -> ProgramReport:
    if report.verdict in (Verdict.BROKEN, Verdict.REFUSED):
        return report
    ending = [replace(each, message=each.message.replace("the program", "the test", 1)) for each in report.problems]
    failures = [each for each in messages if "ExceptionTypes" in each]
    problems = [_problem(each, report, messages) for each in failures[:_MOST_FAILURES]]
    if problems and ending and ending[0].message.startswith("the test threw"):
        # The runner has thrown the first failure again, and the oracle knows more of it.
        known, own = ending.pop(0), problems[0]
        place = known if known.line else own
        notes = (*(() if _is_assertion(failures[0]) else known.notes), *own.notes)
        # The message of an `Oracle.Compare` would repeat the findings, which are already in this report.
        is_repeat = known.message == "the test threw DifferenceException."
        problems[0] = replace(place, message=known.message if is_repeat else own.message, notes=notes)
    if len(failures) > _MOST_FAILURES:
        problems.append(Problem(f"and {len(failures) - _MOST_FAILURES} more failures."))
    problems += ending
    if not problems and not report.stopped_after and not _has(messages, "test-passed", "test-skipped", "test-not-run"):
        problems = [Problem("the test's process ended before its framework had a result for it.")]
    if not problems:
        return report
    return verdict.with_problems(report, Verdict.DIFFERS if oracle and report.errors else Verdict.FAILED, problems)


def concluded(report: ProgramReport, messages: Sequence[Message], review: Review) -> ProgramReport:
    skips = [each for each in messages if each["$type"] in ("test-skipped", "test-not-run")]
    reasons = [each.get("Reason") or "It is explicit." for each in skips]
    if reasons and not report.problems and not _has(messages, "test-passed"):
        # What it did before it skipped itself still counts against it.
        report = review(replace(report, verdict=Verdict.SKIPPED))
        is_different = report.verdict is Verdict.DIFFERS
        return report if is_different else replace(report, verdict=Verdict.SKIPPED, message=reasons[0])
    report = review(report)
    if report.verdict is Verdict.UNCHECKED and not report.calls.seen and not report.unchecked:
        return replace(report, verdict=Verdict.RAN, message="It computes nothing with TorchSharp.")
    if reasons and not report.message:
        return replace(report, message=f"Rows skipped: {len(reasons)}. {reasons[0]}")
    return report


def _has(messages: Sequence[Message], *kinds: str) -> bool:
    return any(each["$type"] in kinds for each in messages)


def _is_assertion(failure: Message) -> bool:
    return failure.get("Cause") == "Assertion" or (failure["ExceptionTypes"][0] or "").startswith("Xunit.Sdk.")


def _problem(failure: Message, report: ProgramReport, messages: Sequence[Message]) -> Problem:
    kinds = [(name or "").rpartition(".")[2] for name in failure["ExceptionTypes"]]
    first, *inner = (_NATIVE_STACK.sub("", text or "").strip() for text in failure["Messages"])
    who = "the test" if failure["$type"] == "test-failed" else "the test's cleanup"
    message = f"{who} failed: {first}" if _is_assertion(failure) else f"{who} threw {kinds[0]}: {first}"
    notes = [f"Caused by {kind}: " + text.partition("\n")[0] for kind, text in zip(kinds[1:], inner, strict=True)]
    if (row := _name_of(failure, messages)) not in (None, report.test):
        notes.append(f"In {row}.")
    if output := (failure.get("Output") or report.output or "").splitlines():
        notes += ["Output:" if len(output) <= _MOST_OUTPUT_LINES else "The end of its output:"]
        notes += [f"  {line}" for line in output[-_MOST_OUTPUT_LINES:]]
    frames = _FRAME.finditer("\n".join(trace or "" for trace in failure["StackTraces"]))
    frame = next((each for each in frames if each["file"] in report.sources), None)
    return Problem(message, frame and int(frame["line"]), notes=tuple(notes), file=frame and frame["file"])


def _name_of(failure: Message, messages: Sequence[Message]) -> str | None:
    """Version 3 gives it only when the test starts."""
    same = (each for each in messages if "TestUniqueID" in each and each["TestUniqueID"] == failure.get("TestUniqueID"))
    return next((name for each in (failure, *same) if (name := each.get("TestDisplayName"))), None)
