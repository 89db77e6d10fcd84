"""The report as JUnit XML, with one test case for each program, or for each test of a suite."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from sharpcheck.model.findings import most_serious_first
from sharpcheck.model.report import ProgramReport, Verdict
from sharpcheck.report.escaping import printable
from sharpcheck.report.formats.text import headline

# XML cannot hold these two even as references. `printable` takes care of the others.
_NOT_XML = re.compile("[\ufffe\uffff]")
_VERSIONS = ("torchsharp", "libtorch", "torch")


def render(reports: Sequence[ProgramReport]) -> str:
    cases = [_case(report) for report in reports]
    counts = {
        "name": "sharpcheck",
        "tests": str(len(cases)),
        "failures": _count(cases, "failure"),
        "errors": _count(cases, "error"),
    }
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts, skipped=_count(cases, "skipped"))
    versions = [(name, each.versions[name]) for name in _VERSIONS for each in reports if name in each.versions]
    if versions:
        properties = SubElement(suite, "properties")
        for name, version in dict.fromkeys(versions):
            SubElement(properties, "property", name=name, value=_line(version))
    suite.extend(cases)
    ElementTree.indent(root)
    # In ASCII, the document is right whatever the encoding of the stream that it is written to.
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root).decode()


def _case(report: ProgramReport) -> Element:
    group, name = (report.program, report.test) if report.test else ("sharpcheck", report.program)
    case = Element("testcase", classname=_line(group), name=_line(name))
    text = _lines(str(report))
    if report.verdict is Verdict.SKIPPED:
        SubElement(case, "skipped").text = _lines(report.message or "")
    elif report.exit_code:
        # A run that was not checked is an error: as a skipped test, it would leave the build green.
        kind = "failure" if report.verdict is Verdict.DIFFERS else "error"
        SubElement(case, kind, type=report.verdict.value, message=_line(_headline(report))).text = text
    else:
        SubElement(case, "system-out").text = text
    return case


def _headline(report: ProgramReport) -> str:
    for finding in most_serious_first(report.errors):
        return headline(finding)
    return (report.message or report.verdict.value).partition("\n")[0]


def _count(cases: list[Element], tag: str) -> str:
    return str(sum(case.find(tag) is not None for case in cases))


def _line(text: str) -> str:
    return _NOT_XML.sub(lambda found: found[0].encode("unicode_escape").decode(), printable(text))


def _lines(text: str) -> str:
    return "\n".join(_line(line) for line in text.split("\n"))
