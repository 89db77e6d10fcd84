"""The report as SARIF 2.1.0, which code-scanning services show beside the source."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote

from sharpcheck.model.findings import Finding, Unchecked
from sharpcheck.model.report import Acceptance, ProgramReport, Verdict, exit_code_of
from sharpcheck.model.version import VERSION
from sharpcheck.report.catalogue.codes import load_meanings
from sharpcheck.report.escaping import printable
from sharpcheck.report.formats import json_form

Json: TypeAlias = dict[str, Any]

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_ROOT = "%SRCROOT%"
_MOST_ITEMS = 8

# These verdicts are rules too, so that a run which checked nothing does not look clean.
_VERDICT_RULES = {
    Verdict.REFUSED: "The program cannot be read or compiled",
    Verdict.FAILED: "The program threw, crashed or hit a limit",
    Verdict.BROKEN: "sharpcheck or its installation is at fault",
    Verdict.UNCHECKED: "Calls were not compared with PyTorch",
}


def render(reports: Sequence[ProgramReport]) -> str:
    places = _Places()
    results = [result for report in reports for result in _results(report, places)]
    used = {result["ruleId"] for result in results}
    rules = [rule for rule in _rules() if rule["id"] in used]
    notices = [
        {"level": "note", "message": _message([each.message]), "locations": [places.at(each.file, each.line)]}
        for report in reports
        for each in report.notices
    ]
    run = {
        "tool": {"driver": {"name": "sharpcheck", "version": VERSION, "rules": rules}},
        "invocations": [
            {
                # GitHub rejects the whole file if this is false. A fault of the program is among the results.
                "executionSuccessful": all(each.verdict is not Verdict.BROKEN for each in reports),
                "exitCode": exit_code_of(list(reports)),
                "toolConfigurationNotifications": notices,
            }
        ],
        "originalUriBaseIds": {_ROOT: {"uri": places.root.as_uri().removesuffix("/") + "/"}},
        "columnKind": "utf16CodeUnits",
        "results": results,
        "properties": {"versions": {printable(each.program): each.versions for each in reports if each.versions}},
    }
    return json_form.dump({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


class _Places:
    """Names files from the root of the checkout, as the services expect, wherever in it sharpcheck was started."""

    def __init__(self) -> None:
        here = Path.cwd()
        self.root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)

    def at(self, file: str, line: int | None = None, column: int | None = None) -> Json:
        path = Path(os.path.normpath(Path(file).absolute()))
        if path.is_relative_to(self.root):
            artifact = {"uri": quote(os.fsencode(path.relative_to(self.root).as_posix())), "uriBaseId": _ROOT}
        else:
            artifact = {"uri": path.as_uri()}
        region = {"startLine": line, "startColumn": column or 1} if line else {"startLine": 1}
        return {"physicalLocation": {"artifactLocation": artifact, "region": region}}


def _rules() -> Iterator[Json]:
    for code, meaning in load_meanings().items():
        yield {
            "id": code.value,
            "shortDescription": {"text": meaning.title},
            "fullDescription": {"text": meaning.meaning},
            "help": {"text": meaning.action},
            "defaultConfiguration": {"level": code.severity.value},
        }
    for verdict, title in _VERDICT_RULES.items():
        yield {"id": verdict.value, "shortDescription": {"text": title}}


def _results(report: ProgramReport, places: _Places) -> Iterator[Json]:
    results = [
        *(_finding(each, places) for each in report.findings),
        *(_unchecked(each, report, places) for each in report.unchecked),
        *_ending(report, places),
        *(_finding(each.found, places) | _suppressed(each.by) for each in report.accepted),
        *(_unchecked(each.found, report, places) | _suppressed(each.by) for each in report.accepted_unchecked),
    ]
    names = {"program": printable(report.program)} | ({"test": printable(report.test)} if report.test else {})
    return (result | {"properties": names} for result in results)


def _finding(finding: Finding, places: _Places) -> Json:
    lines = [finding.message]
    lines += (f"{it.subject}: TorchSharp {it.torchsharp}, PyTorch {it.pytorch}" for it in finding.items[:_MOST_ITEMS])
    if finding.count > _MOST_ITEMS:
        lines.append(f"... and {finding.count - _MOST_ITEMS} more")
    lines += finding.notes
    lines += (f"Known: {known.title.rstrip('.')}. Fix: {known.advice}" for known in finding.known)
    place = places.at(finding.file, finding.line, finding.column)
    result = _result(finding.code.value, finding.severity.value, lines, place)
    if finding.cause_line:
        cause = places.at(finding.cause_file or finding.file, finding.cause_line)
        result["relatedLocations"] = [cause | {"message": _message(["This line caused it."])}]
    return result | {"occurrenceCount": finding.occurrences}


def _unchecked(unchecked: Unchecked, report: ProgramReport, places: _Places) -> Json:
    place = places.at(unchecked.file or report.program, unchecked.line, unchecked.column)
    level = "warning" if unchecked.essential else "note"
    result = _result(Verdict.UNCHECKED.value, level, [f"{unchecked.call} was not compared: {unchecked.reason}"], place)
    return result | {"occurrenceCount": unchecked.count}


def _ending(report: ProgramReport, places: _Places) -> Iterator[Json]:
    rule = (report.verdict if report.verdict in _VERDICT_RULES else Verdict.FAILED).value
    for problem in report.problems:
        text = f"{problem.code}: {problem.message}" if problem.code else problem.message
        place = places.at(problem.file or report.program, problem.line, problem.column)
        yield _result(rule, "error", [*text.split("\n"), *problem.notes], place)
    if report.verdict in _VERDICT_RULES and not report.problems:
        yield _result(rule, "error", [report.message or _VERDICT_RULES[report.verdict]], places.at(report.program))


def _result(rule: str, level: str, lines: Iterable[str], place: Json) -> Json:
    return {"ruleId": rule, "level": level, "message": _message(lines), "locations": [place], "suppressions": []}


def _suppressed(acceptance: Acceptance) -> Json:
    suppression = {"kind": "inSource" if acceptance.kind == "comment" else "external"}
    if acceptance.reason:
        suppression["justification"] = printable(acceptance.reason)
    # As a note, it fails no check in a service that ignores suppressions.
    return {"level": "note", "suppressions": [suppression]}


def _message(lines: Iterable[str]) -> Json:
    """Even in SARIF's plain text, `{0}` is a placeholder and `[a](b)` is a link."""
    text = "\n".join(map(printable, lines))
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "\\](")}
