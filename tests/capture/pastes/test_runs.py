"""Pastes from end to end."""

import io
import json
import sys

import sharpcheck
from sharpcheck import Code, Verdict
from sharpcheck.cli import main
from support.paths import ROOT

CASES = ROOT / "tests/cases/pastes"


def test_an_old_issue_has_findings_comments_and_exceptions_on_its_own_lines():
    report = sharpcheck.compare(CASES / "old-issue.md", timeout=300)

    assert [(each.code, each.line, each.column) for each in report.errors] == [(Code.STATE_VALUE, 29, 13)]
    assert [(each.found.line, each.by.reason) for each in report.accepted] == [(28, "reported above")]
    assert [(each.line, each.column) for each in report.problems] == [(15, 49)]
    assert [frame.line for frame in report.errors[0].stack] == [29, 23]
    assert report.output == "40\n"
    assert "old-issue.md(31,51): repaired: changed `grad()` to the property `grad`" in str(report)


def test_a_notebook_on_standard_input(monkeypatch, capfd):
    text = (CASES / "notebook.ipynb").read_text()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.replace("\n", "\r\n").encode("utf-16"))))

    assert main(["compare", "-", "--format", "json", "--timeout", "300"]) == 1
    said = capfd.readouterr()
    [program] = json.loads(said.out)["programs"]
    [finding] = program["findings"]
    assert text.splitlines()[finding["line"] - 1][finding["column"] - 1 :].startswith("torch.nn.init.xavier_normal_")
    assert said.err == "3\na\tb"
    assert program["versions"]["torchsharp"] == "0.107.0"
    assert any("0.107.0 in place of 0.100.5" in repair["message"] for repair in program["repairs"])


def test_fsharp_blocks_are_repaired_and_keep_their_lines():
    report = sharpcheck.compare(CASES / "fsharp-issue.md", timeout=300)

    assert (report.verdict, report.output) == (Verdict.DIFFERS, "2.0\n"), str(report)
    assert [(each.file, each.line, each.column) for each in report.errors] == [(report.program, 16, 3)]
    assert [each.found.line for each in report.accepted] == [15]


def test_omitted_arguments_are_read_from_fsharp(build):
    result = build(
        """
        open TorchSharp
        let repro () =
            let a = torch.nn.Dropout(inplace = true) // (1, 2)
            let b = torch.nn.LeakyReLU(max 0.1 (fst (0.2, 0)))
            let c = torch.nn.ELU(), torch.nn.ELU(1.0)
            a, b, c
        """,
        ".fsx",
    )

    omitted = {
        name: [each["omitted"] for each in result.sites(name)[0]["parameters"]]
        for name in ("Dropout", "LeakyReLU", "ELU")
    }
    assert omitted == {"Dropout": [True, False], "LeakyReLU": [False, True], "ELU": [None, None]}
    assert result.repairs == "2: added a call to `repro`"


def test_a_name_that_fsharp_lacks_is_refused(refusal):
    [problem] = refusal("text\n\n    open TorchSharp\n    let y = network.forward(1)\n", ".md")

    assert (problem.code, problem.line, problem.column) == ("FS0039", 4, 13)
    assert "'network'" in problem.message
