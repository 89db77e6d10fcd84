"""Virtual GPUs for a Python program: `cuda:0` to `cuda:N-1` on a machine that has none."""

from sharpcheck.system.devices import install

__all__ = ["install"]
