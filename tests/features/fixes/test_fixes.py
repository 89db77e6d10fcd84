"""`--torchsharp` given twice. The build with the bug is the released one, changed to leave grads behind in a move."""

import json
import os
import shutil

import pytest

import sharpcheck
from sharpcheck import Code, UsageError, Verdict
from sharpcheck.capture.bridge import files
from sharpcheck.capture.bridge.files import HOST
from sharpcheck.cli import main
from support.paths import ROOT

TESTS = ROOT / "tests"
pytestmark = pytest.mark.xdist_group("fixes")


@pytest.fixture(scope="module")
def buggy(tmp_path_factory):
    """Laid out as a checkout that has been built."""
    checkout = tmp_path_factory.mktemp("TorchSharp")
    (checkout / "src/TorchSharp").mkdir(parents=True)
    (checkout / "src/TorchSharp/TorchSharp.csproj").touch()
    output = checkout / "bin/AnyCPU.Debug/TorchSharp/net8.0"
    output.mkdir(parents=True)
    report = sharpcheck.run(
        TESTS / "programs/patch_torchsharp.cs",
        arguments=[str(HOST / "TorchSharp.dll"), str(output / "TorchSharp.dll"), "leave-grads"],
        references=[HOST / "Mono.Cecil.dll", HOST / "Mono.Cecil.Rocks.dll"],
        timeout=300,
    )
    assert report.verdict is Verdict.RAN, str(report)
    return checkout


def lines(findings):
    return [(each.code, each.line) for each in findings]


def test_fixed_remaining_and_new_findings_in_text_and_json(buggy, write, tmp_path, capsys):
    program = write("""
        init.xavier_normal_(empty(60, 60));
        var model = Linear(2, 1).to(CUDA);
        model.call(ones(1, 2).to(CUDA)).sum().backward();
        model.to(CPU);
        model.call(ones(1, 2)).sum().backward();
        init.xavier_normal_(empty(60, 60));
    """)
    builds = ["--torchsharp", str(buggy), "--torchsharp", "0.107.0"]

    assert main(["compare", str(program), *builds, "--format", "json", "--output", str(tmp_path / "report")]) == 1
    fix = json.loads((tmp_path / "report").read_text())["programs"][0]["fix"]
    found = {name: [each["line"] for each in fix[name]] for name in ("fixed", "new", "remaining", "unconfirmed")}
    assert found == {"fixed": [5], "new": [7], "remaining": [2], "unconfirmed": []}
    assert fix["new"][0]["notes"][-1] == "The first run never reached this line."
    assert (fix["builds"], fix["before"]["versions"]["torchsharp"]) == ([str(buggy), "0.107.0"], "0.101.4")
    text = capsys.readouterr().out
    assert f"{program}(5,9): fixed: error SC1002" in text
    assert "1 fixed, 1 new, 1 remaining, 0 unconfirmed" in text


def test_a_fix_that_leaves_nothing_agrees(buggy):
    report = sharpcheck.check_fix(TESTS / "cases/hop.cs", buggy, "0.107.0", timeout=300)

    assert (report.exit_code, report.fix.before.verdict) == (0, Verdict.DIFFERS)
    assert lines(report.fix.fixed) == lines(report.fix.before.findings)
    assert (Code.GRAD_DEVICE, 15) in lines(report.fix.fixed)


def test_what_the_second_run_does_not_reach_is_not_fixed(buggy, write):
    program = write("""
        var isOld = typeof(Tensor).Assembly.GetName().Version.Minor < 107;
        for (var turn = 0; turn < (isOld ? 3 : 2); turn++)
            init.xavier_normal_(turn == 2 ? empty(60, 60) : empty(0, 1));
        if (isOld) init.xavier_normal_(empty(60, 60));
    """)
    report = sharpcheck.check_fix(program, buggy, "0.107.0", timeout=300)

    assert (report.verdict, report.exit_code, report.fix.fixed) == (Verdict.UNCHECKED, 5, ())
    assert [each.notes[-1] for each in report.fix.unconfirmed if each.code is Code.STATE_VALUE] == [
        "The second run got there 2 of the 3 times needed to show it.",
        "The second run never reached this line.",
    ]


def test_a_program_that_the_first_build_refuses_is_not_compared(buggy, write):
    report = sharpcheck.check_fix(write("missing();"), buggy, "0.107.0")

    assert (report.verdict, report.fix) == (Verdict.REFUSED, None)
    assert f"on the first build, {buggy}" in report.message


@pytest.mark.parametrize("command", [["compare", "--torchsharp=a"], ["run"]])
def test_only_compare_takes_two_builds(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*command, "a.cs", "--torchsharp=b", "--torchsharp=c"])
    assert "before a fix, and after it" in capsys.readouterr().err


def test_a_checkouts_latest_build_is_used_with_its_own_libraries(buggy, tmp_path):
    shutil.copytree(buggy / "src", tmp_path / "src")
    with pytest.raises(UsageError, match="has not been built"):
        files.find_torchsharp(tmp_path)

    oldest_first = [
        "AnyCPU.Debug/TorchSharp/net8.0/TorchSharp.dll",
        "AnyCPU.Release/TorchSharp/net8.0/TorchSharp.dll",
        "AnyCPU.Release/TorchSharp/netstandard2.0/TorchSharp.dll",
        "AnyCPU.Release/TorchVision/net8.0/TorchVision.dll",
        "x64.Release/Native/libLibTorchSharp.so",
        "x64.Debug/Native/libLibTorchSharp.so",
    ]
    paths = [tmp_path / "bin" / name for name in oldest_first]
    for age, path in enumerate(paths):
        path.parent.mkdir(parents=True)
        path.touch()
        os.utime(path, (age, age))
    found = files.find_torchsharp(tmp_path)

    assert (found.assembly, found.native, files.companions(found)) == (paths[1], paths[4], [paths[3]])
