"""The caches of builds and of packages, when they are shared, damaged, read-only or full."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

PROJECT = (
    '<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup><OutputType>Exe</OutputType><UseAppHost>false</UseAppHost>'
    "<TargetFramework>net10.0</TargetFramework><RunAnalyzers>false</RunAnalyzers></PropertyGroup></Project>"
)
BUILD_AND_RUN = (
    "import pathlib, subprocess; from sharpcheck.capture.bridge import files;"
    "from sharpcheck.capture.program import project;"
    "subprocess.run([files.find_dotnet(), project.build(pathlib.Path('app/App.csproj'))], check=True)"
)
UNPACK = (
    "from sharpcheck.capture.program import packages;print(packages.unpack((('Lib', '1.0.0'),))[0].read_text(), end='')"
)
# Permissions bind root too, once it has given up this capability.
BOUND_BY_PERMISSIONS = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
ON_A_SMALL_DISK = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=32k none "$XDG_CACHE_HOME" && exec "$@"', "-"]


class App:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        self.cache.mkdir()
        (folder / "app").mkdir()
        (folder / "app/App.csproj").write_text(PROJECT)
        self.says("right")

    def says(self, word):
        (self.folder / "app/Program.cs").write_text(f'System.Console.Write("{word}");')

    def start(self, wrapper=(), command=(sys.executable, "-c", BUILD_AND_RUN)):
        environment = os.environ | {"XDG_CACHE_HOME": str(self.cache)}
        return subprocess.Popen([*wrapper, *command], cwd=self.folder, env=environment, stdout=subprocess.PIPE)

    def output(self, wrapper=(), script=BUILD_AND_RUN):
        if wrapper and not (shutil.which(wrapper[0]) and self.start(wrapper, ["true"]).wait() == 0):
            pytest.skip(f"{wrapper[0]} cannot be used here")
        return self.start(wrapper, [sys.executable, "-c", script]).communicate(timeout=300)[0]


@pytest.fixture
def app(tmp_path):
    return App(tmp_path)


def test_a_cache_that_is_shared_then_damaged_then_read_only(app):
    together = [app.start(), app.start()]
    assert [each.communicate(timeout=300)[0] for each in together] == [b"right", b"right"]

    [output] = app.cache.glob("sharpcheck/builds/*/tree/*/app/bin/App/*")
    (output / "saved-by-the-program").write_text("kept")
    for assembly in app.cache.rglob("App.dll"):
        status = assembly.stat()
        assembly.write_bytes(assembly.read_bytes().replace("right".encode("utf-16le"), "wrong".encode("utf-16le")))
        os.utime(assembly, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert app.start(["dotnet"], [output / "App.dll"]).communicate()[0] == b"wrong"
    assert app.output() == b"right"
    assert (output / "saved-by-the-program").read_text() == "kept"

    app.says("newer")
    inside = [folder for folder, _, _ in output.parents[2].walk()]
    for folder in inside:
        folder.chmod(0o555)
    try:
        assert app.output(BOUND_BY_PERMISSIONS) == b"newer"
    finally:
        for folder in inside:
            folder.chmod(0o755)
    assert app.start(["dotnet"], [output / "App.dll"]).communicate()[0] == b"right"


def test_a_disk_that_fills_during_the_build(app):
    assert app.output(ON_A_SMALL_DISK) == b"right"


def test_packages_that_are_shared_and_then_on_a_full_disk(app):
    (app.folder / "nuget.config").write_text(
        '<configuration><config><add key="globalPackagesFolder" value="cache" /></config>'
        '<packageSources><clear /><add key="mine" value="app" /></packageSources></configuration>'
    )
    content = b"larger than the disk " * 2000
    with zipfile.ZipFile(app.folder / "app/Lib.1.0.0.nupkg", "w") as package:
        about = "<id>Lib</id><version>1.0.0</version><authors>a</authors><description>d</description>"
        package.writestr("Lib.nuspec", f"<package><metadata>{about}</metadata></package>")
        package.writestr("lib/net8.0/Lib.dll", content)

    together = [app.start(command=[sys.executable, "-c", UNPACK]) for _ in range(2)]
    assert [each.communicate(timeout=300)[0] for each in together] == [content, content]
    assert (app.cache / "lib/1.0.0/lib.1.0.0.nupkg").is_file()
    assert app.output(ON_A_SMALL_DISK, UNPACK) == content
