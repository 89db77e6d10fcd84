"""The builds of `pixi run build-older-devices`, each on its own libtorch, against the virtual GPUs of this process."""

import json
import subprocess

import pytest

from sharpcheck.system import devices
from support.paths import ROOT
from system.devices import observations

ENVIRONMENTS = ROOT / "scripts/older_libtorch/.pixi/envs"


def environment_and_library(version):
    environment = ENVIRONMENTS / f"v{version.replace('.', '-')}"
    library = devices.library_for(version, environment / "lib") if environment.exists() else None
    if library is None:
        pytest.skip("needs `pixi run build-older-devices`")
    return environment, library


@pytest.mark.parametrize("version", ["2.1", "2.5", "2.7"])
def test_draws_losses_and_errors_are_the_same(version):
    environment, library = environment_and_library(version)
    command = [environment / "bin/python", "-I", observations.__file__, library]
    seen = json.loads(subprocess.run(command, stdout=subprocess.PIPE, timeout=120, check=True).stdout)
    for case in observations.CASES:
        outcome, values = observations.observe(case)
        assert bool(values) != (case in ("two GPUs", "a GPU and the CPU", "a bad probability")), outcome
        tolerance = 1e-2 if case == "half precision" else 1e-5
        assert seen[case] == [outcome, pytest.approx(values, rel=tolerance)], case


def test_nugets_libtorch_2_1_gets_a_build_with_its_abi():
    _, for_conda = environment_and_library("2.1")
    assert b"__cxx11" in for_conda.read_bytes()
    assert b"__cxx11" not in devices.library_for("2.1.0.1").read_bytes()
