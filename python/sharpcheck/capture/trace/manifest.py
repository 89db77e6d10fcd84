"""What a trace says about its run as a whole."""

from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct

from sharpcheck.capture.trace import names
from sharpcheck.capture.trace.fields import Json, converted
from sharpcheck.capture.trace.format import MAX_POSITION, Malformed
from sharpcheck.model.findings import Finding, Unchecked
from sharpcheck.model.lifetimes import Ledger
from sharpcheck.model.options import MOST_DEVICES
from sharpcheck.model.port import Port, title_of
from sharpcheck.model.report import Devices, Notice, NoticeKind, Problem, ProgramReport, Repair, Verdict
from sharpcheck.model.version import VERSION
from sharpcheck.system.paths import Shortener

Position: TypeAlias = Annotated[int, Meta(ge=0, le=MAX_POSITION)]


class _Devices(Struct):
    kind: Literal["virtual", "real"]
    count: Annotated[int, Meta(ge=0, le=MOST_DEVICES)]


class _Repair(Struct):
    message: str
    line: Position | None = None
    column: Position | None = None


class _WithoutSource(Struct):
    file: str
    message: str


class Found(Struct, frozen=True, order=True):
    """Where the live run's twins gave a finding."""

    code: str
    file: str
    line: Position


class Against(Struct):
    """What came of the comparison with a Python original. A replay cannot repeat that, and only passes it on."""

    port: Port
    findings: list[tuple[Annotated[int, Meta(ge=0, le=MAX_POSITION)], Finding]] = []
    """Each with its place among all the run's findings."""
    unchecked: list[Unchecked] = []
    problems: list[Problem] = []
    is_refused: bool = False
    sources: dict[str, str] = {}

    def __post_init__(self) -> None:
        findings = [each for _, each in self.findings]
        places: list[Finding | Unchecked | Problem] = [*findings, *self.unchecked, *self.problems]
        if not all(0 <= (number or 0) <= MAX_POSITION for each in places for number in (each.line, each.column)):
            raise ValueError("a line or a column is out of range")
        if not all(each.items and all(item.values is None for item in each.items) for each in findings):
            raise ValueError("a finding's items are not text")
        if not all(each.reason for each in self.unchecked):
            raise ValueError("a reason is empty")


class Manifest(Struct):
    format: int
    # A baseline takes it for a path.
    program: Annotated[str, Meta(max_length=4096, pattern=r"\A[^\x00]*\Z")]
    devices: _Devices
    test: str | None = None
    capture: Literal["shared", "separate"] = "shared"
    versions: dict[str, str] = {}
    repairs: list[_Repair] = []
    without_source: list[_WithoutSource] = []
    sources: dict[str, str] = {}
    found: list[Found] = []
    against: Against | None = None
    lifetimes: Ledger | None = None
    """What became of the tensors, which no event tells."""

    def __post_init__(self) -> None:
        if not _are_counts(self.lifetimes):
            raise ValueError("a number of the lifetimes is out of range")


def _are_counts(value: object) -> bool:
    return (
        all(map(_are_counts, value)) if isinstance(value, tuple) else not isinstance(value, int) or 0 <= value < 1 << 62
    )


def describe(report: ProgramReport, files: Collection[str], shortener: Shortener) -> Json:
    """`files` are those that the run's events name. The others' sources are left out."""
    assert report.devices is not None
    notices = [each for each in report.notices if each.kind is NoticeKind.NO_SOURCE]
    with_paths = {
        "program": report.program,
        "repairs": [_Repair(each.message, each.line, each.column) for each in report.repairs],
        "without_source": [_WithoutSource(each.file, each.message) for each in notices],
        "found": [Found(each.code.value, each.file, each.line) for each in report.findings if not each.original],
        "against": _against(report),
        "lifetimes": report.ledger,
    }
    described: Json = shortener.within(msgspec.to_builtins(with_paths))
    if described["against"]:
        sources = report.original_sources.items()
        described["against"]["sources"] = {shortener.within(name): text for name, text in sources}
    return described | {
        "sharpcheck": VERSION,
        "test": report.test,
        "devices": {"kind": report.devices.kind, "count": report.devices.count},
        "capture": report.capture,
        "versions": report.versions,
        "sources": {shortener.within(name): text for name, text in report.sources.items() if name in files},
        "names": names.remember({short: name for name, short in shortener.short.items()}),
    }


def read(document: Json, absolute: dict[str, str]) -> Manifest:
    """Raises Malformed."""

    def named(value: Any) -> Any:
        if isinstance(value, dict):
            return {named(key): named(each) for key, each in value.items()}
        if isinstance(value, list):
            return [named(each) for each in value]
        return absolute.get(value, value) if isinstance(value, str) else value

    try:
        return converted(named(document), Manifest)
    except RecursionError:
        raise Malformed("its JSON is nested too deeply") from None


def heading(manifest: Manifest) -> ProgramReport:
    """The run's report, before anything has been found."""
    return ProgramReport(
        manifest.program,
        Verdict.FAILED,
        devices=Devices(manifest.devices.kind, manifest.devices.count),
        capture=manifest.capture,
        versions=manifest.versions,
        repairs=tuple(Repair(each.message, each.line, each.column) for each in manifest.repairs),
        notices=tuple(Notice(NoticeKind.NO_SOURCE, each.file, each.message) for each in manifest.without_source),
        test=manifest.test,
        sources=manifest.sources,
        ledger=manifest.lifetimes,
    )


def _against(report: ProgramReport) -> Against | None:
    if report.port is None:
        return None
    findings = [
        (at, replace(each, items=tuple(replace(item, values=None) for item in each.items)))
        for at, each in enumerate(report.findings)
        if each.original
    ]
    unchecked = [each for each in report.unchecked if each.call == title_of(report.port.original)]
    return Against(report.port, findings, unchecked, list(report.problems), report.verdict is Verdict.REFUSED)
