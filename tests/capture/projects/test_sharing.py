"""A project for an older .NET, and what its page and its trace give away."""

import json
import zipfile

import pytest

import sharpcheck
from sharpcheck import Verdict
from sharpcheck.report.formats.json_form import to_json
from sharpcheck.system.paths import Shortener

pytestmark = [pytest.mark.xdist_group("projects"), pytest.mark.usefixtures("root")]

FILES = {
    "App.csproj": """<Project Sdk="Microsoft.NET.Sdk">
        <PropertyGroup>
          <OutputType>Exe</OutputType><TargetFramework>net6.0</TargetFramework><NuGetAudit>false</NuGetAudit>
          <UseAppHost>false</UseAppHost>
        </PropertyGroup>
        <ItemGroup><PackageReference Include="TorchVision" Version="0.107.0" /></ItemGroup>
        </Project>""",
    "Program.cs": "TorchSharp.torchvision.transforms.functional.rotate(Model.Make(Keys.Size), 10);\n"
    "Wrong.Clamp();\nSystem.IO.File.ReadAllText(args[0]);",
    "Model.cs": "using static TorchSharp.torch; static class Model { public static Tensor Make(int n) => "
    "ones(1, 3, n, n); } // right",
    "Wrong.cs": "static class Wrong { public static void Clamp() => "
    "TorchSharp.torch.clamp_min_(-TorchSharp.torch.ones(2), 0); } // wrong",
    "Keys.cs": 'static class Keys { public static int Size => "a secret".Length; }',
}


def test_a_net6_project_is_checked_and_shares_only_what_is_needed(tmp_path, monkeypatch):
    (folder := tmp_path / "my app").mkdir()
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    trace = tmp_path / "run.trace"
    live = sharpcheck.compare(folder, arguments=[str(tmp_path / "no.csv")], trace=trace, history=True)

    assert (live.verdict, [(each.code, each.line) for each in live.findings]) == (Verdict.DIFFERS, [("SC1008", 1)])
    assert [each.message.split()[1] for each in live.repairs] == ["TorchSharp's", "TorchVision's"]
    assert "no.csv" in live.message
    page = sharpcheck.render_html(live)
    with zipfile.ZipFile(trace) as archive:
        recorded = archive.read("trace.json").decode()
        assert set(json.loads(recorded)["sources"]) == {f"my app/{it}.cs" for it in ("Program", "Model", "Wrong")}
        recorded += archive.read("events.jsonl").decode()
    for text in (page, recorded):
        assert ("// wrong" in text, "no.csv" in text) == (True, True)
        assert ("a secret" in text, str(tmp_path.parent) in text) == (False, False)
    assert "// right" not in page

    assert to_json(sharpcheck.replay_trace(trace))["findings"] == to_json(live)["findings"]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    moved = sharpcheck.replay_trace(trace)
    assert (moved.findings[0].file, "// wrong" in str(moved)) == ("my app/Wrong.cs", True)


def test_short_names_stay_apart(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    names = [
        "a.cs",
        f"{tmp_path}/work/a.cs",
        f"{tmp_path}/lib/b.cs",
        "/srv/x/c.cs",
        "/srv/y/c.cs",
        "C:\\Users\\me\\d.cs",
    ]
    shortener = Shortener(names)

    assert shortener.within(names) == ["a.cs", "work/a.cs", "lib/b.cs", ".../c.cs", ".../y/c.cs", ".../d.cs"]
    assert shortener.within("no '/usr/you/e.csv', a/b/c or https://x.org/usr/f") == (
        "no '.../e.csv', a/b/c or https://x.org/usr/f"
    )
