import json
import os
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote_to_bytes
from xml.etree import ElementTree

import jsonschema
import pytest
import xmlschema
from hypothesis import given, settings
from hypothesis import strategies as st

import sharpcheck
from sharpcheck import (
    Acceptance,
    Accepted,
    Calls,
    Code,
    Finding,
    Item,
    Notice,
    NoticeKind,
    Problem,
    ProgramReport,
    Unchecked,
    Verdict,
)
from sharpcheck.report.formats import junit, sarif
from support.paths import ROOT

SCHEMAS = Path(__file__).with_name("schemas")
SARIF = jsonschema.Draft4Validator(json.loads((SCHEMAS / "sarif-2.1.0-rtm.5.json").read_text()))
JUNIT = xmlschema.XMLSchema(SCHEMAS / "jenkins-junit.xsd")


def sarif_run(*reports):
    document = json.loads(sarif.render(reports).encode("ascii"))
    SARIF.validate(document)
    [run] = document["runs"]
    assert {each["ruleId"] for each in run["results"]} == {each["id"] for each in run["tool"]["driver"]["rules"]}
    return run


def junit_suite(*reports):
    root = ElementTree.fromstring(junit.render(reports).encode("ascii"))
    JUNIT.validate(root)
    return root[0]


def place_of(location):
    place = location["physicalLocation"]
    return place["artifactLocation"]["uri"], place["region"]["startLine"]


def report_with(text, file="a.cs"):
    """A report that has `text` wherever a user's text can be."""
    finding = Finding(Code.GRAD_DEVICE, file, 3, 5, text, (Item(text, text, text),), cause_line=2, notes=(text,))
    unchecked = Unchecked(line=4, column=1, call=text, reason=text, essential=True)
    return ProgramReport(
        file,
        Verdict.DIFFERS,
        text,
        Calls(2, 1),
        findings=(finding,),
        unchecked=(unchecked,),
        problems=(Problem(text, 5, 1, notes=(text,)),),
        accepted=(Accepted(finding, Acceptance("comment", file, 3, text)),),
        accepted_unchecked=(Accepted(unchecked, Acceptance("baseline", "b.json", None, None)),),
        notices=(Notice(NoticeKind.BAD_COMMENT, file, text),),
    )


def test_a_real_run(monkeypatch):
    monkeypatch.chdir(ROOT / "samples")
    report = sharpcheck.compare("stale-grads/broken.cs", timeout=180)

    run = sarif_run(report)
    difference, thrown = run["results"]
    assert (difference["ruleId"], difference["level"]) == ("SC1002", "error")
    assert place_of(difference["locations"][0]) == ("samples/stale-grads/broken.cs", 13)
    assert "scale.grad: TorchSharp cuda:0, PyTorch cpu" in difference["message"]["text"]
    assert (thrown["ruleId"], place_of(thrown["locations"][0])[1]) == ("failed", 11)
    assert run["invocations"][0]["exitCode"] == 1

    failure = junit_suite(report).find("testcase/failure")
    assert failure.get("message").startswith("stale-grads/broken.cs(13,5): error SC1002")
    assert failure.text == str(report)


@pytest.mark.parametrize(
    ("verdict", "outcome"),
    [
        (Verdict.AGREES, "system-out"),
        (Verdict.RAN, "system-out"),
        (Verdict.SKIPPED, "skipped"),
        (Verdict.REFUSED, "error"),
        (Verdict.FAILED, "error"),
        (Verdict.BROKEN, "error"),
        (Verdict.UNCHECKED, "error"),
    ],
)
def test_only_a_good_verdict_looks_clean(verdict, outcome):
    report = ProgramReport("a.cs", verdict)
    suite = junit_suite(report)
    assert [child.tag for child in suite.find("testcase")] == [outcome]
    assert suite.get("errors") == str(int(outcome == "error"))
    results = [(each["ruleId"], each["level"]) for each in sarif_run(report)["results"]]
    assert results == ([(verdict, "error")] if outcome == "error" else [])
    assert sarif_run(report)["invocations"][0]["executionSuccessful"] == (verdict is not Verdict.BROKEN)


