import re
import subprocess
import sys

import pytest

from sharpcheck import Code, cli
from sharpcheck.report.catalogue import docs
from sharpcheck.report.catalogue.loading import load_built_in
from support.paths import ROOT

DOCS = ROOT / "docs" / "reference"
IDS = [entry.id for entry in load_built_in()]


@pytest.mark.parametrize("name", ["findings.md", "differences.md"])
def test_the_docs_are_not_stale(name):
    is_current = (DOCS / name).read_text(encoding="utf-8") == docs.pages()[name]
    assert is_current, f"docs/reference/{name} is stale. Run `{docs.COMMAND}`."


@pytest.mark.parametrize(("page", "names"), [("findings.md", list(Code)), ("differences.md", IDS)])
def test_explain_prints_a_whole_section_of_the_docs(capsys, page, names):
    sections = [f"## {section.strip()}" for section in (DOCS / page).read_text(encoding="utf-8").split("\n## ")]
    for name in names:
        assert cli.main(["explain", name.swapcase()]) == 0
        printed = capsys.readouterr().out.strip()
        assert printed.startswith(f"## {name}\n")
        assert any(section.startswith(re.split(r"\n\n\d+ known differences", printed)[0]) for section in sections)
        assert printed.count("\n- `") <= 5


def test_a_code_with_many_known_differences_counts_them(capsys):
    assert cli.main(["explain", "SC1007"]) == 0
    count = sum(Code("SC1007") in entry.codes for entry in load_built_in())
    assert f"\n{count} known differences give this code" in capsys.readouterr().out


def test_without_a_name_it_lists_them_all(capsys):
    assert cli.main(["explain"]) == 0
    assert {*Code, *IDS} <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("typed", "near"),
    [("SC200", "SC2001"), ("CS1007", "SC1007"), ("radam", "radam-learning-rate-twice"), ("\x1b", "\\x1b")],
)
def test_an_unknown_name_gets_near_matches(capsys, typed, near):
    assert cli.main(["explain", typed]) == 2
    out, error = capsys.readouterr()
    assert not out
    assert "neither a code nor a known difference" in error
    assert near in error


def test_explaining_does_not_import_torch():
    script = "import sys; from sharpcheck import cli; cli.main(['explain']); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=False).returncode == 0
