"""Replays on the real torch_xla, which needs an environment of its own. There, without the virtual GPUs, run:

pytest --confcutdir=tests/engine/placement tests/engine/placement/test_xla.py
"""

from importlib.util import find_spec

import pytest

import sharpcheck
from sharpcheck import Verdict
from support.forging import FOUND_IN, RECORDED

HAS_XLA = find_spec("torch_xla") is not None
needs_xla = pytest.mark.skipif(not HAS_XLA, reason="torch_xla is not installed")


def on_xla(name):
    return sharpcheck.replay_trace(RECORDED / f"{name}.trace", on="xla", timeout=600)


@pytest.mark.skipif(HAS_XLA, reason="torch_xla is installed")
def test_a_missing_torch_xla_is_named():
    report = on_xla("stale-grads")
    assert (report.verdict, "Install `sharpcheck[xla]`" in report.message) == (Verdict.BROKEN, True)


@needs_xla
@pytest.mark.parametrize("name", FOUND_IN)
def test_a_sample_has_its_findings_on_xla(name):
    report = on_xla(name)

    assert [(each.code, each.line) for each in report.findings] == FOUND_IN[name], str(report)
    assert (report.devices.kind, "torch_xla" in report.versions) == ("xla", True)
    assert report.calls.compared == report.calls.seen


@needs_xla
def test_a_grad_that_is_left_on_xla_is_named_and_does_not_abort_the_process():
    report = on_xla("stale-grads")

    assert (report.errors[0].torchsharp, report.errors[0].pytorch) == ("xla:0", "cpu")
    assert "the program threw" in report.message
