"""Traces that were recorded on old versions of TorchSharp, each on its own libtorch."""

import pytest

import sharpcheck
from sharpcheck import Code, Verdict
from support.paths import ROOT

TRACES = ROOT / "tests/cases/traces/versions"


def replayed(program, version):
    report = sharpcheck.replay_trace(TRACES / f"{program}-{version}.trace")
    assert report.versions["torchsharp"] == version
    return report


@pytest.mark.parametrize(
    ("program", "version"), [("old-spellings", "0.100.7"), ("old-spellings", "0.101.4"), ("moved", "0.105.2")]
)
def test_a_right_program_agrees_in_every_call(program, version):
    report = replayed(program, version)

    assert (report.verdict, report.findings, report.unchecked) == (Verdict.AGREES, (), ()), str(report)
    assert report.calls.compared == report.calls.seen > 0


def test_grads_left_behind_are_found_at_the_move_and_the_fix_is_an_upgrade():
    report = replayed("moved", "0.101.4")

    first = report.errors[0]
    assert (report.verdict, first.code, first.line) == (Verdict.DIFFERS, Code.GRAD_DEVICE, 11)
    assert (first.torchsharp, first.pytorch) == ("cuda:0", "cuda:1")
    assert [known.id for known in first.known] == ["move-leaves-grads-behind"]
    assert "fixed in 0.101.5" in str(report)


def test_a_difference_that_was_never_fixed_is_explained_on_an_old_version_too():
    report = replayed("trained", "0.105.2")

    assert [(each.code, each.line, [known.id for known in each.known]) for each in report.findings] == [
        ("SC2002", 7, ["adamw-default-weight-decay"]),
        ("SC1010", 13, ["adamw-default-weight-decay"]),
    ]
