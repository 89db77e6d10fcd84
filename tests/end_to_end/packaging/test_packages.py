"""The packages, built from a copy of the checkout and used as a user would. They share one build, so one file."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from email.parser import Parser
from functools import partial
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import sharpcheck
from support.paths import ROOT

pytestmark = pytest.mark.xdist_group("packages")

IGNORED = shutil.ignore_patterns("_built", "__pycache__", "*.egg-info", "bin", "obj", ".pixi")
USERS_ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "PIXI"))}


def run(*command, cwd, exit_code=0, **variables):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=USERS_ENVIRONMENT | variables, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == exit_code, done.stdout + done.stderr
    return done.stdout + (done.stderr if command[0] == "dotnet" else "")


def copy_sources(folder):
    for name in "python", "dotnet", "scripts":
        shutil.copytree(ROOT / name, folder / name, ignore=IGNORED)
    for file in ROOT.iterdir():
        if file.is_file() and not file.name.startswith("."):
            shutil.copy(file, folder)
    return folder


def install(requirement, folder):
    run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", "venv", cwd=folder)
    pip = [folder / "venv/bin/python", "-m", "pip", "install", "--no-index", "--no-cache-dir"]
    run(*pip, "--no-deps", "--no-build-isolation", requirement, cwd=folder)
    return folder / "venv"


def check_the_main_job(venv, folder):
    shutil.copytree(ROOT / "samples/stale-grads", folder, dirs_exist_ok=True)
    assert run(venv / "bin/python", "-c", "import sharpcheck as s; print(s.__file__)", cwd=folder).startswith(str(venv))
    command = [venv / "bin/sharpcheck", "compare", "broken.cs", "fixed.cs", "--format", "json"]
    broken, fixed = json.loads(run(*command, cwd=folder, exit_code=1))["programs"]
    assert (broken["findings"][0]["code"], broken["findings"][0]["line"]) == ("SC1002", 13)
    assert fixed["verdict"] == "agrees"


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The checkout that it was built from is gone."""
    checkout, folder = copy_sources(tmp_path_factory.mktemp("checkout")), tmp_path_factory.mktemp("dist")
    built = "python/sharpcheck/_built"
    shutil.copytree(ROOT / built, checkout / built, ignore=shutil.ignore_patterns("host"))
    run(sys.executable, "scripts/package.py", folder, cwd=checkout)
    shutil.rmtree(checkout)
    return folder


@pytest.fixture(scope="module")
def wheel(dist):
    return dist / f"sharpcheck-{sharpcheck.__version__}-cp312-abi3-manylinux_2_35_x86_64.whl"


@pytest.fixture(scope="module")
def pure_wheel(dist):
    return dist / f"sharpcheck-{sharpcheck.__version__}-py3-none-any.whl"


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("installed"))


def test_the_wheel_does_the_main_job(venv, tmp_path):
    check_the_main_job(venv, tmp_path)


def test_the_pure_wheel_finds_a_difference_and_says_that_it_has_no_gpus(pure_wheel, tmp_path):
    command = [install(pure_wheel, tmp_path) / "bin/sharpcheck", "compare", "--format", "json"]
    programs = [ROOT / "samples/zero-grad/broken.cs", ROOT / "samples/stale-grads/broken.cs"]
    spawning = USERS_ENVIRONMENT | {"SHARPCHECK_START": "spawn"}
    done = subprocess.run([*command, *programs], cwd=tmp_path, env=spawning, capture_output=True, timeout=300)
    on_cpu, on_gpus = json.loads(done.stdout)["programs"]

    assert (on_cpu["capture"], on_cpu["verdict"]) == ("separate", "differs")
    assert "SC1010" in [each["code"] for each in on_cpu["findings"]]
    assert on_gpus["verdict"] == "failed" and "Virtual GPUs need sharpcheck's Linux wheel" in json.dumps(on_gpus)


