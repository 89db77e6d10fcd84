"""Replays on the real torch_xla, which needs an environment of its own. There, without the virtual GPUs, run:

pytest --confcutdir=tests/traces tests/traces/test_xla.py
"""

from importlib.util import find_spec

import pytest

import sharpcheck
from sharpcheck import Verdict
from traces.forging import RECORDED

HAS_XLA = find_spec("torch_xla") is not None
needs_xla = pytest.mark.skipif(not HAS_XLA, reason="torch_xla is not installed")


def on_xla(name):
    return sharpcheck.replay_trace(RECORDED / f"{name}.trace", on="xla", timeout=600)


@pytest.mark.skipif(HAS_XLA, reason="torch_xla is installed")
def test_a_missing_torch_xla_is_named():
    report = on_xla("stale-grads")
    assert (report.verdict, "Install `sharpcheck[xla]`" in report.message) == (Verdict.BROKEN, True)


@needs_xla
def test_stale_grads():
    report = on_xla("stale-grads")
    [finding] = report.errors

    assert (finding.code, finding.line, finding.torchsharp, finding.pytorch) == ("SC1002", 13, "xla:0", "cpu")
    assert (report.devices.kind, "torch_xla" in report.versions) == ("xla", True)
    assert "crashed" not in report.message
