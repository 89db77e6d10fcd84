"""What a trace says about its run as a whole."""

from collections.abc import Collection

from sharpcheck.capture.trace import names
from sharpcheck.capture.trace.fields import Fields, Json
from sharpcheck.capture.trace.format import MAX_POSITION, Malformed
from sharpcheck.model.options import MOST_DEVICES
from sharpcheck.model.report import Devices, Notice, NoticeKind, ProgramReport, Repair, Verdict
from sharpcheck.model.version import VERSION
from sharpcheck.system.paths import Shortener

_LONGEST_PATH = 4096


def describe(report: ProgramReport, files: Collection[str], shortener: Shortener) -> Json:
    """`files` are those that the run's events name. The others' sources are left out."""
    assert report.devices is not None
    without_source = [each for each in report.notices if each.kind is NoticeKind.NO_SOURCE]
    repairs = [{"message": each.message, "line": each.line, "column": each.column} for each in report.repairs]
    return {
        "sharpcheck": VERSION,
        "program": shortener.within(report.program),
        "test": report.test,
        "devices": {"kind": report.devices.kind, "count": report.devices.count},
        "capture": report.capture,
        "versions": report.versions,
        "repairs": shortener.within(repairs),
        "without_source": shortener.within([{"file": each.file, "message": each.message} for each in without_source]),
        "sources": {shortener.within(name): text for name, text in report.sources.items() if name in files},
        "names": names.remember({short: name for name, short in shortener.short.items()}),
    }


def heading(manifest: Fields, absolute: dict[str, str] | None = None) -> ProgramReport:
    """The run's report, before anything has been found. Raises Malformed."""

    def named(short: str) -> str:
        return (absolute or {}).get(short, short)

    program, devices = named(manifest.get("program", str)), manifest.part("devices")
    # A baseline takes it for a path.
    if "\0" in program or len(program) > _LONGEST_PATH:
        raise Malformed("`program` cannot be the name of a file")
    return ProgramReport(
        program,
        Verdict.FAILED,
        devices=Devices(devices.one_of("kind", ("virtual", "real")), devices.natural("count", MOST_DEVICES)),
        capture=manifest.one_of("capture", ("shared", "separate"), "shared"),
        versions=manifest.map_of("versions", str),
        repairs=tuple(Repair(each.get("message", str), *position(each)) for each in manifest.parts("repairs")),
        notices=tuple(
            Notice(NoticeKind.NO_SOURCE, named(each.get("file", str)), each.get("message", str))
            for each in manifest.parts("without_source")
        ),
        test=manifest.optional("test", str),
        sources={named(name): text for name, text in manifest.map_of("sources", str).items()},
    )


def position(fields: Fields) -> tuple[int | None, int | None]:
    line, column = (fields.natural(name, MAX_POSITION) if name in fields else None for name in ("line", "column"))
    return line, column