def test_only_the_linux_wheel_has_native_code_and_needs_pythonnet(wheel, pure_wheel):
    def native_parts(path):
        with zipfile.ZipFile(path) as archive:
            libraries = [name for name in archive.namelist() if re.search(r"\.(so|dylib)$|/runtimes/", name)]
            metadata = archive.read(f"sharpcheck-{sharpcheck.__version__}.dist-info/METADATA").decode()
        return bool(libraries), bool(re.search(r"^Requires-Dist: pythonnet[^;\n]*$", metadata, re.MULTILINE))

    assert (native_parts(wheel), native_parts(pure_wheel)) == ((True, True), (False, False))


def test_an_install_from_git_does_the_main_job(tmp_path):
    (repository := tmp_path / "repository").mkdir()
    copy_sources(repository)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in ["init"], ["add", "."], ["commit", "-m", "Copy"]:
        run(*git, *arguments, cwd=repository)
    venv = install(f"git+{repository.as_uri()}", tmp_path)
    shutil.rmtree(repository)
    check_the_main_job(venv, tmp_path / "work")


def test_no_file_names_a_folder_of_the_build(dist, wheel, pure_wheel, tmp_path_factory):
    folders = [str(tmp_path_factory.getbasetemp()), sys.base_prefix + "/", f"{ROOT}/", f"{Path.home()}/.nuget"]
    marks = [folder.encode(encoding) for folder in folders for encoding in ("utf-8", "utf-16-le")]
    for package in wheel, pure_wheel, *dist.glob("*.nupkg"):
        with zipfile.ZipFile(package) as archive:
            contents = {name: archive.read(name) for name in archive.namelist()}
        assert [(name, mark) for name, content in contents.items() for mark in marks if mark in content] == []


