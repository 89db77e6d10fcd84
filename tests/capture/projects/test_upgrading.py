"""A project on an old TorchSharp, which here is the released one under another number, with an old bug put back."""

import pytest

import sharpcheck
from sharpcheck import Code, Verdict
from sharpcheck.capture.bridge.files import HOST
from support.builds import patched
from support.feeds import feed_in

pytestmark = pytest.mark.xdist_group("upgrading")

PROJECT = """<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup><TargetFramework>net10.0</TargetFramework>
<UseAppHost>false</UseAppHost>{}</PropertyGroup><ItemGroup>{}</ItemGroup></Project>"""
FILES = {
    "Directory.Packages.props": """<Project><PropertyGroup>
        <ManagePackageVersionsCentrally>true</ManagePackageVersionsCentrally></PropertyGroup>
        <ItemGroup><PackageVersion Include="TorchSharp-cuda-windows" Version="0.101.4" /></ItemGroup></Project>""",
    "Lib/Lib.csproj": PROJECT.format("", '<PackageReference Include="TorchSharp-cuda-windows" />'),
    "Lib/Net.cs": """using TorchSharp; using static TorchSharp.torch;
        public static class Net { public static void Hop() {
            var model = nn.Linear(2, 1).to(CUDA);
            model.call(ones(1, 2, device: CUDA)).sum().backward();
            model.to(CPU);
        } }""",
    "App/App.csproj": PROJECT.format(
        "<OutputType>Exe</OutputType>",
        f'<ProjectReference Include="../Lib/Lib.csproj" /><Reference Include="{HOST}/SharpCheck.dll" />',
    ),
    "App/Program.cs": """using System.Linq;
        System.Action neverRun = () => SharpCheck.Expect.Replicas([TorchSharp.torch.nn.ReLU()]);
        Net.Hop();
        var references = typeof(Net).Assembly.GetReferencedAssemblies();
        System.Console.Write(references.Single(a => a.Name == "TorchSharp").Version);""",
}


@pytest.fixture(scope="module")
def solution(tmp_path_factory):
    folder = tmp_path_factory.mktemp("solution")
    publish, old = feed_in(folder), patched(tmp_path_factory.mktemp("old"), "leave-grads")
    native = {"runtimes/linux-x64/native/libLibTorchSharp.so": HOST / "libLibTorchSharp.so"}
    publish("TorchSharp", "0.101.4", {"lib/net6.0/TorchSharp.dll": old / "TorchSharp.dll", **native})
    publish("TorchSharp", "0.107.0", {"lib/net8.0/TorchSharp.dll": HOST / "TorchSharp.dll", **native})
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("builds")))
        yield folder


def test_a_project_for_windows_runs_on_the_version_that_it_names(solution):
    report = sharpcheck.compare(solution / "App", capture="separate", timeout=300)

    assert (report.output, [each.code for each in report.errors]) == ("0.101.4.0", [Code.GRAD_DEVICE]), str(report)
    assert [each.message for each in report.repairs] == [
        "took libtorch 2.10.0 for this system, in place of TorchSharp-cuda-windows"
    ]
    assert "TorchSharp 0.101.4 on libtorch 2.10.0, compared with PyTorch 2.10.0" in str(report).splitlines()[-2]


def test_an_upgrade_recompiles_the_references_too_and_writes_nothing_there(solution):
    report = sharpcheck.compare(solution / "App", torchsharp="0.107.0", timeout=300)

    assert (report.verdict, report.output) == (Verdict.AGREES, "0.107.0.0"), str(report)
    written = {path.relative_to(solution).as_posix() for name in ("App", "Lib") for path in (solution / name).iterdir()}
    assert written <= FILES.keys()


def test_code_that_does_not_compile_on_a_version_is_refused_with_that_version(solution, monkeypatch):
    monkeypatch.chdir(solution)
    (solution / "a.cs").write_text("TorchSharp.torch.no_such_member();")
    report = sharpcheck.compare("a.cs", torchsharp="0.101.4")

    assert report.verdict is Verdict.REFUSED
    assert [each.code for each in report.problems] == ["CS0117"]
    assert report.problems[0].message.startswith("with TorchSharp 0.101.4: ")
