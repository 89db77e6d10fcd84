import json
import shutil
from pathlib import Path

import pytest
import torch

import sharpcheck
from sharpcheck import Code, NoticeKind, Verdict
from support.paths import ROOT

pytestmark = [pytest.mark.xdist_group("projects"), pytest.mark.usefixtures("root")]

LIBTORCH = str((Path(torch.__file__).parent / "lib" / "libtorch_cpu.so").resolve())


def places(found):
    return [(each.code, each.file, each.line) for each in found]


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def project(folder, properties="<TargetFramework>net10.0</TargetFramework>", **files):
    folder.mkdir(exist_ok=True)
    text = f'<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup>{properties}</PropertyGroup></Project>'
    for name, content in {"P.csproj": text, **files}.items():
        (folder / name).write_text(content)
    return folder


@pytest.fixture
def moved(built, tmp_path):
    """The App's output, away from its build."""
    return Path(shutil.copytree(built("App").parent, tmp_path / "bin", ignore=shutil.ignore_patterns("win*", "osx*")))


def test_a_project_runs_as_it_would_alone_and_is_left_as_it_was(root):
    report = sharpcheck.compare("App", arguments=["3", "look", "a b"])

    assert (report.program, report.verdict) == ("App/App.csproj", Verdict.AGREES), str(report)
    assert report.calls.compared == report.calls.seen
    # The AdamW on line 8 is given the value that line 9 leaves out.
    assert places(report.findings) == [(Code("SC2002"), "Lib/Net.cs", 16), (Code("SC2002"), "App/Program.cs", 9)]
    assert [(each.by.file, each.by.reason) for each in report.accepted] == [("Lib/Net.cs", "in the library")]
    assert "   16 |         var (unused, optimizer) = (optim.AdamW(" in str(report)
    seen = json.loads(report.output)
    assert Path(seen.pop("library")) == Path(seen.pop("folder")) / "Lib.dll"
    assert seen == {
        "arguments": ["3", "look", "a b"],
        "framework": ".NETCoreApp,Version=v10.0",
        "copied": "copied",
        "left": "left in the project",
        "setting": "set",
        "german": "hallo",
        "cecil": "0.11.4",
        "asn1": 11,
        "width": 7,
        "libtorches": [LIBTORCH],
    }
    assert contents(root) == contents(ROOT / "tests/cases" / "projects")


def test_steps_stop_a_long_run_and_a_baseline_tells_files_apart(built, tmp_path):
    baseline = tmp_path / "baseline.json"
    report = sharpcheck.compare(built("App"), arguments=["1000000"], steps=2, baseline=baseline, update_baseline=True)

    assert (report.verdict, report.stopped_after, report.findings) == (Verdict.AGREES, 2, ())
    [[entry]] = json.loads(baseline.read_text())["programs"].values()
    assert (tmp_path / entry["file"]).resolve() == Path("Lib/Net.cs").resolve()


def test_an_exception_names_its_own_file(built):
    report = sharpcheck.run(built("App"), arguments=["0", "throw"])

    assert report.verdict is Verdict.FAILED
    assert [(each.file, each.line) for each in report.problems] == [("App/Surroundings.cs", 5)]


def test_packages_come_from_the_cache_and_a_libtorch_of_the_build_is_never_loaded(moved):
    for name in ("TorchSharp.dll", "Mono.Cecil.dll"):
        (moved / name).unlink()
    for folder in (moved, moved / "runtimes" / "linux-x64" / "native"):
        (folder / "libtorch_cpu.so").write_text("It cannot be loaded.")
    report = sharpcheck.compare(moved / "App.dll", arguments=["1", "look"])

    assert report.verdict is Verdict.AGREES, str(report)
    seen = json.loads(report.output)
    assert (seen["folder"], seen["cecil"], seen["libtorches"]) == (f"{moved}/", "0.11.4", [LIBTORCH])


