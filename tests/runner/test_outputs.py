"""No option writes over what the user still needs, and a run that is stopped leaves nothing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sharpcheck
from sharpcheck import NoticeKind, ProgramReport, Verdict, cli
from sharpcheck.cli.printing import Printer
from sharpcheck.model.options import Options
from sharpcheck.report.formats import FORMATS
from sharpcheck.runner import outputs
from sharpcheck.runner.worker import limits
from sharpcheck.system import atomic, interruption
from support import forging

FILES = {
    "a.cs": 'TorchSharp.torch.ones(File.ReadAllText("sizes.txt").Length);',
    "post.txt": "TorchSharp.torch.ones(1);",
    "a.py": "import helper",
    "helper.py": "",
    "App/App.csproj": "<Project />",
    "App/Model.cs": "class Model { }",
    "App/settings.json": "{}",
    "lib.dll": "MZ",
    "sizes.txt": "3",
    "weights.bin": "123",
    "empty.txt": "",
    "baseline.json": '{"sharpcheck_baseline": 1, "programs": {}}',
}


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("App").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    shutil.copy(forging.EVERYTHING, "trace.json")
    Path("link.json").symlink_to("App/Model.cs")
    Path("here").symlink_to(".")
    os.link("post.txt", "same.txt")


@pytest.mark.parametrize(
    "line",
    [
        "compare a.cs --output a.cs",
        "run a.cs post.txt --output App/../here/post.txt",
        "compare post.txt --output same.txt",
        "compare a.cs --against a.py --output a.py",
        "compare a.cs --against a.py --output helper.py",
        "compare a.cs --against a.py --trace helper.py",
        "compare a.cs --trace helper.py",
        "compare App --output App/Model.cs",
        "compare App --output App/settings.json",
        "compare a.cs --output link.json",
        "compare a.cs --reference lib.dll --output lib.dll",
        "compare a.cs --output sizes.txt",
        "compare a.cs --output weights.bin",
        "compare a.cs --output empty.txt -- empty.txt",
        "compare a.cs --output baseline.json",
        "compare a.cs --output trace.json",
        "replay trace.json --output trace.json",
        "compare a.cs --trace new --output here/new",
        "compare a.cs --trace new --baseline new --update-baseline",
        "replay trace.json --output new --baseline new --update-baseline",
        "compare a.cs --baseline post.txt --update-baseline",
        "repro a.cs --output App",
    ],
)
def test_it_is_refused_before_anything_runs(folder, capfd, line):
    before = contents()

    assert cli.main(line.split()) == 2
    said = capfd.readouterr()
    assert (said.out, said.err.startswith("sharpcheck: error: "), contents()) == ("", True, before)


def test_the_api_refuses_too(folder):
    with pytest.raises(sharpcheck.UsageError, match="is also the baseline"):
        sharpcheck.compare("a.cs", trace="new", baseline="./new", update_baseline=True)


@pytest.mark.parametrize("form", ["text", *FORMATS])
@pytest.mark.parametrize("test", [None, "Suite.Test"])
def test_a_report_replaces_an_earlier_one_of_any_name(folder, form, test):
    for verdict in (Verdict.DIFFERS, Verdict.AGREES):
        printer = Printer(form, "out")
        printer.protect(["App"], Options())
        printer.show([ProgramReport("a.cs", verdict, test=test)])

    assert "differs" not in Path("out").read_text().rpartition("</style>")[2]


def test_a_file_with_a_reports_name_that_the_program_does_not_use_is_replaced(folder):
    assert outputs.require_harmless(["post.txt"], Options(), "sizes.txt") is None


def test_a_file_that_the_program_saves_meanwhile_is_kept(folder, write, capfd):
    program = write('ones(1); File.WriteAllText("model.bin", "weights");')
    for option in ("--output", "--trace"):
        assert cli.main(["compare", str(program), option, "model.bin"]) == 2
        assert Path("model.bin").read_text() == "weights"
        Path("model.bin").unlink()


def test_an_interrupted_run_keeps_the_earlier_trace(folder, compare, monkeypatch):
    def interrupt_after_a_call(self, processes, progress):
        if progress[0].calls.compared:
            interruption.request(interruption.BY_USER)
        return interruption.reason()

    monkeypatch.setattr(limits.Limits, "broken_by", interrupt_after_a_call)
    try:
        report = compare("while (true) ones(1).Dispose();", trace="trace.json")
    finally:
        interruption.withdraw(interruption.BY_USER)

    assert [each.kind for each in report.notices] == [NoticeKind.TRACE_KEPT]
    assert Path("trace.json").read_bytes() == forging.EVERYTHING.read_bytes()


WRITER = """
import pathlib, sys
from sharpcheck.system import atomic, scratch
scratch.root()
with atomic.replacing(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("next_run_is_elsewhere", [False, True])
def test_the_next_run_removes_what_a_killed_one_left_and_nothing_else(tmp_path, next_run_is_elsewhere):
    for name in ("tmp/sharpcheck-mine", "out/.sharpcheck-mine"):
        (tmp_path / name).mkdir(parents=True)
    environment = os.environ | {"TMPDIR": str(tmp_path / "tmp")}

    def next_run():
        if next_run_is_elsewhere:
            script = "from sharpcheck.system import scratch; scratch.root()"
            subprocess.run([sys.executable, "-c", script], env=environment, check=True)
        else:
            atomic.write(tmp_path / "out" / "other", b"")
        return len(list(tmp_path.glob("out/.sharpcheck-*")))

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / "out" / "a"], env=environment, **pipes) as writer:
        writer.stdout.readline()
        assert next_run() == 2
        writer.kill()

    assert next_run() == 1
    assert (tmp_path / "out/.sharpcheck-mine").exists()
    assert not next_run_is_elsewhere or [each.name for each in (tmp_path / "tmp").iterdir()] == ["sharpcheck-mine"]
