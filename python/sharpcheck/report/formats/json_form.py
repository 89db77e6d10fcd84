"""The report as JSON. The worker also hands its result back in this form."""

import json
from dataclasses import asdict
from typing import Any, TypeAlias

from sharpcheck.model.findings import Finding
from sharpcheck.model.report import FIX_GROUPS, Fix, ProgramReport
from sharpcheck.report import escaping

FORMAT = 1

Json: TypeAlias = dict[str, Any]


def render(reports: list[ProgramReport]) -> str:
    return dump({"format": FORMAT, "programs": [to_json(report) for report in reports]})


def dump(document: Json) -> str:
    return escaping.without_commands(json.dumps(document, indent=2), escaping.IN_JSON)


def to_json(report: ProgramReport) -> Json:
    return {
        "program": report.program,
        "verdict": report.verdict.value,
        "message": report.message,
        "calls": asdict(report.calls),
        "unchecked": [asdict(each) for each in report.unchecked],
        "findings": [_finding_to_json(finding) for finding in report.findings],
        "accepted": [_finding_to_json(each.found) | {"accepted_by": asdict(each.by)} for each in report.accepted],
        "accepted_unchecked": [
            asdict(each.found) | {"accepted_by": asdict(each.by)} for each in report.accepted_unchecked
        ],
        "notices": [asdict(notice) | {"kind": notice.kind.value} for notice in report.notices],
        "problems": [asdict(problem) for problem in report.problems],
        "devices": report.devices and asdict(report.devices),
        "capture": report.capture,
        "versions": report.versions,
        "repairs": [asdict(repair) for repair in report.repairs],
        "ranks": report.ranks,
        "test": report.test,
        "stopped_after": report.stopped_after,
        "fix": report.fix and _fix_to_json(report.fix),
        "port": report.port and asdict(report.port),
        "memory": [asdict(each) for each in report.memory],
    }


def from_json(fields: Json) -> ProgramReport:
    """The inverse of `to_json`, for the report of a single run, which has no `fix`."""
    import msgspec

    accepted = {
        name: [{"found": each, "by": each["accepted_by"]} for each in fields[name]]
        for name in ("accepted", "accepted_unchecked")
    }
    return msgspec.convert(fields | accepted, ProgramReport)


def _fix_to_json(fix: Fix) -> Json:
    groups = {name: [_finding_to_json(each) for each in getattr(fix, name)] for name in FIX_GROUPS}
    return {"builds": list(fix.builds), **groups, "before": to_json(fix.before)}


def _finding_to_json(finding: Finding) -> Json:
    plain = ("file", "line", "column", "cause_line", "subject", "torchsharp", "pytorch", "message", "count")
    return {
        "code": finding.code.value,
        "severity": finding.severity.value,
        **{
            name: getattr(finding, name)
            for name in (*plain, "occurrences", "step", "notes", "call", "cause_call", "cause_file", "module", "ranks")
        },
        "original": finding.original and asdict(finding.original),
        "fault": finding.fault,
        "library": finding.library,
        "stack": [asdict(frame) for frame in finding.stack],
        "known": [asdict(known) for known in finding.known],
        "items": [
            {"subject": item.subject, "torchsharp": item.torchsharp, "pytorch": item.pytorch, "rule": item.rule}
            for item in finding.items
        ],
    }