def test_what_is_lost_without_symbols_or_with_a_changed_source_is_said(moved, root):
    (moved / "App.pdb").unlink()
    source = root / "Lib" / "Net.cs"
    original = source.read_bytes()
    try:
        source.write_bytes(b"// changed\n" + original)
        report = sharpcheck.compare(moved / "App.dll", arguments=["2"])
    finally:
        source.write_bytes(original)

    assert report.verdict is Verdict.AGREES, str(report)
    assert [(each.kind, each.file) for each in report.notices] == [
        (NoticeKind.NO_SOURCE, str(moved / "App.dll")),
        (NoticeKind.NO_SOURCE, "Lib/Net.cs"),
    ]
    assert "Lib/Net.cs" not in report.sources
    assert places(report.findings) == [
        (Code("SC2002"), "Lib/Net.cs", 16),
        (Code("SC2001"), "Lib/Net.cs", 19),
        (Code("SC2002"), "App.dll!Program.<Main>$", 1),
    ]


def test_a_torchsharp_that_is_nowhere_is_not_replaced_by_another(moved):
    (moved / "TorchSharp.dll").unlink()
    manifest = moved / "App.deps.json"
    manifest.write_text(
        manifest.read_text().replace("orchSharp/0.107.0", "orchSharp/0.1.2").replace("harp/0.107", "harp/0.1")
    )
    report = sharpcheck.compare(moved / "App.dll")

    assert report.verdict is Verdict.REFUSED
    assert "needs TorchSharp 0.1.2" in report.message


@pytest.mark.parametrize("capture", ["shared", "separate"])
def test_fsharp(built, capture):
    report = sharpcheck.compare(built("FSharp"), arguments=["a"], capture=capture)

    assert report.verdict is Verdict.AGREES, str(report)
    assert report.calls.compared == report.calls.seen > 100
    assert report.output == 'false [|"a"|]\n1.750000\n'
    # The comment reaches no further than its line, and the weight decay that is written out is not reported.
    assert places(each.found for each in report.accepted) == [(Code("SC2002"), "FSharp/Program.fs", 42)]
    assert places(report.findings) == [(Code("SC2002"), "FSharp/Program.fs", 44)]


def test_a_build_error_is_a_refusal_with_its_place(tmp_path):
    folder = project(tmp_path / "a (b)", **{"Wrong.cs": "class Wrong\n{\n    int[] x = missing[0];\n}\n"})
    report = sharpcheck.compare(folder)

    assert report.verdict is Verdict.REFUSED
    assert [(each.file, each.line, each.column, each.code) for each in report.problems] == [
        (str(folder / "Wrong.cs"), 3, 15, "CS0103")
    ]
    assert report.problems[0].message == "The name 'missing' does not exist in the current context"
    assert "    3 |     int[] x = missing[0];" in str(report)


@pytest.mark.parametrize(
    ("properties", "files", "expected"),
    [
        ("<TargetFrameworks>net472;net8.0-windows</TargetFrameworks>", {}, "targets net472, net8.0-windows"),
        ("<Unclosed>", {}, "MSB4025"),
        ("", {"global.json": '{"sdk": {"version": "99.0.100"}}'}, "global.json asks for version 99.0.100"),
        ("", {"Q.fsproj": ""}, "holds 2 projects"),
    ],
)
def test_a_project_that_cannot_be_built_is_refused(tmp_path, properties, files, expected):
    report = sharpcheck.compare(project(tmp_path / "p", properties, **files))

    assert report.verdict is Verdict.REFUSED
    assert expected in report.message


def test_what_is_not_a_program_is_refused(moved, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.dll").write_text("MZ and no more")
    (tmp_path / "All.sln").touch()
    (moved / "App.deps.json").write_text("{}")
    for path, expected in (
        (tmp_path / "empty", "there is no project in"),
        (tmp_path / "text.dll", "is not a .NET assembly"),
        (tmp_path / "gone.dll", "there is no file"),
        (tmp_path / "gone.csproj", "there is no file"),
        (tmp_path / "All.sln", "is a solution"),
        (moved / "Lib.dll", "this is a library"),
        (moved / "App.dll", "App.deps.json cannot be read"),
    ):
        report = sharpcheck.compare(path)
        assert report.verdict is Verdict.REFUSED
        assert expected in report.message
