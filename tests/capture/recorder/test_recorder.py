"""sharpcheck-record, which writes traces in C#."""

import dataclasses
import json
import os
import signal
import subprocess
import zipfile
from functools import partial
from pathlib import Path

import pytest
import torch

import sharpcheck
from sharpcheck import Verdict
from sharpcheck.capture.trace.archive import Archive
from sharpcheck.capture.trace.decoding import read_records
from sharpcheck.model import events
from support.paths import CASES, ROOT

pytestmark = pytest.mark.xdist_group("recorder")

TOOL = ["dotnet", str(ROOT / "build/dotnet/bin/SharpCheck.Record/debug/SharpCheck.Record.dll")]
USINGS = "using TorchSharp; using static TorchSharp.torch;"


@pytest.fixture(scope="module", autouse=True)
def _built():
    build = ["dotnet", "build", "dotnet/SharpCheck.Record", "-v", "q", "--disable-build-servers"]
    subprocess.run(build, cwd=ROOT, check=True, timeout=600)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(*arguments, exit_code=0):
    done = subprocess.run([*TOOL, *map(str, arguments)], capture_output=True, text=True, timeout=600)
    assert done.returncode == exit_code, done.stderr
    assert not list(Path().glob(".sharpcheck*"))
    return done


def saved(body, name="program.cs"):
    Path(name).write_text(USINGS + body)
    return name