def test_junit_counts_its_cases():
    suite = junit_suite(
        report_with("x"), ProgramReport("b.cs", Verdict.AGREES), *[ProgramReport("c", Verdict.FAILED)] * 2
    )
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["4", "1", "2"]


def test_sarif_suppresses_what_is_accepted_and_names_the_cause():
    results = sarif_run(report_with("why"))["results"]
    assert [(each["ruleId"], each["level"], each["suppressions"]) for each in results] == [
        ("SC1002", "error", []),
        ("unchecked", "warning", []),
        ("failed", "error", []),
        ("SC1002", "note", [{"kind": "inSource", "justification": "why"}]),
        ("unchecked", "note", [{"kind": "external"}]),
    ]
    assert place_of(results[0]["relatedLocations"][0])[1] == 2


def test_sarif_names_files_by_uri(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    name = "c: my #1 100%/é?\udcff.cs"
    inside, _ = place_of(sarif_run(report_with("x", name))["results"][0]["locations"][0])
    assert not set(inside) & set(": #?") and unquote_to_bytes(inside) == os.fsencode(name)
    outside, _ = place_of(sarif_run(report_with("x", "../other.cs"))["results"][0]["locations"][0])
    assert outside == (tmp_path.parent / "other.cs").as_uri()


def test_a_suite_names_its_tests_and_each_file():
    report = report_with("x", "Tests.csproj")
    report = replace(
        report,
        test="Moves.Hop(gpus: 2)",
        findings=(replace(report.findings[0], file="a.cs", cause_file="b.cs"),),
        unchecked=(replace(report.unchecked[0], file="c.cs"),),
        problems=(replace(report.problems[0], file="d.cs"),),
    )
    assert junit_suite(report)[0].attrib == {"classname": "Tests.csproj", "name": "Moves.Hop(gpus: 2)"}
    finding, unchecked, problem, *_ = sarif_run(report)["results"]
    locations = finding["locations"] + finding["relatedLocations"] + unchecked["locations"] + problem["locations"]
    assert [Path(place_of(each)[0]).name for each in locations] == ["a.cs", "b.cs", "c.cs", "d.cs"]
    assert finding["properties"] == {"program": "Tests.csproj", "test": "Moves.Hop(gpus: 2)"}


def test_markup_stays_text():
    text = ']]></failure><x a="1"/>&amp; [click](https://example.com) {0} größe'
    failure = junit_suite(report_with(text)).find("testcase/failure")
    assert not list(failure) and failure.get("message").endswith(text) and text in failure.text
    message = sarif_run(report_with(text))["results"][0]["message"]["text"]
    assert "[click\\](https://example.com) {{0}} größe" in message


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.text(st.sampled_from("\0\x0b\x1b\r\n\x85\u202e\ud800\udfff\ufffe\uffff<&\"'\U0001f600a")))
def test_any_text_gives_valid_documents(text):
    report = replace(report_with(text), sources={"a.cs": text})
    assert junit_suite(report).get("failures") == "1"
    for result in sarif_run(report)["results"]:
        assert not set(result["message"]["text"]) & set("\0\x1b\r\u202e\ud800")


def test_the_schemas_refuse_wrong_documents():
    assert not SARIF.is_valid(json.loads(sarif.render([report_with("x")]).replace('"warning"', '"mild"')))
    assert not JUNIT.is_valid(junit.render([report_with("x")]).replace("<failure", "<failure mood='bad'"))


def test_both_formats_name_the_versions():
    versions = {"torchsharp": "0.101.4", "libtorch": "2.1.0", "torch": "2.10.0"}
    report = ProgramReport("a.cs", Verdict.AGREES, versions=versions)
    properties = junit_suite(report, report).find("properties")

    assert [(each.get("name"), each.get("value")) for each in properties] == list(versions.items())
    assert sarif_run(report)["properties"]["versions"] == {"a.cs": versions}
