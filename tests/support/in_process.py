"""Replays in the test's own process, which has 8 virtual GPUs, so that a test can choose what stands for each."""

import tempfile
from pathlib import Path

import pytest
import torch

from sharpcheck.capture.trace import manifest
from sharpcheck.capture.trace.archive import Archive
from sharpcheck.engine.placement.guard import GuardedGlobals
from sharpcheck.engine.placement.one_device_rule import CautiousRelocation
from sharpcheck.engine.twins.platform import Platform
from sharpcheck.features.replicas.observer import MultiDevice
from sharpcheck.model.options import Options
from sharpcheck.runner.traces import playing
from sharpcheck.runner.traces.restoring import Restorer
from sharpcheck.runner.worker.checker import RunChecker
from sharpcheck.runner.worker.exchange import Exchange

SHIFT = 3


class _Left(BaseException):
    pass


class _StayingJudge(RunChecker):
    def _exit_with(self, report):
        raise _Left(report)


def shifted(sync=lambda: None):
    """What `--on xla` does, with other virtual GPUs where it has XLA's devices."""
    return CautiousRelocation([torch.device("cuda", (index + SHIFT) % 8) for index in range(8)], "the stand-ins", sync)


def replay(path, relocation=None):
    threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder, Archive(Path(path)) as archive:
        exchange, restorer = Exchange(Path(folder)), Restorer(archive.manifest)
        observers = [*([relocation] if relocation else []), MultiDevice(), restorer]
        exchange.write_task(None)
        heading = manifest.heading(archive.manifest)
        twin_globals = relocation or GuardedGlobals()
        twin_globals.platform = Platform.of(heading)
        judge = _StayingJudge(heading, Options(), exchange, observers, None, twin_globals)
        try:
            with pytest.raises(_Left) as left:
                playing.play_all(archive, judge, relocation, restorer)
        finally:
            torch.set_num_threads(threads)
    return left.value.args[0]
