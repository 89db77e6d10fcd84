"""Users' text cannot act as a command of a CI service, and no native stack reaches the log."""

import html
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sharpcheck
from sharpcheck import cli
from sharpcheck.report import escaping
from sharpcheck.report.formats import json_form, junit, sarif
from sharpcheck.runner.worker.native_stacks import StackFilter

COMMAND = re.compile(r"(?:^|[\r\n])\s*::|##(?:vso|teamcity)?\[")
MARKS = "\n  ::error::a\r::warning file=b::c ##vso[task.complete] ##[error] ##teamcity[buildProblem]"
PIECES = st.lists(st.sampled_from([":", "::", "#", "##", "vso", "[", "teamcity", " ", "\n", "\r", "error"]))


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(PIECES)
def test_output_holds_no_command_however_it_is_cut(pieces):
    output = escaping.Output()
    shown = "".join(map(output.escaped, pieces))

    assert not COMMAND.search(shown)
    assert shown.replace("\\x3a", ":").replace("\\x5b", "[") == "".join(pieces)


@pytest.mark.parametrize("text", ["x[:, ::-1] + y[::2]", "at::native::matmul", "global::System.Math", "## A [b]"])
def test_ordinary_code_stays_as_it_is(text):
    assert escaping.printable(text) == text


def test_a_name_a_line_an_exception_and_output_are_text_in_every_form(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    literal, name = json.dumps(MARKS), "::error::##vso[x.cs"
    (tmp_path / name).write_text(
        f"var t = {literal}; TorchSharp.torch.ones(1); Console.Write(t); Console.Error.Write(t);throw new Exception(t);"
    )
    report = sharpcheck.compare(name, output="stdout")
    with pytest.raises(SystemExit):
        cli.main(["explain", "a", MARKS])
    page = sharpcheck.render_html(report)

    for text in (*capfd.readouterr(), str(report), page, *(it.render([report]) for it in (json_form, sarif, junit))):
        assert "teamcity" in text
        assert not COMMAND.search(text)
    assert json.loads(json_form.render([report]))["programs"][0]["problems"][0]["message"].endswith(MARKS.strip())
    assert "##teamcity[buildProblem]" in html.unescape(page)


def test_an_abort_shows_its_message_and_no_frames(write, capfd):
    program = write('Console.Error.Write("before\\n"); ones(2, 2).matmul(ones(2, 2, device: CUDA));')
    for run in (sharpcheck.compare, sharpcheck.run):
        report = run(program, output="stdout")
        errors = capfd.readouterr().err

        assert errors.startswith("before\n")
        assert "same device" in errors
        assert not re.search("frame #|Exception raised from", errors + str(report))


@pytest.mark.parametrize("size", [1, 7, 999])
def test_only_a_stack_is_dropped_however_it_is_cut(size):
    before, after = b"frame #1: of a video\n  what():  no\n", b"next\n\n50%\rfra"
    data = (
        before + b"Exception raised from f at a.cpp:7 (most recent call first):\nframe #0: g\nframe #1: h\n\n" + after
    )
    stacks = StackFilter()
    pieces = [*(data[at : at + size] for at in range(0, len(data), size)), b""]

    assert b"".join(map(stacks.passed, pieces)) == before + after
