"""`#r "nuget: ..."`, against a feed and a cache in a temporary folder."""

import zipfile

import pytest

import sharpcheck
from sharpcheck import UsageError
from sharpcheck.capture.bridge.files import HOST
from sharpcheck.capture.program import packages, toolchain
from support.feeds import feed_in

CECIL = {"lib/netstandard2.0/Mono.Cecil.dll": HOST / "Mono.Cecil.dll"}
USE = 'Console.Write(new Mono.Cecil.AssemblyNameReference("a", null).Name);'


@pytest.fixture
def feed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return feed_in(tmp_path)


def unpacked(*wanted):
    packages._unpack.cache_clear()
    return [path.read_bytes() for path in packages.unpack(wanted)]


def test_managed_packages_come_with_their_dependencies_and_no_libtorch(feed, tmp_path):
    native = ["libtorch-rocm-9", "TorchSharp-cpu", "TorchSharp-cuda-linux"]
    for name in native:
        feed(name, "1.0.0")
    feed("Top", "1.0.0")
    feed("Top", "2.0.0", needs=["Middle", "TorchSharp", *native])
    feed("Middle", "1.0.0", CECIL, needs=native)
    (tmp_path / "a.cs").write_text(f"#:package Top\n#:package libtorch-rocm-9@1.0.0\n{USE}")
    report = sharpcheck.run(tmp_path / "a.cs", timeout=300)

    assert report.output == "a", str(report)
    assert sorted(path.name for path in (tmp_path / "cache").iterdir()) == ["middle", "top"]


def test_a_package_that_is_not_there_is_refused_at_its_line(feed, refusal):
    feed("Top", "1.0.0", needs=["Gone"])
    [problem] = refusal('#r "nuget: TorchSharp-cpu"\n#r "nuget: Top"\nones(1);', ".csx")

    assert problem.line == 2
    assert "Gone 1.0.0, which Top needs, is in none of NuGet's sources (mine)" in problem.message


def test_the_cache_serves_without_the_feed_and_never_when_it_is_damaged(feed, tmp_path):
    feed("Lib", "1.0.0", CECIL)
    right = [(HOST / "Mono.Cecil.dll").read_bytes()]
    assert unpacked(("Lib", "1.0.0")) == right

    (tmp_path / "feed").rename(tmp_path / "away")
    assert unpacked(("Lib", "1.0.0")) == right

    with zipfile.ZipFile(tmp_path / "cache/lib/1.0.0/lib.1.0.0.nupkg", "a") as package:
        package.writestr("lib/net8.0/Mono.Cecil.dll", "wrong")
    with pytest.raises(UsageError, match=r"Lib 1\.0\.0"):
        unpacked(("Lib", "1.0.0"))
    (tmp_path / "away").rename(tmp_path / "feed")
    assert unpacked(("Lib", "1.0.0")) == right


def test_a_cache_that_cannot_be_written_is_done_without(feed, tmp_path):
    feed("Lib", "1.0.0", CECIL)
    (tmp_path / "cache").write_text("in the way")

    assert unpacked(("Lib", None)) == [(HOST / "Mono.Cecil.dll").read_bytes()]


def test_a_version_of_torchsharp_is_fetched_for_the_option_and_for_a_pin(feed, build):
    feed("TorchSharp", "0.108.0", {"lib/net8.0/TorchSharp.dll": HOST / "TorchSharp.dll"}, needs=["libtorch-cpu"])
    fetched = toolchain.find("0.108.0").assembly
    pinned = '#r "nuget: TorchSharp-cpu, 0.108.0"\nones(1);'

    assert fetched.parent != HOST
    assert build(pinned, ".csx").built.torchsharp.assembly == fetched
    overruled = build(pinned, ".csx", torchsharp="0.107.0")
    assert overruled.built.torchsharp.assembly.parent == HOST
    assert "--torchsharp decides" in overruled.repairs
    assert "0.107.0 in place of 0.109.0: the package" in build(pinned.replace("108", "109"), ".csx").repairs


@pytest.mark.parametrize(("version", "words"), [("0.109.0", "none of NuGet's sources"), ("0.99.6", "older than 0.100")])
def test_a_version_that_cannot_be_used_is_never_replaced_for_the_option(feed, version, words):
    with pytest.raises(UsageError, match=words):
        sharpcheck.compare("any.cs", torchsharp=version)


def test_a_test_gets_its_assert(build):
    result = build("[Fact]\npublic void Sum() { Assert.Equal(2, ones(2).sum().item<float>()); }")

    assert "2: added the package xunit.assert" in result.repairs
    assert "using Xunit;" in result.code
