"""tests/capture/test_other_builds.py and tests/system/devices/test_install.py have the refusals themselves."""

from sharpcheck.system.installation import libtorch_mismatch


def test_an_older_torchsharp_is_told_both_ways_out():
    message = libtorch_mismatch("0.105.1", "2.7.1", "2.10.0")
    assert "TorchSharp 0.105.1 is built for libtorch 2.7.1, and Python has 2.10.0" in message
    assert "`dotnet add package TorchSharp --version 0.107.0`" in message
    assert "`pip install torch==2.7.1`, and then install sharpcheck from source" in message


def test_an_older_torch_needs_only_pip():
    assert libtorch_mismatch("0.107.0", "2.10.0", "2.9.1").endswith("run `pip install torch==2.10.0`.")
