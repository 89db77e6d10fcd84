import json
import os
import re
import subprocess
import sys
import tomllib

import pytest

from sharpcheck.capture.program.source import read_source
from sharpcheck.cli import main
from sharpcheck.runner.worker import probe
from support.paths import ROOT


def command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "sharpcheck", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_source_is_read_as_editors_save_it(tmp_path, encoding):
    path = tmp_path / "a.cs"
    path.write_bytes("// größe\r\n".encode(encoding))

    assert read_source(path) == "// größe\r\n"


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("missing.cs", None, "No such file"),
        ("notes.py", b"", "not a kind of file"),
        ("a.cs", b"ab\0\0\0", "Save it as UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused(tmp_path, capsys, name, content, words):
    if content is not None:
        (tmp_path / name).write_bytes(content)

    assert main(["compare", str(tmp_path / name), "--format", "json"]) == 2
    [program] = json.loads(capsys.readouterr().out)["programs"]
    assert program["verdict"] == "refused"
    assert words in program["message"]


@pytest.mark.parametrize(
    ("option", "words"),
    [("--devices=999", "from 0 to 64"), ("--timeout=0", "positive number"), ("--reference=no.dll", "no file no.dll")],
)
def test_a_wrong_option_is_refused(capsys, option, words):
    assert main(["compare", "a.cs", option]) == 2
    assert words in capsys.readouterr().err


def test_each_of_several_programs_gets_its_verdict_and_the_worst_is_the_exit_code(write):
    programs = [write("syntax error"), write("init.trunc_normal_(zeros(100), std: 0.02);")]
    done = command("compare", *programs, "--format", "json")

    assert [each["verdict"] for each in json.loads(done.stdout)["programs"]] == ["refused", "differs"]
    assert done.returncode == 1


def test_run_leaves_standard_output_to_the_program(write, tmp_path):
    program = write('Console.Write($"{ones(1).to(device(args[0])).device} {File.ReadAllText("data.txt")}");')
    (tmp_path / "data.txt").write_text("here")
    done = command("run", program.name, "--devices", "2", "--", "cuda:1", cwd=tmp_path)

    assert (done.returncode, done.stdout) == (0, "cuda:1 here")
    assert "ran (on 2 virtual GPUs)" in done.stderr


def test_the_doctor_is_content_with_no_gpu_and_no_xla():
    done = command("doctor")

    assert done.returncode == 0, done.stdout
    for words in (
        "Python",
        "PyTorch",
        ".NET",
        "0.107.0",
        "2.10.0 in Python, 2.10.0 wanted",
        "Shared         this capture works",
        "Separate       this capture works",
        "8 virtual GPUs",
        "torch_xla",
    ):
        assert words in done.stdout


def test_the_doctor_says_what_to_do_without_dotnet(tmp_path):
    done = command("doctor", env=os.environ | {"DOTNET_ROOT": str(tmp_path)})

    assert done.returncode == 4
    assert "WRONG  .NET" in done.stdout
    assert "point DOTNET_ROOT at it" in done.stdout


def test_doctor_knows_every_dependency():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]

    assert {re.split("[<>=]", each)[0] for each in declared} == {"torch", *probe.OTHER_PACKAGES}
