"""Bytes that are not UTF-8 may stand in comments and in prose, and nowhere else."""

import json

import pytest

import sharpcheck

DIFFERS = "TorchSharp.torch.nn.init.trunc_normal_(TorchSharp.torch.zeros(100), std: 0.02);"
NOTEBOOK = {"cells": [{"cell_type": "code", "source": ["// größe\n", 'var s = "größe";']}], "metadata": {}}


def compare(tmp_path, name, text, encoding="cp1252"):
    (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    return sharpcheck.compare(tmp_path / name, timeout=180)


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.cs", f"#region Größe…\n/* é€ */ {DIFFERS} // ü\n#endregion", "cp1252"),
        ("a.md", f"```cs\n/* é€ */ {DIFFERS}\n```\nGröße", "cp1252"),
        ("a.cs", f'var größe = "\ufffd";\n/* é€ */ {DIFFERS}', "utf-16"),
    ],
)
def test_it_runs_with_the_right_lines_and_columns(tmp_path, name, text, encoding):
    report = compare(tmp_path, name, text, encoding)

    assert [(each.line, each.column) for each in report.errors] == [(2, 10)], str(report)


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("a.cs", '// größe\nvar s = "// größe";', 2),
        ("a.cs", "var a = 1;\nvar größe = 1;", 2),
        ("a.cs", "var c = 'é';", 1),
        ("a.csx", '#r "größe.dll" // ü\nvar a = 1;', 1),
        ("a.md", 'Größe\n```cs\nvar s = "größe";\n```', 3),
        ("a.txt", 'It fails:\n\nvar a = 1;\nvar s = "größe";', 4),
        ("a.fsx", '(* größe *)\n// größe\nlet s = "größe"', 3),
        ("a.ipynb", json.dumps(NOTEBOOK, indent=1, ensure_ascii=False), 7),
    ],
)
def test_windows_1252_in_code_is_refused_at_its_line(tmp_path, name, text, line):
    report = compare(tmp_path, name, text)

    assert report.verdict == "refused"
    assert [(each.line, "not UTF-8" in each.message) for each in report.problems] == [(line, True)]
