"""The parsers that find code in a file. Nothing here is compiled, except by the last test."""

import contextlib
import json
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sharpcheck import UsageError
from sharpcheck.capture.program import pasted, source
from sharpcheck.capture.program.built import RefusedError
from sharpcheck.capture.program.pasted import Form, Language, directives
from sharpcheck.capture.program.pasted.cells import lines_of
from support.paths import ROOT

CASES = ROOT / "tests/cases/pastes"
CODE = 'var s = "gr\u00f6\u00dfe \U0001f600"; go();'
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def places(paste):
    return [(line.number, line.column, line.text) for cell in paste.cells for line in cell.lines]


def notebook(*sources, indent=1, **metadata):
    cells = [{"cell_type": "code", "source": each, "outputs": [{"text": ["x;"]}]} for each in sources]
    return json.dumps({"cells": cells, "metadata": metadata}, indent=indent)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_needs_no_mark(tmp_path, encoding):
    (tmp_path / "a.cs").write_bytes(CODE.encode(encoding))

    assert source.read_source(tmp_path / "a.cs") == CODE


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_markdown_keeps_lines_and_columns(ending):
    text = "It's /* odd \u2028 here\n\n- a\n  > ```cs\n  > a();\n  >\n  >   b();\n  > ```\n".replace("\n", ending)
    paste = pasted.parse(text, ".md")

    assert places(paste) == [(5, 5, "a();"), (6, 4, ""), (7, 5, "  b();")]
    assert paste.source == "\n\n\n\n    a();\n   \n      b();\n"


@pytest.mark.parametrize("indent", [1, None])
@pytest.mark.parametrize("as_list", [True, False])
def test_a_notebooks_places_are_those_of_its_json(indent, as_list):
    code = f"first();\r\n\t{CODE}"
    text = notebook(code.splitlines(keepends=True) if as_list else code, indent=indent)
    [cell] = pasted.parse(text, ".ipynb").cells
    [_, line] = cell.lines

    assert cell.text == f"first();\n\t{CODE}\n"
    offset, column = line.escapes[-1]
    assert line.text.encode("utf-16-le")[2 * offset :].decode("utf-16-le") == "; go();"
    assert text.splitlines()[line.number - 1][column - 1 :].startswith("; go();")


@pytest.mark.parametrize(
    ("text", "form", "language"),
    [
        ("var x = ones(1);", Form.SCRIPT, Language.CSHARP),
        ('#r "nuget: TorchSharp-cpu"\nopen TorchSharp\nlet x = [| 1; 2 |]', Form.SCRIPT, Language.FSHARP),
        ("See:\n```\nlet x = torch.ones(1L)\n```", Form.PROSE, Language.FSHARP),
        ("#include is not it\n```cpp\nvar x = ones(1);\n```", Form.PROSE, Language.CSHARP),
        ("#!fsharp\n1 + 1", Form.SCRIPT, Language.FSHARP),
        (notebook(["1 + 1"], kernelspec={"language": "F#"}), Form.SCRIPT, Language.FSHARP),
        ("var q = from x in xs\n    let y = x\n    select y;\nUse(q);", Form.SCRIPT, Language.CSHARP),
    ],
)
def test_text_with_no_name_is_told_by_its_looks(text, form, language):
    paste = pasted.parse(text, "")

    assert (paste.form, paste.language) == (form, language)


