"""Traces that sharpcheck-record has made under Wine, from files with Windows line endings. Each holds its sources."""

import pytest

import sharpcheck
from sharpcheck import Verdict
from support.paths import CASES

TRACES = CASES / "traces/windows"


@pytest.mark.parametrize(("name", "verdict"), [("kernels", Verdict.AGREES), ("shape", Verdict.FAILED)])
def test_a_replay_gives_what_linux_gives(name, verdict, tmp_path):
    replayed = sharpcheck.replay_trace(TRACES / f"{name}.trace")
    (program := tmp_path / "program.cs").write_text(replayed.sources[f"{name}.cs"], newline="")

    live = sharpcheck.compare(program, timeout=180)

    assert replayed.versions["system"] == "win-x64"
    assert (replayed.verdict, replayed.findings, replayed.calls) == (verdict, (), live.calls)
    assert [(each.line, each.message) for each in replayed.problems] == [
        (each.line, each.message) for each in live.problems
    ]


def test_a_project_has_its_paths_and_lines():
    report = sharpcheck.replay_trace(TRACES / "project.trace")

    assert [(each.code, each.file, each.line) for each in report.errors] == [
        ("SC1007", "My Models/App/Layers/Réseau.cs", 9),
        ("SC1010", "My Models/App/Program.cs", 12),
    ]
    assert "   12 |     optimizer.step();\n" in str(report) and "for win-x64" in str(report)
