"""`#load` and `#!import`."""

from pathlib import Path

import pytest

import sharpcheck
from sharpcheck import Code

UTILITIES = """using static TorchSharp.torch;
const int Width = 2;
static Tensor Moved(this Tensor x) => x.cuda(device("cuda:1"));
void Unused() => throw new Exception("It was called.");
"""
MODEL = """#load "utilities.csx"
class Net { public Tensor Weight = ones(Width); }
var net = new Net();
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(texts):
        for name, text in texts.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text, encoding="utf-8-sig", newline="\r\n")

    return write


def places(findings):
    return [(each.code, Path(each.file).as_posix(), each.line) for each in findings]


def test_findings_are_in_the_lines_of_the_file_that_is_loaded(files):
    main = '#load "lib\\model.csx"\n#load "lib/utilities.csx" // "again"\nvar a = net.Weight.Moved();\n'
    main += 'var b = ones(1).cuda(device("cuda:2"));\n'
    files({"lib/utilities.csx": UTILITIES, "lib/model.csx": MODEL, "main.csx": main})

    report = sharpcheck.compare("main.csx")

    assert places(report.findings) == [(Code("SC1003"), "lib/utilities.csx", 3), (Code("SC1003"), "main.csx", 4)]
    assert [(Path(frame.file).name, frame.line) for frame in report.findings[0].stack] == [
        ("utilities.csx", 3),
        ("main.csx", 3),
    ]
    assert not report.problems


def test_fsharp_loads_modules_under_the_separate_capture(files):
    files(
        {
            "lib/Sizes.fs": "module Sizes\nlet width = 2L\n",
            "lib/model.fsx": '#r "nuget: TorchSharp"\n#load "Sizes.fs"\nopen TorchSharp\n'
            'let weight = torch.ones(Sizes.width).cuda(torch.device("cuda:1"))\n',
            "main.fsx": '#load @"lib\\model.fsx" "lib/Sizes.fs"\nopen TorchSharp\n'
            'let moved = Model.weight.cuda(torch.device("cuda:2")) // sharpcheck: accept SC1003\n',
        }
    )

    report = sharpcheck.compare("main.fsx", capture="separate", timeout=300)

    assert places(report.findings) == [(Code("SC1003"), "lib/model.fsx", 4)]
    assert places(each.found for each in report.accepted) == [(Code("SC1003"), "main.fsx", 3)]


def test_a_notebook_imports_a_file(files, build, tmp_path):
    files({"utilities.csx": UTILITIES})

    result = build("#!csharp\n#!import utilities.csx\n#!csharp\nones(Width).Moved();", ".dib")

    assert [(Path(site["file"]).name, site["line"]) for site in result.sites("cuda") + result.sites("ones")] == [
        ("utilities.csx", 3),
        ("paste.dib", 4),
    ]


@pytest.mark.parametrize(
    ("loaded", "file", "line", "expected"),
    [
        ({}, None, 2, "there is no file"),
        ({"a.csx": '//\n//\n#load "paste.csx"'}, "a.csx", 3, "a.csx, which loads"),
        ({"a.csx": '#load "a.csx"'}, "a.csx", 1, "a.csx loads"),
        ({"a.csx": "\n\n\nvar x = missing;"}, "a.csx", 4, "'missing'"),
        ({"a.csx": '#load "b.fsx"', "b.fsx": "let x = 1"}, "a.csx", 1, "is F#, and this is C#"),
    ],
)
def test_what_cannot_be_loaded_is_refused_at_its_line(files, refusal, loaded, file, line, expected):
    files(loaded)

    [problem] = refusal('//\n#load "a.csx"\nConsole.Write(1);', ".csx")

    assert (problem.file and Path(problem.file).name, problem.line) == (file, line)
    assert expected in problem.message
