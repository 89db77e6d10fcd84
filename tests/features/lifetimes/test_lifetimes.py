import re
from pathlib import Path

import pytest

import sharpcheck
from sharpcheck import Code
from sharpcheck.model.lifetimes import size_text

PROGRAMS = Path(__file__).with_name("programs")
KIB, MIB = 1 << 10, 1 << 20
both_captures = pytest.mark.parametrize("capture", ["shared", "separate"])


def marks(name, pattern):
    lines = enumerate((PROGRAMS / name).read_text().splitlines(), 1)
    return {number: found for number, text in lines if (found := re.search(pattern, text))}


def line_of(word, number):
    (line,) = marks("disposals.cs", rf"(//|,) {word} {number}\b")
    return line


@both_captures
def test_a_use_after_disposal_names_three_lines_and_the_fix(capture):
    report = sharpcheck.compare(PROGRAMS / "disposals.cs", capture=capture)

    uses = marks("disposals.cs", r"// used (\d+) (\S+)")
    assert [(each.code, each.line) for each in report.findings] == [(Code.DISPOSED_TOO_SOON, line) for line in uses]
    for finding, (number, known) in zip(report.findings, (each.groups() for each in uses.values()), strict=True):
        assert finding.cause_line == line_of("disposed", number)
        assert f"at line {line_of('made', number)}, disposed by" in finding.notes[0]
        assert [each.id for each in finding.known] == [known]
    assert report.verdict == "differs"


@both_captures
def test_each_loop_that_leaks_gives_one_warning_which_a_trace_keeps(capture, tmp_path):
    report = sharpcheck.compare(PROGRAMS / "leaks.cs", capture=capture, trace=tmp_path / "leaks.trace")

    leaks = {line: size_text(int(found[1]) * KIB) for line, found in marks("leaks.cs", r"// leaks (\d+)").items()}
    assert sorted((each.line, each.torchsharp) for each in report.findings) == sorted(leaks.items())
    assert (report.verdict, {each.code for each in report.findings}) == ("agrees", {Code.KEPT_TOO_LONG})
    text = str(report)
    assert list(map(int, re.findall(r"the loop at line (\d+)", text))) == list(marks("leaks.cs", "// loop$"))
    for advice in (
        "frees them only when it ends",
        "when another replaces it",
        "when it is dropped",
        "no `await`",
        "Stop coll",
    ):
        assert text.count(advice) == 1
    replayed = sharpcheck.replay_trace(tmp_path / "leaks.trace")
    assert (replayed.findings, replayed.memory) == (report.findings, report.memory)


@both_captures
def test_what_is_kept_on_purpose_or_freed_gives_no_warning_and_the_program_is_not_disturbed(capture):
    report = sharpcheck.compare(PROGRAMS / "tidy.cs", capture=capture)

    assert (report.verdict, report.findings) == ("agrees", ())
    assert report.output == sharpcheck.run(PROGRAMS / "tidy.cs", capture=capture).output


SCORING = """
    var scorer = Linear(64, 1024).to(CUDA);
    using var frozen = no_grad();
    for (var request = 0; request < 50; request++)
    {
        using var features = rand(256, 64, device: CUDA);
        var scores = scorer.call(features); COLLECT
    }"""


def test_the_result_does_not_depend_on_the_collector(compare):
    unseen = 'typeof(GC).GetMethod("Collect", []).Invoke(null, null); GC.WaitForPendingFinalizers();'
    calm, collected = (compare(SCORING.replace("COLLECT", each)) for each in ("", unseen))

    for report in (calm, collected):
        (finding,) = report.findings
        assert finding.message == "line 7 leaves 1 MiB on cuda:0 in each round, 50 MiB so far; PyTorch would hold 1 MiB"
        gpu = next(each for each in report.memory if each.device == "cuda:0")
        model, features = 65 * 1024 * 4, 256 * 64 * 4
        assert (gpu.peak, gpu.pytorch_peak) == (50 * MIB + model + features, MIB + model + features)
        assert [(each.line, each.bytes) for each in gpu.lines] == [(7, 50 * MIB), (2, model), (6, features)]
    assert "Memory on cuda:0: 50.3 MiB at the peak; PyTorch would need 1.32 MiB." in str(calm)
    assert "Memory on cuda:0, in MiB" in sharpcheck.render_html(calm)


def test_the_course_follows_the_steps_of_a_run_that_is_stopped(compare):
    report = compare(
        """
        var model = Linear(256, 256);
        var optimizer = optim.SGD(model.parameters(), 0.1);
        while (true)
        {
            var output = model.call(ones(256, 256));
            model.zero_grad(); output.sum().backward(); optimizer.step();
        }""",
        steps=20,
    )

    (course,) = (each.course for each in report.memory)
    assert [each.step for each in course] == list(range(1, 21))
    assert course[9].torchsharp - course[4].torchsharp == pytest.approx(5 * 512 * KIB, rel=0.01)
    # The weights and their grads, an input and an output.
    assert course[9].pytorch == course[4].pytorch == pytest.approx(4 * 256 * KIB, rel=0.01)
    assert [(each.code, each.line) for each in report.findings] == [(Code.KEPT_TOO_LONG, 6)]


@both_captures
def test_a_gpu_runs_out_as_a_card_of_its_size_would(capture):
    leaks, keeps, scoped = (
        sharpcheck.compare(PROGRAMS / "exhaustion.cs", arguments=[each], capture=capture, gpu_memory=16 * MIB)
        for each in ("leaks", "keeps", "scoped")
    )

    held = "The memory was held by line 9 (15 MiB), line 5 (1 MiB)."
    assert leaks.output.split() == keeps.output.split() == list(map(str, range(15)))
    assert (leaks.verdict, [(each.code, each.notes[0]) for each in leaks.errors]) == ("differs", [("SC1061", held)])
    assert (keeps.verdict, keeps.findings, keeps.problems[0].notes[0]) == ("failed", (), held)
    assert (scoped.verdict, scoped.findings) == ("agrees", ())


def test_a_small_leak_fails_only_a_run_that_asks_for_it(compare):
    program = "\nfor (var round = 0; round < 8; round++) ones(2);"

    assert compare(program).findings == ()
    report = compare(program, fail_on_leaks=True)
    assert (report.verdict, [(each.code, each.line) for each in report.findings]) == ("differs", [("SC2060", 2)])
