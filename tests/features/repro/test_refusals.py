from pathlib import Path

import pytest

import sharpcheck
from sharpcheck.cli import main
from support.paths import SAMPLES

DIFFERS = "clamp_min_(-ones(3), 0);"


@pytest.mark.parametrize("make", [Path.mkdir, Path.touch, lambda path: path.symlink_to("nowhere")])
def test_nothing_that_exists_is_written_over(write, tmp_path, capsys, make):
    make(tmp_path / "out")

    assert main(["repro", str(write(DIFFERS)), "--output", str(tmp_path / "out")]) == 2
    assert "exists already" in capsys.readouterr().err
    assert not list(tmp_path.rglob("issue.md"))


@pytest.mark.parametrize(
    ("body", "options", "words"),
    [
        ("ones(3).sum();", {}, "has no finding"),
        ("ones(3).nothing();", {}, "CS1061"),
        (DIFFERS, {"line": 9}, "no such finding. It has SC1008 on line 1"),
        (DIFFERS, {"code": "SC9"}, "not the code of a finding"),
        (DIFFERS, {"line": 0}, "1 or more"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(write, tmp_path, body, options, words):
    with pytest.raises(sharpcheck.UsageError, match=words):
        sharpcheck.reproduce(write(body), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_mistake_with_replicas_has_no_twin():
    with pytest.raises(sharpcheck.UsageError, match=r"SC1020 .* no PyTorch twin"):
        sharpcheck.reproduce(SAMPLES / "replica-init/broken.cs", code="SC1020")


def test_a_finding_that_needs_the_programs_own_override_fails_and_writes_nothing(tmp_path, capsys):
    assert main(["repro", str(SAMPLES / "stale-grads/broken.cs"), "--output", str(tmp_path / "out")]) == 3
    assert "could not be reproduced" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_finding_in_plumbing_cannot_be_written_down(write):
    with pytest.raises(sharpcheck.ReproductionError, match="no twin to write it from"):
        sharpcheck.reproduce(write("zeros(0, 3).data<float>().ToArray();"))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("ones(2, 2).matmul(ones(3, 2));", "ends the process before"),
        (
            """var (words, head) = (Embedding(5, 3), Linear(3, 5, hasBias: false));
            head.weight = words.weight;
            var model = Sequential(words, head);
            model.call(arange(4)).square().sum().backward();
            optim.SGD(model.parameters().ToList(), 0.1).step();""",
            "the finding at its cause.* SC2003 on line 5",
        ),
    ],
    ids=["abort", "outcome"],
)
def test_a_finding_that_no_return_of_a_call_shows_says_so(write, body, words):
    with pytest.raises(sharpcheck.ReproductionError, match=words):
        sharpcheck.reproduce(write(body))
