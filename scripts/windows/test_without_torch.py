"""The checker's side of the separate capture on Windows: all of it that comes before torch. python.py runs this."""

import importlib
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from sharpcheck.capture.program import building
from sharpcheck.capture.separate.process import ProgramProcess
from sharpcheck.model.options import Options
from sharpcheck.runner.worker.exchange import Exchange
from sharpcheck.system import installation, processes, scratch

NOT_HERE = {"torch", "msgspec", "safetensors"}
"""conda-forge may have no build of these for Windows."""
PROGRAM = """using System; using static TorchSharp.torch;
var sum = ones(2, 3).sum();
Console.Write($"größer 模 {sum.item<float>()}");
"""
PROJECT = """<Project Sdk="Microsoft.NET.Sdk">
  <PropertyGroup><OutputType>Exe</OutputType><TargetFramework>net10.0</TargetFramework>
    <UseAppHost>false</UseAppHost><NuGetAudit>false</NuGetAudit></PropertyGroup>
  <ItemGroup><PackageReference Include="TorchSharp-cpu" Version="0.107.0" /></ItemGroup>
</Project>"""


def test_every_module_imports_that_needs_nothing_which_is_missing():
    names = [
        ".".join(("sharpcheck", *path.relative_to(installation.PACKAGE).with_suffix("").parts)).removesuffix(
            ".__init__"
        )
        for path in installation.PACKAGE.rglob("*.py")
    ]
    lacks = {}
    for name in names:
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            lacks[name] = error.name
    print(
        len(names) - len(lacks), "of", len(names), "imported.", {n: why for n, why in lacks.items() if why != "torch"}
    )

    assert set(lacks.values()) <= NOT_HERE
    assert not [name for name in lacks if name.startswith("sharpcheck.cli")]


def test_the_command_says_what_is_missing():
    done = subprocess.run([sys.executable, "-m", "sharpcheck", "doctor"], capture_output=True, encoding="utf-8")

    assert "PyTorch is not installed" in done.stdout and done.returncode == 4, done.stdout + done.stderr


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Builds a program and follows it. Gives its messages' headings, its output, its last place and how it ended."""
    monkeypatch.setattr(installation, "pythons_torch", lambda: installation.PythonsTorch(tmp_path, "0", False))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "My Größer").mkdir()
    monkeypatch.chdir(tmp_path / "My Größer")

    def followed(name, text):
        Path(name).write_text(text, encoding="utf-8-sig")
        with scratch.folder() as folder:
            built = building.build(name, Options(), folder, allow_suite=False, like=None)
            (exchange := Exchange(folder)).write_task(None)
            program, headings = ProgramProcess(built, None, Options(), folder, exchange.place_layout()), []
            while len(lengths := program.messages.read(8)) == 8:
                heading, _ = map(program.messages.read, struct.unpack("<2i", lengths))
                headings.append(heading)
                if b"ended" in heading[:8]:
                    os.close(program._lifeline)
                    break
                program.answer()
            exit_code = program.wait()
            return headings, capfd.readouterr().out, exchange.read_progress(), exit_code

    return followed


def is_whole(headings):
    return b"True" in headings[0] and len(headings) > 6 and b'"exit_code": 0' in headings[-1]


def test_a_single_file_sends_its_events(run):
    headings, output, place, _ = run("Program.cs", PROGRAM)

    assert is_whole(headings) and (output, place.file, place.line) == ("größer 模 6", "Program.cs", 3)


def test_a_project_sends_its_events_and_finds_its_data(run):
    Path("nuget.config").write_text("<configuration><packageSources><clear /></packageSources></configuration>")
    Path("rows.txt").write_text("!")
    Path("Program.cs").write_text(
        PROGRAM + 'Console.Write(System.IO.File.ReadAllText(AppContext.BaseDirectory + "../../../rows.txt"));', "utf-8"
    )
    headings, output, place, _ = run("App.csproj", PROJECT)

    assert is_whole(headings) and (output, place.file, place.line) == ("größer 模 6!", "Program.cs", 3)
    assert sorted(map(str, Path().iterdir())) == ["App.csproj", "Program.cs", "nuget.config", "rows.txt"]


def test_a_script_of_fsharp_sends_its_events(run):
    headings, output, _, _ = run("Script.fsx", 'open TorchSharp\nprintf "%g" (torch.ones(6L).sum().item<float32>())\n')

    assert is_whole(headings) and output == "6"


def test_a_crash_leaves_its_line(run):
    _, _, place, exit_code = run("Program.cs", PROGRAM + 'Environment.FailFast("stop");')

    assert processes.has_crashed(exit_code) and processes.likely_cause(exit_code) and place.line == 3
