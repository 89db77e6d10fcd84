"""The linter of the layers, on a package that breaks them."""

import runpy

from support.paths import ROOT

LINTER = runpy.run_path(str(ROOT / "scripts/check_layers.py"))


def test_an_upward_import_and_a_circle_are_found_even_inside_a_function(tmp_path):
    files = {
        "__init__.py": "",
        "low/__init__.py": "",
        "low/a.py": "from pack.low import b",
        "low/b.py": "def f():\n    from pack.low import a\n    from pack import high",
        "high.py": "",
    }
    for name, text in files.items():
        (tmp_path / "pack" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pack" / name).write_text(text)
    imports = LINTER["read_imports"](tmp_path / "pack")

    assert list(LINTER["upward"](imports, ["high", "low"])) == ["low.b imports high, which is not in a lower layer"]
    assert list(LINTER["upward"](imports, ["low", "high"])) == []
    assert [each.partition(":")[0] for each in LINTER["circles"](imports)] == ["a circle in low"]
