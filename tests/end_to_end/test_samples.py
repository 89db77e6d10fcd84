import json
import re
import subprocess
import sys

import pytest

import sharpcheck
from sharpcheck import Code, Verdict
from support.paths import ROOT


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "sharpcheck", *arguments], cwd=ROOT, capture_output=True, text=True, timeout=300
    )


def test_the_readme_shows_the_real_output():
    done = command("compare", "samples/stale-grads/broken.cs")
    shown = re.search(r"```text\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]

    assert done.returncode == 1
    assert done.stdout == shown


def test_an_idle_head_that_moves_names_the_step_and_the_zero_grad():
    done = command("compare", "samples/zero-grad/broken.cs", "--format", "json")
    document = json.loads(done.stdout)
    [program] = document["programs"]
    warning, error = program["findings"]

    assert (done.returncode, document["format"], program["verdict"], program["message"]) == (1, 1, "differs", None)
    assert "left bias" in done.stderr
    assert program["calls"]["seen"] == program["calls"]["compared"] > 0
    assert program["unchecked"] == []
    assert program["devices"] == {"kind": "virtual", "count": 8}
    assert (warning["severity"], warning["line"], warning["torchsharp"], warning["pytorch"]) == (
        "warning",
        11,
        "zeros",
        "None",
    )
    assert (error["code"], error["line"], error["cause_line"], error["step"]) == ("SC1010", 13, 11, 2)
    assert (error["file"], error["subject"], error["pytorch"], error["count"]) == (
        "samples/zero-grad/broken.cs",
        "left.weight",
        "0",
        2,
    )


@pytest.mark.parametrize("sample", ["stale-grads", "zero-grad"])
def test_the_fixed_samples_agree(sample):
    report = sharpcheck.compare(ROOT / "samples" / sample / "fixed.cs", timeout=300)

    assert (report.verdict, report.findings, report.unchecked) == (Verdict.AGREES, (), ()), str(report)


@pytest.mark.parametrize(
    "program",
    [*sorted((ROOT / "tests/cases/agrees").glob("*.cs")), ROOT / "tests/programs/language_features.cs"],
    ids=lambda path: path.stem,
)
def test_whole_programs_agree_and_are_not_disturbed(program):
    compared, alone = sharpcheck.compare(program, timeout=300), sharpcheck.run(program, timeout=300)

    assert (compared.verdict, compared.unchecked) == (Verdict.AGREES, ()), str(compared)
    assert {finding.code for finding in compared.findings} <= {Code.ZEROS_FOR_NONE, Code.RANDOM_STREAM}
    assert alone.verdict is Verdict.RAN
    assert compared.output == alone.output != ""


@pytest.mark.parametrize(
    ("name", "code", "line", "cause_line"),
    [
        ("lbfgs-default-gradient-tolerance", Code.CALLBACKS, 10, 8),
        ("default-dtype-stays-in-csharp", Code.DTYPE, 5, None),
    ],
)
def test_programs_that_differ_are_not_disturbed_either(name, code, line, cause_line):
    program = ROOT / "tests/cases/differs" / f"{name}.cs"
    compared = sharpcheck.compare(program, timeout=300)

    assert [(error.code, error.line, error.cause_line) for error in compared.errors] == [(code, line, cause_line)]
    assert compared.output == sharpcheck.run(program, timeout=300).output != ""
