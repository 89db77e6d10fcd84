"""Which capture a program gets, and which libtorch."""

import importlib.util
import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from sharpcheck import NoticeKind, UsageError
from sharpcheck.capture.bridge import files
from sharpcheck.capture.program import captures, toolchain
from sharpcheck.capture.program.built import Built
from sharpcheck.capture.program.dependencies import dependencies_of
from sharpcheck.model.options import Options
from support.feeds import feed_in

NATIVE = "runtimes/linux-x64/native"
PYTHONS = Path(torch.__file__).parent / "lib"
OLD = files.TorchSharpBuild("0.99.1", "1.13.0", "1.13.0.1")


@pytest.fixture
def choose(tmp_path):
    """For a program whose deps.json lists these packages, each with the native files that it holds."""
    installed = files.find_torchsharp(None)

    def chosen(version=None, packages=(), **options):
        targets = {name: {"native": {f"{NATIVE}/{each}": {} for each in held}} for name, held in dict(packages).items()}
        for name, assets in targets.items():
            for path in (tmp_path / "restored" / name / asset for asset in assets["native"]):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(name)
        libraries = {name: {"type": "package", "path": name} for name in targets}
        manifest = {"runtimeTarget": {"name": "net"}, "targets": {"net": targets}, "libraries": libraries}
        (tmp_path / "a.deps.json").write_text(json.dumps(manifest))
        caches = {"runtimeOptions": {"additionalProbingPaths": [str(tmp_path / "restored")]}}
        (tmp_path / "a.runtimeconfig.dev.json").write_text(json.dumps(caches))
        built = Built("a.dll", tmp_path, installed, version or toolchain.version_of(installed))
        return captures.chosen_for(built, Options(**options), tmp_path, dependencies_of(tmp_path / "a.dll").libtorch)

    return chosen


def test_the_capture_is_shared_where_it_can_be(choose):
    assert choose(packages={"libtorch-cpu-linux-x64/2.10.0": ["libtorch_cpu.so"]}).capture == "shared"

    separate = choose(capture="separate")
    assert (separate.capture, separate.libtorch[0].parent, separate.notices) == ("separate", PYTHONS, ())


def test_without_pythonnet_it_is_separate(choose, monkeypatch):
    monkeypatch.setitem(sys.modules, "pythonnet", None)
    assert importlib.util.find_spec("pythonnet") is None

    assert choose().capture == "separate"


def test_an_old_torchsharp_runs_on_its_own_libtorch_and_is_told_of_its_devices(choose, tmp_path):
    package = "libtorch-cpu-linux-x64/1.13.0.1"
    built = choose(OLD, {package: ["libtorch_cpu.so", "libtorch.so"]})

    assert (built.capture, built.repairs) == ("separate", ())
    assert {path.parent for path in built.libtorch} == {tmp_path / "restored" / package / NATIVE}
    assert [each.kind for each in built.notices] == [NoticeKind.REAL_DEVICES]
    assert choose(OLD, {package: ["libtorch_cpu.so"]}, devices="real").notices == ()


def test_a_shared_capture_that_cannot_work_is_refused_with_the_reason(choose):
    with pytest.raises(UsageError, match=r"--capture shared .* libtorch 1\.13\.0, and Python has 2\.10\.0"):
        choose(OLD, capture="shared")


@pytest.mark.skipif(torch.version.cuda is not None, reason="Python's torch would serve")
def test_real_gpus_get_the_programs_cuda_libtorch_in_one_folder(choose):
    parts = {
        "libtorch-cuda-12.8-linux-x64-part1/2.10.0": ["libtorch.so", "libtorch_cpu.so"],
        "libtorch-cuda-12.8-linux-x64-part2-primary/2.10.0": ["libtorch_cuda.so"],
        "libtorch-cuda-12.8-linux-x64-part2-fragment1/2.10.0": [],
    }
    assert choose(packages=parts).capture == "shared"

    built = choose(packages=parts, devices="real")
    held = {path.name: path.read_text() for path in built.libtorch[0].parent.iterdir()}
    assert (built.capture, held) == ("separate", {name: part for part, names in parts.items() for name in names})


@pytest.mark.parametrize(
    ("packages", "words"),
    [
        ({"libtorch-cpu-win-x64/2.10.0": []}, "no library for linux-x64 was found in libtorch-cpu-win-x64"),
        ({"libtorch-cpu-linux-x64/2.7.1": ["libtorch_cpu.so"]}, "is not built for libtorch-cpu-linux-x64 2.7.1"),
    ],
)
def test_a_libtorch_that_cannot_serve_is_replaced_with_a_repair(choose, packages, words):
    built = choose(packages=packages, capture="separate")

    assert built.libtorch[0].parent == PYTHONS
    assert [words in each.message for each in built.repairs] == [True]


def test_a_libtorch_that_is_nowhere_else_is_fetched_once(choose, tmp_path, capsys):
    feed_in(tmp_path)("libtorch-cpu-linux-x64", "1.13.0.1", {f"{NATIVE}/libtorch_cpu.so": "fetched"})
    assert choose(OLD).libtorch[0].read_text() == "fetched"
    assert "fetching libtorch-cpu-linux-x64 1.13.0.1" in capsys.readouterr().err

    assert choose(OLD).libtorch[0].read_text() == "fetched"
    assert capsys.readouterr().err == ""
    with pytest.raises(UsageError, match=r"1\.13\.0\.0 is in none of NuGet's sources \(mine\)"):
        choose(replace(OLD, libtorch_package="1.13.0.0"))
