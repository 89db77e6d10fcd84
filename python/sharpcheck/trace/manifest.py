"""What a trace says about its run as a whole."""

import sharpcheck
from sharpcheck.devices import MAX_COUNT
from sharpcheck.report.model import Devices, Notice, NoticeKind, ProgramReport, Repair, Verdict
from sharpcheck.trace.fields import Fields, Json
from sharpcheck.trace.format import MAX_POSITION, Malformed

_LONGEST_PATH = 4096


def describe(report: ProgramReport) -> Json:
    assert report.devices is not None
    without_source = [each for each in report.notices if each.kind is NoticeKind.NO_SOURCE]
    return {
        "sharpcheck": sharpcheck.__version__,
        "program": report.program,
        "test": report.test,
        "devices": {"kind": report.devices.kind, "count": report.devices.count},
        "versions": report.versions,
        "repairs": [{"message": each.message, "line": each.line, "column": each.column} for each in report.repairs],
        "without_source": [{"file": each.file, "message": each.message} for each in without_source],
        "sources": report.sources,
    }


def heading(manifest: Fields) -> ProgramReport:
    """The run's report, before anything has been found. Raises Malformed."""
    program, devices = manifest.get("program", str), manifest.part("devices")
    # A baseline takes it for a path.
    if "\0" in program or len(program) > _LONGEST_PATH:
        raise Malformed("`program` cannot be the name of a file")
    return ProgramReport(
        program,
        Verdict.FAILED,
        devices=Devices(devices.one_of("kind", ("virtual", "real")), devices.natural("count", MAX_COUNT)),
        versions=manifest.map_of("versions", str),
        repairs=tuple(Repair(each.get("message", str), *position(each)) for each in manifest.parts("repairs")),
        notices=tuple(
            Notice(NoticeKind.NO_SOURCE, each.get("file", str), each.get("message", str))
            for each in manifest.parts("without_source")
        ),
        test=manifest.optional("test", str),
        sources=manifest.map_of("sources", str),
    )


def position(fields: Fields) -> tuple[int | None, int | None]:
    line, column = (fields.natural(name, MAX_POSITION) if name in fields else None for name in ("line", "column"))
    return line, column