@pytest.mark.parametrize(
    ("text", "suffix", "words"),
    [
        ("```python\nx = 1\n```\n```\n0.27\n```", ".md", "no C# or F# code"),
        (notebook(["x = 1"], language_info={"name": "python"}), ".ipynb", "no C# or F# code"),
        ('{"cells": [\n{"source": ', ".ipynb", "not valid JSON at line 2"),
        ('{"cells": [{"cell_type": "code", "source": 3}]}', ".ipynb", "not a notebook"),
        ("[" * 100_000, ".ipynb", "nested too deeply"),
        ("\n" * 300_000, ".md", "more than 200,000 lines"),
        ("a();\n" * 900_000, ".cs", "more than 4,000,000 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_what_holds_no_usable_code_is_refused(text, suffix, words):
    with pytest.raises(UsageError, match=words):
        pasted.parse(text, suffix)


def test_an_endless_file_is_refused():
    with pytest.raises(UsageError, match="larger than 64 MB"):
        source.read_source(Path("/dev/zero"))


@pytest.mark.parametrize(
    ("line", "package"),
    [
        ('#r "nuget: TorchSharp-cpu"', ("TorchSharp-cpu", None)),
        ('  #r "nuget:A.B,1.2.3-rc.1" // why', ("A.B", "1.2.3-rc.1")),
        ('#r "nuget: A, Version=[1.0, 2.0)"', ("A", "[1.0, 2.0)")),
        ("#r \u201cnuget:\u00a0A, 1.*\u201d", ("A", "1.*")),
        ("#:package A@0.107.0", ("A", "0.107.0")),
        ("#:package A", ("A", None)),
    ],
)
def test_a_package_is_read_in_each_spelling(tmp_path, line, package):
    paste, found = directives.extract(pasted.parse(f"// top\n{line}\ngo();", ".csx"), tmp_path)

    assert found.packages == [directives.Package(*package, line=2)]
    assert paste.cells[0].text == "// top\n\ngo();\n"


PIECES = st.sampled_from(
    [
        *("\n", "\n", "\r\n", "\r", "\u2028", "\x85", "\x0c", " ", "    ", "\t", "> ", "- ", "1. ", "\U0001f600"),
        *("```", "```cs\n", "~~~", "\n```\n", "#!csharp\n", "#!fsharp\n", "#!markdown\n", "#!", '#r "', "nuget:"),
        *("#:package ", "#load", "A", "@1.0", '"', '"""', "\\", '$"{', "/*", "//", "go();", "let x = 1", "{", "}"),
    ]
)
TEXTS = st.lists(PIECES, max_size=30).map("".join)


@SEEDED
@given(TEXTS, st.sampled_from([".md", ".dib", ".fsx", ".csx", ""]))
def test_any_text_is_refused_or_has_its_code_where_it_says(text, suffix):
    with contextlib.suppress(UsageError):
        paste = pasted.parse(text, suffix)
        written = lines_of(text, as_csharp=paste.whole is not None and paste.language is Language.CSHARP)
        for number, _, code in places(paste):
            assert code.strip() in written[number - 1].text
        assert paste.source is not None
        directives.extract(paste, CASES)


@SEEDED
@given(st.lists(TEXTS, min_size=1, max_size=3), st.sampled_from([1, None]), st.integers(0, 400), PIECES)
def test_any_notebook_is_refused_or_read_as_json_reads_it(sources, indent, at, damage):
    text = notebook(*(each.replace("#!", "") for each in sources), indent=indent)
    with contextlib.suppress(UsageError):
        read = "".join(cell.text for cell in pasted.parse(text, ".ipynb").cells)
        assert "".join(read.split()) == "".join("".join(each.replace("#!", "") for each in sources).split())
    with contextlib.suppress(UsageError):
        assert pasted.parse(text[:at] + damage + text[at + 1 :], ".ipynb").source


def test_damaged_pastes_are_built_or_refused_at_a_line_of_theirs(build):
    chance = random.Random(7)
    whole = (CASES / "old-issue.md").read_text()
    for _ in range(12):
        start = chance.randrange(len(whole))
        text = (
            whole[:start] + chance.choice(["", "}", "\u201c", "...", "\n```\n"]) + whole[start + chance.randrange(40) :]
        )
        try:
            assert build(text, ".md").code
        except RefusedError as refused:
            assert all(0 < problem.line <= text.count("\n") + 1 for problem in refused.problems)