def plain(value, numbers=list):
    if isinstance(value, torch.Tensor):
        dense = value.dequantize() if value.is_quantized else value.to_dense() if value.is_sparse else value
        values = None if value.is_meta else numbers(dense.rename(None).resolve_conj().flatten().tolist())
        return value.dtype, value.layout, value.device, value.names, value.shape, value.is_inference(), values
    if dataclasses.is_dataclass(value):
        names = [each.name for each in dataclasses.fields(value) if each.name != "thread"]
        return type(value), {name: plain(getattr(value, name), numbers) for name in names}
    if isinstance(value, dict):
        return {key: plain(each, numbers) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [type(value), *(plain(each, numbers) for each in value)]
    return numbers([value]) if type(value) is float else repr(value)


def happenings(trace, numbers=list):
    """But for what depends on the collector, on findings, or on libtorch's archives."""
    with Archive(Path(trace)) as archive:
        for each in read_records(archive):
            if isinstance(each.event, events.Return) and (content := each.event.content) is not None:
                each.event.content = (content.name, content.size) if content.decoded is None else None
            if not isinstance(each.event, events.Freed | events.Stack):
                yield plain(each.event, numbers), each.state.modes


@pytest.mark.parametrize("case", ["traces/everything.cs", "plumbing.cs", "reflection.cs"])
def test_it_writes_the_events_that_python_writes(case):
    text = (CASES / case).read_text().replace('"cuda:1"', '"cpu"').replace("{Environment.ProcessId}", "")
    Path("program.cs").write_text(text.replace("CUDA", "CPU").replace("empty(16", "zeros(16"))
    live = sharpcheck.compare("program.cs", capture="separate", devices=0, trace="python.trace", timeout=300)

    done = record("program.cs", "--trace", "dotnet.trace", exit_code=3 if live.problems else 0)

    assert done.stdout == live.output
    # NuGet's libtorch and Python's round differently.
    near = partial(pytest.approx, rel=1e-4, abs=1e-6, nan_ok=True)
    ours, theirs = list(happenings("dotnet.trace")), list(happenings("python.trace", near))
    assert len(ours) == len(theirs) > 50
    for our, their in zip(ours, theirs, strict=True):
        # With no twin to ask, the recorder lists every leaf after a backward.
        our_leaves, their_leaves = (fields.pop("leaves", []) for (_, fields), _ in (our, their))
        assert our == their
        assert all(each in our_leaves for each in their_leaves)


@pytest.mark.parametrize(
    "update", ["optimizer.step();", "using (no_grad()) foreach (var p in model.parameters()) p.sub_(p.grad);"]
)
def test_it_stops_after_the_same_step(update):
    program = saved(f"""
        var model = nn.Linear(2, 2);
        var optimizer = optim.SGD(model.parameters(), 0.1);
        while (true) {{ model.zero_grad(); model.call(ones(2)).sum().backward(); {update} }}""")

    record(program, "--trace", "run.trace", "--steps", 3)

    live, replayed = sharpcheck.compare(program, steps=3), sharpcheck.replay_trace("run.trace")
    assert (replayed.verdict, replayed.stopped_after, replayed.calls) == (Verdict.AGREES, 3, live.calls)


def test_a_project_and_its_assembly_replay_with_their_lines_and_no_path_of_this_machine(tmp_path):
    (folder := Path("my model")).mkdir()
    (folder / "App.csproj").write_text("""<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup>
        <OutputType>Exe</OutputType><TargetFrameworks>net10.0</TargetFrameworks><ImplicitUsings>true</ImplicitUsings>
        </PropertyGroup><ItemGroup><PackageReference Include="TorchSharp" Version="0.107.0" /></ItemGroup></Project>""")
    saved(
        """
        nn.Linear(2, 2).save(Path.GetFullPath(args[0]));
        Wrong();
        static void Wrong() => erfinv(tensor(0.8f));""",
        folder / "Program.cs",
    )

    for program in folder, folder / "bin/Debug/net10.0/App.dll":
        record(program, "--trace", "run.trace", "--", "--weights.dat")

        [finding] = sharpcheck.replay_trace("run.trace").findings
        assert (finding.code, finding.file, finding.line) == ("SC1007", "my model/Program.cs", 4)
        assert [frame.line for frame in finding.stack] == [4, 3]
        with zipfile.ZipFile("run.trace") as archive:
            assert not [name for name in archive.namelist() if os.fsencode(tmp_path) in archive.read(name)]
            assert "erfinv" in json.loads(archive.read("trace.json"))["sources"]["my model/Program.cs"]


def test_a_leak_is_in_the_trace():
    record(saved("\nfor (var i = 0; i < 30; i++)\n    empty(1 << 16).zero_();"), "--trace", "run.trace")

    assert [(each.code, each.line) for each in sharpcheck.replay_trace("run.trace").findings] == [("SC2060", 3)]


def test_a_crash_is_saved_with_what_came_before():
    record(saved('\nerfinv(tensor(0.8f));\nones(1);\nEnvironment.FailFast("");'), "--trace", "run.trace", exit_code=3)

    report = sharpcheck.replay_trace("run.trace")
    assert [(each.code, each.line) for each in report.findings] == [("SC1007", 2)]
    assert [(each.line, each.message.startswith("the program crashed")) for each in report.problems] == [(3, True)]


def test_an_interrupted_run_is_saved_unless_that_would_cost_an_earlier_trace():
    program = saved('ones(1); Console.WriteLine("running"); Thread.Sleep(-1);')

    def interrupted():
        with subprocess.Popen([*TOOL, program, "--trace", "run.trace"], stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"running\n"
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 130
        return Path("run.trace").stat().st_mtime_ns

    assert interrupted() == interrupted()
    assert sharpcheck.replay_trace("run.trace").problems[0].message == "the run was interrupted."


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.cs --trace run.trace", "there is no file missing.cs"),
        ("program.cs --trace program.cs", "exists, and is not a trace"),
        ("program.cs --trace nowhere/run.trace", "does not exist"),
        ("program.cs --trace run.trace --steps 0", "--steps must be 1 or more"),
        ("program.cs --trace run.trace --stesp 2", "--stesp is no option"),
        ("program.cs", "--trace"),
        ("program.cs --trace run.trace", "program.cs(1,49): error CS0103"),
        ("latin.cs --trace run.trace", "latin.cs(2): this line has a byte that is not UTF-8"),
        ("compare program.cs", "Run `sharpcheck-record setup` once"),
    ],
)
def test_bad_input_is_refused_and_costs_nothing(arguments, message, monkeypatch, tmp_path):
    monkeypatch.setenv("SHARPCHECK_HOME", str(tmp_path / "home"))
    saved("unknown();")
    Path("latin.cs").write_bytes('// café\nConsole.WriteLine("é");'.encode("latin-1"))

    assert message in record(*arguments.split(), exit_code=2).stderr
    assert sorted(os.listdir()) == ["latin.cs", "program.cs"]  # noqa: PTH208
    assert Path("program.cs").read_text() == USINGS + "unknown();"
