import json
from pathlib import Path

import pytest

import sharpcheck
from sharpcheck import Verdict
from sharpcheck.capture.program import solution
from sharpcheck.cli import main
from sharpcheck.model.options import Options

pytestmark = [pytest.mark.xdist_group("projects"), pytest.mark.usefixtures("root")]

CSHARP, FOLDER = "FAE04EC0-301F-11D3-BF4B-00C04F79EFBC", "2150E333-8FDC-42A3-9474-1A3956D46DE8"
PROGRAM = "<OutputType>Exe</OutputType><TargetFramework>net10.0</TargetFramework>"


def write_project(path, properties, items="", code=""):
    path.parent.mkdir(parents=True)
    path.write_text(
        f'<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup>{properties}<NuGetAudit>false</NuGetAudit></PropertyGroup>'
        f"<ItemGroup>{items}</ItemGroup></Project>"
    )
    path.with_name("Code.cs").write_text(code)


def write_sln(path, entries):
    """As Visual Studio saves it. The third entry is in the first."""
    lines = ["", "Microsoft Visual Studio Solution File, Format Version 12.00"]
    ids = [f"{{{at + 1:08}-0000-0000-0000-000000000000}}" for at in range(len(entries))]
    for at, (kind, file) in enumerate(entries):
        lines += [f'Project("{{{kind}}}") = "P{at}", "{file}", "{ids[at]}"', "EndProject"]
    lines += ["Global", "\tGlobalSection(SolutionConfigurationPlatforms) = preSolution"]
    lines += ["\t\tDebug|Any CPU = Debug|Any CPU", "\tEndGlobalSection"]
    lines += ["\tGlobalSection(NestedProjects) = preSolution", f"\t\t{ids[2]} = {ids[0]}", "\tEndGlobalSection"]
    lines += ["\tGlobalSection(ProjectConfigurationPlatforms) = postSolution"]
    lines += [f"\t\t{each}.Debug|Any CPU.{key} = Debug|Any CPU" for each in ids for key in ("ActiveCfg", "Build.0")]
    path.write_text("\n".join([*lines, "\tEndGlobalSection", "EndGlobal", ""]), encoding="utf-8-sig", newline="\r\n")


def test_each_program_and_suite_that_uses_torchsharp_is_checked(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    library = r'<ProjectReference Include="..\..\src\Lib\Lib.csproj" />'
    write_project(
        Path("src/Lib/Lib.csproj"),
        "<TargetFramework>net10.0</TargetFramework>",
        '<PackageReference Include="TorchSharp" Version="0.107.0" />',
        "using static TorchSharp.torch;\n"
        "public class Net { public static void Go(string to) => ones(1).cuda(device(to)); }",
    )
    write_project(Path("src/App/App.csproj"), PROGRAM, library, "Net.Go(args[0]);")
    write_project(
        Path("gui/App/App.csproj"), f"{PROGRAM}<TargetFramework>net10.0-windows</TargetFramework><UseWPF>true</UseWPF>"
    )
    write_project(
        Path("tests/Tests/Tests.csproj"),
        "<TargetFramework>net10.0</TargetFramework><RunSettingsFilePath>$(SolutionDir).runsettings</RunSettingsFilePath>",
        f'{library}<PackageReference Include="NUnit" Version="5.0.0" />',
        'using NUnit.Framework;\nclass Tests { [Test] public void Goes() => Net.Go(TestContext.Parameters["to"]); }',
    )
    Path(".runsettings").write_text(
        '<RunSettings><TestRunParameters><Parameter name="to" value="cuda:0" /></TestRunParameters></RunSettings>'
    )
    projects = (r"src\Lib\Lib", r"src\App\App", r"gui\App\App", r"tests\Tests\Tests")
    write_sln(Path("All.sln"), [(FOLDER, "src"), *((CSHARP, f"{each}.csproj") for each in projects)])
    before = set(tmp_path.rglob("*"))

    assert main(["compare", ".", "--format", "json", "--", "cuda:1"]) == Verdict.DIFFERS.exit_code

    printed = capfd.readouterr()
    reports = json.loads(printed.out)["programs"]
    assert [(Path(each["program"]).as_posix(), each.get("test"), each["verdict"]) for each in reports] == [
        ("src/App/App.csproj", None, "differs"),
        ("tests/Tests/Tests.csproj", "Tests.Goes", "agrees"),
    ]
    assert "left out Lib (a library), App (no TorchSharp)." in printed.err
    assert set(tmp_path.rglob("*")) == before


def test_a_project_that_is_gone_hides_no_other():
    Path("All.slnx").write_text(
        r"""<Solution>
          <Folder Name="/src/"><Project Path="App\App.csproj" /><File Path="global.json" /></Folder>
          <Project Path="Gone/Gone.csproj" />
          <Project Path="Lib/Lib.csproj"><Build Project="false" /></Project>
        </Solution>"""
    )

    members = solution.members_of(Path("All.slnx"), Options())

    assert {each.path.stem: (each.is_suite, each.why_left_out) for each in members} == {
        "App": (False, None),
        "Gone": (None, None),
        "Lib": (None, "not built by the solution"),
    }


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("Empty.slnx", "<Solution />", "no program or suite that uses TorchSharp"),
        ("Cut.slnx", "<Solution>\n<Project", "Line 2"),
        ("Other.sln", "<Solution />", "is a solution that cannot be read"),
        ("Part.slnf", '{"solution": {"path": "Gone.sln", "projects": []}}', "there is no file"),
    ],
)
def test_a_solution_with_nothing_to_check_is_refused(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)

    [report] = sharpcheck.compare_tests(tmp_path / name)

    assert report.verdict is Verdict.REFUSED
    assert expected in report.message