def test_the_libraries_need_no_more_than_the_wheels_tag_promises(venv):
    libraries = list(venv.glob("lib/*/site-packages/sharpcheck/_built/*.so"))
    assert len({library.name for library in libraries}) == 3
    older = list(venv.glob("lib/*/site-packages/sharpcheck/_built/older/*/*.so"))
    assert {each.parent.name for each in older} == {each.name for each in ROOT.glob("python/sharpcheck/_built/older/*")}
    newest = {"GLIBC": (2, 35), "GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13)}
    for library in libraries + older:
        header = run("readelf", "--dynamic", "--version-info", library, cwd=venv)
        assert "RPATH" not in header and "RUNPATH" not in header
        versions = re.findall(r"Name: (GLIBC|GLIBCXX|CXXABI)_([\d.]+)", header)
        assert versions and all(tuple(map(int, number.split("."))) <= newest[name] for name, number in versions)


def test_the_wheel_is_complete_and_its_extra_can_be_met(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        metadata = Parser().parsestr(archive.read(f"sharpcheck-{sharpcheck.__version__}.dist-info/METADATA").decode())
    sources = [path for path in (ROOT / "python/sharpcheck").rglob("*") if not {"_built", "native"} & set(path.parts)]
    needed = {str(path.relative_to(ROOT / "python")) for path in sources if path.is_file() and path.suffix != ".pyc"}
    assert "sharpcheck/py.typed" in needed and needed <= names
    assert "sharpcheck/system/devices/native/dtype_table.inc" in names
    assert not [name for name in names if Path(name).match("libtorch*.so*")]

    def admits(torch, extra):
        requirements = [Requirement(text) for text in metadata.get_all("Requires-Dist")]
        wanted = [each for each in requirements if not each.marker or each.marker.evaluate({"extra": extra})]
        return all(torch in each.specifier for each in wanted if each.name == "torch")

    assert admits("2.10.0+cpu", "") and admits("2.14.1", "") and not admits("2.8.0", "")
    assert admits("2.9.0", "xla") and not admits("2.10.0", "xla")


@pytest.fixture(scope="module")
def consumer(dist, venv, tmp_path_factory):
    """A new xunit project, built, which has only the packages to go on."""
    folder = tmp_path_factory.mktemp("consumer")
    shutil.copytree(Path(__file__).with_name("consumer"), folder, dirs_exist_ok=True)
    # NuGet would go on using a SharpCheck of this version that it has once cached.
    cache = os.environ.get("NUGET_PACKAGES", Path.home() / ".nuget/packages")
    (packages := folder / "obj/packages").mkdir(parents=True)
    for cached in Path(cache).iterdir():
        if cached.name != "sharpcheck":
            (packages / cached.name).symlink_to(cached)
    settings = [f"-p:RestoreAdditionalProjectSources={dist}", f"-p:SharpCheckVersion={sharpcheck.__version__}"]
    run("dotnet", "build", *settings, "--packages", packages, "-o", "bin", "--disable-build-servers", cwd=folder)
    return folder


def test_a_new_xunit_project_passes_one_test_and_catches_one_difference(consumer, venv):
    command = ["dotnet", "test", "bin/Consumer.dll", "--filter", "Parity"]
    output = run(*command, cwd=consumer, exit_code=1, VIRTUAL_ENV=str(venv))

    assert re.search(r"Failed:\s+1, Passed:\s+1, Skipped:\s+0", output), output
    assert re.search(rf"DifferenceException : {consumer}/Tests.cs\(19,\d+\): error SC1003", output), output


def test_the_tool_sets_up_what_a_failing_test_asks_for(dist, consumer, tmp_path):
    """The installer is a stand-in that downloads nothing, and makes a venv of this environment."""
    (tools := tmp_path / "tools").mkdir()
    installer, asked = tools / "micromamba", tmp_path / "asked"
    make = f'{sys.executable} -m venv --system-site-packages --without-pip "$4"'
    installer.write_text(f'#!/bin/sh\necho "$@" >> {asked}; [ -z "$OFFLINE" ] && {make}')
    installer.chmod(0o755)
    (tools / "dotnet").symlink_to(shutil.which("dotnet"))
    run("dotnet", "tool", "install", "SharpCheck.Record", "--tool-path", tools, "--source", dist, cwd=tmp_path)
    variables = {"PATH": str(tools), "SHARPCHECK_HOME": str(tmp_path / "home"), "CONDA_PREFIX": "", "VIRTUAL_ENV": ""}
    test = partial(
        run, "dotnet", "test", "bin/Consumer.dll", "--filter", "Parity", cwd=consumer, exit_code=1, **variables
    )
    tool = partial(run, tools / "sharpcheck-record", cwd=ROOT / "samples/stale-grads", **variables)

    tool("setup", exit_code=2, OFFLINE="1")
    assert re.search(r"downloads one into a private folder:\s+sharpcheck-record setup", test())
    tool("setup")
    tool("setup")

    first, second = asked.read_text().splitlines()
    assert first == second and {"pytorch-cpu=2.10.0", "msgspec>=0.19", "pythonnet<3.1,>=3.0.5"} <= set(first.split())
    assert re.search(r"Failed:\s+1, Passed:\s+1, Skipped:\s+0", test())
    assert "error SC1002" in tool("compare", "broken.cs", exit_code=1)


def test_a_project_with_a_newer_package_is_refused(consumer, tmp_path):
    manifest = shutil.copytree(consumer / "bin", tmp_path / "bin") / "Consumer.deps.json"
    manifest.write_text(manifest.read_text().replace(f'"SharpCheck/{sharpcheck.__version__}"', '"SharpCheck/99.0.0"'))

    [report] = sharpcheck.compare_tests(manifest.with_name("Consumer.dll"))

    assert report.exit_code == 2 and "references SharpCheck 99.0.0" in report.message


def test_workers_end_when_the_test_process_is_killed(consumer, venv, tmp_path):
    command = ["dotnet", "test", "bin/Consumer.dll", "--filter", "Killed"]
    (scratch := tmp_path / "scratch").mkdir()
    variables = {"SHARPCHECK_PYTHON": str(venv / "bin/python"), "TMPDIR": str(scratch)}
    assert "crashed" in run(*command, cwd=consumer, exit_code=1, **variables)

    def left():
        """Every process of the run has inherited its TMPDIR."""
        found = list(scratch.glob("sharpcheck-*"))
        for file in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                found += [file] if os.fsencode(scratch) in file.read_bytes() else []
        return found

    assert (scratch / "the body was running").exists()
    deadline = time.monotonic() + 30
    while left() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert left() == []
