"""Runs a program on two builds of TorchSharp, and tells what the second has fixed."""

from sharpcheck.fixes.checking import check_fix, reports_of

__all__ = ["check_fix", "reports_of"]
