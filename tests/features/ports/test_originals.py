"""The original is the user's program, and may do or fail in anything."""

import re
from pathlib import Path

import psutil
import pytest

import sharpcheck
from sharpcheck.features.ports.in_port.observer import new_history
from sharpcheck.model.port import StepRecord

MAP = ["centre=mean"]


def test_an_original_that_throws(against):
    report = against(
        "autoencoder", None, {"    model.zero_grad()": "    assert _ < 2, 'no more'\n    model.zero_grad()"}, map=MAP
    )

    [problem] = report.problems
    assert (report.verdict, report.port.steps, Path(problem.file).name, problem.line) == (
        "failed",
        2,
        "original.py",
        24,
    )
    assert problem.message == "the original threw AssertionError: no more"


def test_an_original_that_crashes(against):
    report = against("autoencoder", None, {"model = ": "__import__('os').abort()\nmodel = "})

    assert report.verdict == "failed"
    assert "SIGABRT" in report.message


@pytest.mark.parametrize("left_out", ["optimizer.step()", ".backward()"])
def test_an_original_that_never_trains(against, left_out):
    port = {left_out: ""} if left_out == ".backward()" else None
    report = against("autoencoder", port, {left_out: ""}, map=MAP)

    assert report.verdict == "unchecked", str(report)
    assert report.message.startswith("The original never trains")


def test_an_accepted_difference_does_not_pass_the_steps_after_it(against):
    report = against("autoencoder", {"(0.5 * s).exp();": "s.exp(); // sharpcheck: accept SC1040"}, map=MAP)

    assert (report.verdict, [each.found.code for each in report.accepted]) == ("unchecked", ["SC1040"])


def test_an_unruly_original_disturbs_nothing_and_leaves_nothing(against, tmp_path, capfd):
    (tmp_path / "neighbour.py").write_text("EPOCHS = 1000\n")
    start = """import os, subprocess, sys, threading
    import neighbour
    print("noise"), print("noise", file=sys.stderr)
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", sys.argv[1]], start_new_session=True)
    os.chdir("/")
    torch.set_grad_enabled(False)
    threading.Thread(target=main).start()
    sys.exit(0)"""
    edits = {
        "    main()": f"    {start}",
        "range(2)": "range(neighbour.EPOCHS)",
        "Net().cuda()": "torch.compile(Net().cuda())",
    }
    report = against("classifier", None, edits, steps=3, arguments=[str(tmp_path / "processes")])

    assert (report.verdict, report.port.steps, report.stopped_after) == ("agrees", 3, 3), str(report)
    assert re.fullmatch(r"\d+\n", report.output)
    assert "noise" not in "".join(capfd.readouterr())
    commands = (each.info["cmdline"] or () for each in psutil.process_iter(["cmdline"]))
    assert not any(str(tmp_path / "processes") in each for each in commands)
    assert not (tmp_path / "__pycache__").exists()


def test_oracle_compare_takes_an_original(write):
    original = Path(__file__).parent / "programs" / "autoencoder.py"
    source = original.with_suffix(".cs").read_text().replace("(0.5 * s)", "s")
    body, model = source[source.index("var model") :].split("class ")
    program = f"""
        var options = new SharpCheck.OracleOptions {{ Against = @"{original}", Map = ["centre=mean"] }};
        try {{ SharpCheck.Oracle.Compare(() => {{ {body} }}, options); }}
        catch (SharpCheck.DifferenceException error)
        {{
            var found = error.Report.Findings.Single(each => each.IsError);
            Console.Write($"{{found.Code}} {{found.OriginalFile}} {{found.OriginalLine}} {{found.Fault}}");
        }}
        class {model}"""

    assert sharpcheck.run(write(program), timeout=180).output == f"SC1040 {original} 16 port"


@pytest.mark.parametrize(
    ("text", "options", "complaint"),
    [
        (None, {}, "cannot be read"),
        ("def broken(:", {}, "is not a Python script"),
        ("", {"map": ["a"]}, "takes PORT=ORIGINAL"),
        ("", {"map": ["a+b=c+d"]}, "takes PORT=ORIGINAL"),
        ("", {"ranks": 2}, "cannot be used with --ranks"),
        ("", {"against": None, "map": ["a=b"]}, "Name that file with --against"),
    ],
)
def test_wrong_options_say_what_to_change(tmp_path, text, options, complaint):
    original = tmp_path / "original.py"
    if text is not None:
        original.write_text(text)

    with pytest.raises(sharpcheck.UsageError, match=complaint):
        sharpcheck.compare("Port.cs", **{"against": original} | options)


def test_a_long_history_keeps_its_ends_and_its_peaks():
    history = new_history()
    for step in range(1, 10_001):
        history.add(StepRecord(step, 9.0 if step == 4321 else 1.0, 1.0, 0.5 if step == 777 else 0.0))

    steps = [record.step for record in history.records()]
    assert len(steps) <= 1002
    assert {1, 777, 4321, 10_000} <= set(steps)
