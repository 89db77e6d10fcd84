"""Reasons why a call has no twin call. None of them is a difference."""

from sharpcheck.errors import SharpcheckError


class Unmapped(SharpcheckError):
    """sharpcheck does not know how to say this call in PyTorch."""


class UsesDisposed(Unmapped):
    def __init__(self) -> None:
        super().__init__("it is given a tensor that has been disposed")


class NoCounterpart(Unmapped):
    """PyTorch has no way to say this call."""
