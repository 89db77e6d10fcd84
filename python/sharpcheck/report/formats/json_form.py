"""The report as JSON. The worker also hands its result back in this form."""

import json
from dataclasses import asdict
from typing import Any

from sharpcheck.model import fix, port
from sharpcheck.model.findings import Code, Finding, Frame, Item, KnownDifference, OriginalPlace, Unchecked
from sharpcheck.model.report import (
    Acceptance,
    Accepted,
    Calls,
    Devices,
    Notice,
    NoticeKind,
    Problem,
    ProgramReport,
    Repair,
    Verdict,
)
from sharpcheck.report import escaping

FORMAT = 1

type Json = dict[str, Any]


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
        "versions": report.versions,
        "repairs": [asdict(repair) for repair in report.repairs],
        "ranks": report.ranks,
        "test": report.test,
        "stopped_after": report.stopped_after,
        "fix": report.fix and fix.to_json(report.fix, to_json, _finding_to_json),
        "port": report.port and port.to_json(report.port),
    }


def from_json(fields: Json) -> ProgramReport:
    return ProgramReport(
        fields["program"],
        Verdict(fields["verdict"]),
        fields["message"],
        Calls(**fields["calls"]),
        tuple(_finding_from_json(finding) for finding in fields["findings"]),
        tuple(Unchecked(**each) for each in fields["unchecked"]),
        tuple(
            Problem(**problem | {key: tuple(problem[key]) for key in ("notes", "ranks")})
            for problem in fields["problems"]
        ),
        fields["devices"] and Devices(**fields["devices"]),
        fields["versions"],
        accepted=tuple(
            Accepted(_finding_from_json(each), Acceptance(**each["accepted_by"])) for each in fields["accepted"]
        ),
        accepted_unchecked=tuple(_accepted_unchecked_from_json(**each) for each in fields["accepted_unchecked"]),
        notices=tuple(Notice(**notice | {"kind": NoticeKind(notice["kind"])}) for notice in fields["notices"]),
        repairs=tuple(Repair(**repair) for repair in fields["repairs"]),
        ranks=fields["ranks"],
        test=fields["test"],
        stopped_after=fields["stopped_after"],
        port=port.from_json(fields["port"]) if fields.get("port") else None,
    )


def _accepted_unchecked_from_json(accepted_by: Json, **fields: Any) -> Accepted[Unchecked]:
    return Accepted(Unchecked(**fields), Acceptance(**accepted_by))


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
        "stack": [asdict(frame) for frame in finding.stack],
        "known": [asdict(known) for known in finding.known],
        "items": [
            {"subject": item.subject, "torchsharp": item.torchsharp, "pytorch": item.pytorch, "rule": item.rule}
            for item in finding.items
        ],
    }


def _finding_from_json(fields: Json) -> Finding:
    plain = ("file", "line", "column", "message", "cause_line", "step", "occurrences", "call", "cause_call", "module")
    return Finding(
        code=Code(fields["code"]),
        items=tuple(Item(**item) for item in fields["items"]),
        notes=tuple(fields["notes"]),
        stack=tuple(Frame(**frame) for frame in fields["stack"]),
        known=tuple(KnownDifference(**known) for known in fields["known"]),
        cause_file=fields["cause_file"],
        original=OriginalPlace(**fields["original"]) if fields.get("original") else None,
        fault=fields.get("fault"),
        ranks=tuple(fields["ranks"]),
        **{name: fields[name] for name in plain},
    )
